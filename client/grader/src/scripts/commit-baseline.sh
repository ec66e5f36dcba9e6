# shellcheck shell=bash
# Commits the files as they are to the store. If $1 is true, nested repositories become plain files.
flattens=$1

if $flattens; then
    find_nested_repositories -exec rm -rf {} +
    # Mode 0 removes an entry.
    git_in_store ls-files --stage | sed -n 's/^160000 /0 /p' | git_in_store update-index --index-info
fi
git_in_store add --all
git_in_store commit-tree -m 'Initial commit' "$(git_in_store write-tree)" >"${store:?}/refs/heads/main"
echo HEAD | pack_objects git_in_store --revs "$store/objects/pack/pack" >/dev/null
rm -rf "$store"/objects/{??,info/alternates}

# The ignore rules are saved now, so that the agent can neither hide its work nor add build output.
find . -name .git -prune -o -name .gitignore -type f -print0 | while IFS= read -rd '' file; do
    printf '%s\0%s\0' "${file%/*}" "$(<"$file")"
done >"${private:?}/ignore-rules"
