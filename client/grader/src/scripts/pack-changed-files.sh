# shellcheck shell=bash
# Of the paths on standard input, takes the first $1 that are not ignored. Prints how many there were
# and the ids of their list and of their tree, and then a pack of both.
max_count=$1 list=${private:?}/changed
export GIT_INDEX_FILE=$private/changed-index GIT_OBJECT_DIRECTORY=$private/changed-objects
mkdir "$GIT_OBJECT_DIRECTORY"

# Each path comes after the file, the line and the pattern that decide it.
{ git_in_store check-ignore --no-index -z --stdin --verbose --non-matching 2>/dev/null || true; } |
    sed -zn 'n;n;h;n;x;/^[^!]/d;x;p' >"$list.all"
head -zn "$max_count" "$list.all" >"$list"
index_small_files <"$list"
objects=("$(git_in_store hash-object -w "$list")" "$(git_in_store write-tree)")
echo "$(tr -cd '\0' <"$list.all" | wc -c) ${objects[*]}"
printf '%s\n' "${objects[@]}" | pack_objects git_in_store --revs --stdout
