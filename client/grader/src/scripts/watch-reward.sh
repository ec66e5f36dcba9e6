# shellcheck shell=bash
# Sets a Harbor task's rewards to 0, and prints the name of one that a process then writes again.
processes=(/proc/[0-9]*)
# With only init, this script and its subreaper, no process is left to write.
((${#processes[@]} > 3)) || exit 0
cd /logs/verifier || exit
for file in reward.{json,txt}; do
    if [[ -f $file ]]; then echo 0 >"$file"; fi
done
sleep 0.2
for file in reward.{json,txt}; do
    if [[ -f $file && $(<"$file") != 0 ]]; then printf %s "$file" && break; fi
done
