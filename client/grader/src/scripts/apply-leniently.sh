# shellcheck shell=bash
# Applies the patches on standard input, each ended by a NUL, to the files; so run it in a fork. It
# accepts what the commands of SWE-bench and SWE-rebench accept, and changes that the image already
# has. $1 is the home directory of the tests' user. Prints a line for each inexact method that it used.
home=$1
patch=${private:?}/section.diff
errors=$private/errors

git_as_user() { git_with_config "$home" --git-dir=.git --work-tree=. "$@"; }
apply_patch() { git_as_user apply --whitespace=nowarn "$@" "$patch"; }
is_applied() { apply_patch --reverse --check; }
list_paths() { apply_patch --numstat -z | cut -zf 3-; }

# Replaces the file $1 with its entry in the index. The image's uncommitted changes to it are merged
# in, unless they conflict.
check_out_and_merge() {
    local image_copy=$private/image-copy base_copy=$private/base-copy merged=$private/merged
    cp -- "$1" "$image_copy" || rm -f "$image_copy"
    git_as_user checkout-index --force -- "$1" || return
    if git_as_user cat-file --filters "HEAD:$1" >"$base_copy" &&
        git merge-file -p -- "$1" "$base_copy" "$image_copy" >"$merged"; then
        cat "$merged" >"$1"
    fi
}

# `git diff` compares with HEAD, so it may include the image's uncommitted changes to the same file.
apply_to_head() (
    export GIT_INDEX_FILE=$private/head-index
    git_as_user read-tree HEAD && apply_patch --cached "$@" || exit
    list_changes() { git_as_user diff-index --cached --no-renames --name-only -z "$@" HEAD --; }
    list_changes --diff-filter=D | xargs -0r rm -f --
    list_changes --diff-filter=d | while IFS= read -rd '' path; do check_out_and_merge "$path" || exit; done
)

apply_missing_hunks() {
    apply_patch --reject || true
    is_applied && return
    list_paths | xargs -0r rm -f --
    list_paths | git_in_store checkout-index --force --quiet -z --stdin
    return 1
}

apply_with_fuzz() {
    local options=(--batch --forward --fuzz=5 --no-backup-if-mismatch -p1 -i "$patch")
    patch --dry-run "${options[@]}" && patch "${options[@]}"
} >&2

apply_inexactly() {
    if is_applied; then
        echo 'the image already has some of its changes'
    elif apply_to_head; then
        echo 'it applies to HEAD, and the image has uncommitted changes'
    elif apply_to_head --3way; then
        echo 'it needed a three-way merge'
    elif apply_missing_hunks; then
        echo 'the image already has some of its changes'
    elif apply_patch --ignore-whitespace || apply_patch --ignore-whitespace --recount ||
        apply_with_fuzz || apply_patch --ignore-whitespace -C0; then
        echo 'its context differs'
    else
        return 1
    fi
}

cat >"$private/sections"
while IFS= read -rd '' section; do
    printf %s "$section" >"$patch"
    apply_patch 2>"$errors" </dev/null || apply_inexactly 2>/dev/null </dev/null || { cat "$errors" >&2 && exit 1; }
done <"$private/sections"
