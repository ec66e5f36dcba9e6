# shellcheck shell=bash
# Prints the variables that are exported after ~/.bashrc, each as NAME=VALUE and a NUL. Unlike the
# other scripts, it runs without common.sh.
# shellcheck disable=SC1090 # The file is in the sandbox.
{ source ~/.bashrc; } &>/dev/null
for name in $(compgen -e); do printf '%s=%s\0' "$name" "${!name}"; done
