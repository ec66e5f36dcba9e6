# shellcheck shell=bash
# Prints the paths of all entries below the directories that the arguments name, each ended by a NUL.
for directory; do
    if [[ -d $directory ]]; then find "$directory/" -mindepth 1 -print0; fi
done
