# shellcheck shell=bash
# If the patch on standard input has been applied, undoes it. Then removes those of its new files,
# the arguments, that are still there. Prints what it found.
patch=$(cat)$'\n'
if ! git_in_original apply --check <<<"$patch" && git_in_original apply --reverse <<<"$patch"; then
    printf '%s\0' 'the test patch, which was applied'
fi 2>/dev/null
for path; do
    if [[ -f $path ]]; then rm -- "$path" && printf '%s\0' "$PWD/$path"; fi
done
