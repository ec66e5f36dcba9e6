# shellcheck shell=bash
# Rebuilds .git from the commits that HEAD reaches. Test scripts restore files from the base commit,
# so they need the past; but the patched code runs beside them, and could read the future.
repository=${private:?}/past
create_repository "$repository"
copy_repository_settings "$repository"
if branch=$(git_in_original symbolic-ref --quiet HEAD); then
    echo "ref: $branch"
else
    git_in_original rev-parse --verify HEAD
fi >"$repository/HEAD"
# Builds take their version from tags. Refs are selected by ancestry, since dates can mislead.
git_in_original for-each-ref --merged=HEAD --format='%(objectname) %(refname)' refs/heads refs/tags \
    >"$repository/packed-refs"
cut -d ' ' -f 1 "$repository/packed-refs" | pack_reachable_objects "$repository/objects" HEAD --stdin
cp "$(git_in_original rev-parse --git-path shallow)" "$repository" 2>/dev/null || true

# Starting from the store's index avoids hashing the files again.
cp -p "${store:?}/index" "$repository"
git --git-dir="$repository" --work-tree=. read-tree --reset HEAD
remove_original_objects
replace_original_repository "$repository"
