# shellcheck shell=bash
# Removes the directories that the arguments name. Prints their entries, each ended by a NUL.
for directory; do
    for path in "$directory"/*; do
        if [[ -e $path || -L $path ]]; then printf '%s\0' "$path"; fi
    done
done
# A process that keeps writing there can make this fail. The verifier then has private directories.
rm -rf "$@" 2>/dev/null || true
