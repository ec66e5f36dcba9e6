# shellcheck shell=bash
# Replaces .git with a repository that has one commit, of the files as they are. Its settings, its
# current branch and the nearest tag stay. $1 is the agent's home directory. A ref whose name
# contains one of the other arguments is dropped.
home=$1
secrets=("${@:2}")
repository=${private:?}/squashed
converted=$private/converted

git_in_squashed() { git_with_config "$home" --git-dir="$repository" --work-tree=. "$@"; }

is_secret() {
    local secret
    for secret in "${secrets[@]+"${secrets[@]}"}"; do
        if [[ $1 == *"$secret"* ]]; then return 0; fi
    done
    return 1
}

create_repository "$repository"
copy_repository_settings "$repository"
echo "${store:?}/objects" >"$repository/objects/info/alternates"
cp -p "$store/index" "$repository"

# The store has exact bytes. Where those differ from HEAD's, git may convert line endings or run a
# filter, so these files are hashed again as the agent's git will hash them.
baseline=$(git_in_store rev-parse HEAD)
GIT_ALTERNATE_OBJECT_DIRECTORIES=$store/objects git_in_original diff-tree -r -z --name-only \
    --no-renames --diff-filter=AMT HEAD "$baseline" >"$converted"
git_in_squashed update-index -z --force-remove --stdin <"$converted"
git_in_squashed update-index -z --add --stdin <"$converted" 2>/dev/null || cp -p "$store/index" "$repository"
rm "$converted"

commit=$(git --git-dir="$repository" commit-tree --no-gpg-sign -m 'Initial commit' "$(git_in_squashed write-tree)")
if [[ $commit == "$baseline" ]]; then
    cp "$store"/objects/pack/* "$repository/objects/pack"
else
    echo "$commit" | pack_objects git_in_squashed --revs "$repository/objects/pack/pack" >/dev/null
fi
rm -rf "$repository"/objects/{??,info/alternates}

branch=$(git_in_original symbolic-ref --quiet HEAD) || branch=
if is_secret "$branch"; then branch=refs/heads/main; fi
if [[ $branch ]]; then echo "ref: $branch"; else echo "$commit"; fi >"$repository/HEAD"
{ echo "$branch" && git_in_original for-each-ref --points-at=HEAD --format='%(refname)' refs/heads; } |
    sort -u | while IFS= read -r ref; do
    if [[ $ref ]] && ! is_secret "$ref"; then echo "$commit $ref"; fi
done >"$repository/packed-refs"

# Builds derive the project's version from `git describe`, with or without `--tags`.
if tag=$(git_in_original describe --abbrev=0 2>/dev/null) && ! is_secret "$tag"; then
    git --git-dir="$repository" -c tag.gpgSign=false tag --annotate --message="$tag" "$tag" "$commit"
fi
if nearest=$(git_in_original describe --tags --abbrev=0 2>/dev/null) && [[ $nearest != "$tag" ]] && ! is_secret "$nearest"; then
    git --git-dir="$repository" update-ref "refs/tags/$nearest" "$commit"
fi

# `git stash` and `git commit` need an identity.
git_in_squashed config user.email >/dev/null || git_in_squashed config user.email "$GIT_AUTHOR_EMAIL"
git_in_squashed config user.name >/dev/null || git_in_squashed config user.name "$GIT_AUTHOR_NAME"
replace_original_repository "$repository"
