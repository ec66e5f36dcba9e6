# shellcheck shell=bash
# Removes the upstream commits after HEAD from .git, in place. The index, configuration, hooks and
# nested repositories stay, and so do branches and stashes that hold only local commits.
upstream=${private:?}/upstream-commits
objects=$private/objects

git_in_original rev-list --remotes --tags --not HEAD -- | sort >"$upstream"
# Without a remote-tracking ref after HEAD, nothing tells a local commit from an upstream one.
remotes_after_head=$(git_in_original for-each-ref --contains=HEAD --format='%(objectname)' refs/remotes |
    sort | comm -12 - "$upstream")

has_only_local_commits() {
    local tips=("$1")
    if [[ $1 == refs/stash ]]; then mapfile -t tips < <(git_in_original rev-list --walk-reflogs "$1"); fi
    [[ $remotes_after_head && $1 != refs/remotes/* && $1 != refs/tags/* ]] &&
        [[ ! $(git_in_original rev-list "${tips[@]}" --not HEAD -- | sort | comm -12 - "$upstream") ]]
}

list_refs() { git_in_original for-each-ref --format='%(refname)' "$@"; }

comm -23 <(list_refs | sort) <(list_refs --merged=HEAD | sort) | while IFS= read -r ref; do
    has_only_local_commits "$ref" || printf 'option no-deref\ndelete %s\n' "$ref"
done >"$private/ref-updates"
git_in_original update-ref --stdin <"$private/ref-updates"

# A clone's reflogs start at the newest upstream commit.
{ echo HEAD && list_refs refs/heads refs/remotes; } | while IFS= read -r ref; do
    if git_in_original reflog exists "$ref"; then git_in_original reflog expire --expire=now "$ref"; fi
done
git_directory=$(git_in_original rev-parse --git-dir)
rm -f "$git_directory"/{ORIG_HEAD,FETCH_HEAD}

mkdir -p "$objects"/{pack,info}
pack_reachable_objects "$objects" HEAD --all --reflog --indexed-objects
destination=$(git_in_original rev-parse --git-path objects)
remove_original_objects
mv "$objects" "$destination"
copy_git_permissions "$git_directory"

remaining=$(git_in_original cat-file --batch-all-objects --batch-check='%(objectname)' | comm -12 - "$upstream")
rm "$upstream" "$private/ref-updates"
[[ ! $remaining ]] || { echo "the upstream commit ${remaining%%$'\n'*} is still reachable" >&2 && exit 1; }
