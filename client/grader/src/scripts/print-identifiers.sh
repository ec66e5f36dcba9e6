# shellcheck shell=bash
# Prints the system information, other than variables, in which an agent could see its task's id.
pwd -P
cat /proc/sys/kernel/hostname /proc/self/{mountinfo,cgroup}
