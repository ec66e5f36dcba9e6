# shellcheck shell=bash
# Prints those of the paths on standard input that do not exist. A NUL ends each path.
while IFS= read -rd '' path; do
    if [[ ! -e $path && ! -L $path ]]; then printf '%s\0' "$path"; fi
done
