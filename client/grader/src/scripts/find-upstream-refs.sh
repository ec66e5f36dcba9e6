# shellcheck shell=bash
# Prints the remote-tracking refs and tags that hold upstream commits after HEAD.
list_later_refs() {
    comm -23 <(git_in_original for-each-ref --contains=HEAD --format='%(refname)' "$@" | sort) \
        <(git_in_original for-each-ref --merged=HEAD --format='%(refname)' "$@" | sort)
}

# A remote that lives in the image belongs to the task, as in an exercise in merging.
has_local_remote() {
    local url
    while read -r _ url; do
        if [[ -e ${url#file://} || $url =~ (^|[@/])(localhost|127\.0\.0\.1)[:/] ]]; then return 0; fi
    done < <(git_in_original config --get-regexp '^remote\..*\.url$')
    return 1
}

if has_local_remote; then exit; fi
list_later_refs refs/remotes
# An image may have added a commit of its own to the base commit.
git_in_original for-each-ref --no-merged=HEAD --format='%(refname)' 'refs/remotes/*/'{HEAD,main,master}
# So does a tag on another local branch, unless HEAD was detached from that branch.
list_later_refs refs/tags | while IFS= read -r tag; do
    if ! git_in_original symbolic-ref --quiet HEAD >/dev/null ||
        [[ ! $(git_in_original for-each-ref --contains="$tag" refs/heads) ]]; then
        echo "$tag" && break
    fi
done || true
