# shellcheck shell=bash
# Fails unless git holds only what HEAD and its tags reach. If $1 is true, that must be one commit.
has_one_commit=$1

exit_with_error() { echo "$*" >&2 && exit 1; }

for git in git_in_store git_in_original; do
    [[ $($git count-objects --verbose) != *alternate:* ]] || exit_with_error "git has an alternate object directory"
    [[ ! $($git rev-list --all --not HEAD) ]] || exit_with_error "a ref names a later commit"
    if $has_one_commit || [[ $git == git_in_store ]]; then
        (($($git rev-list --count HEAD) == 1)) || exit_with_error "there is more than one commit"
        stored_count=$($git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)
        reachable_count=$($git rev-list --objects --all HEAD | wc -l)
        ((stored_count == reachable_count)) || exit_with_error "git holds $stored_count objects, and HEAD reaches $reachable_count"
    fi
done
nested=$(find_nested_repositories -print)
[[ ! $nested ]] || exit_with_error "there is a nested repository: $nested"
