# shellcheck shell=bash
# The definitions that precede each of the other scripts in this directory.
set -euo pipefail

# No git configuration of the image or the agent applies: it could run hooks or rewrite files.
unset "${!GIT_@}"
export GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1 HOME=/dev/null XDG_CONFIG_HOME=/dev/null LC_ALL=C
export GIT_{AUTHOR,COMMITTER}_NAME=Developer GIT_{AUTHOR,COMMITTER}_EMAIL=developer@example.invalid
export GIT_{AUTHOR,COMMITTER}_DATE=2000-01-01T00:00:00Z

private=/var/lib/cordon
# Cordon's own repository for the task's files, which holds their exact bytes. It is separate from
# .git, so that nothing the agent does to .git changes the patch.
store=$private/repository

git_in_store() { git --git-dir="$store" --work-tree=. "$@"; }

# Uses a second index of the store, in which a patch is inspected before any file changes.
git_in_stage() { GIT_INDEX_FILE=$store/stage git_in_store "$@"; }

git_in_original() { git --git-dir=.git --work-tree=. "$@"; }

# Usage: git_with_config HOME ARGUMENT...
# Runs git with the image's system configuration and that of the user whose home directory is HOME.
# Use it only where no agent has had access.
git_with_config() {
    env -u GIT_CONFIG_NOSYSTEM -u GIT_ATTR_NOSYSTEM -u XDG_CONFIG_HOME HOME="$1" \
        git -c core.safecrlf=false -c core.hooksPath=/dev/null -c core.fsmonitor= "${@:2}"
}

create_repository() {
    git init --quiet --bare --template= "$1"
    mkdir "$1/info"
    printf '[core]\nbare = false\n' >>"$1/config"
    echo 'ref: refs/heads/main' >"$1/HEAD"
}

# Copies the settings of .git to the new repository $1: hooks, attributes, excludes, and the
# configuration that describes neither remotes nor the layout of .git itself.
copy_repository_settings() {
    local entry key value option name path
    while IFS= read -rd '' entry; do
        key=${entry%%$'\n'*}
        value=true option=--add
        if [[ $entry == *$'\n'* ]]; then value=${entry#*$'\n'}; fi
        case $key in
        remote.* | branch.* | submodule.* | extensions.* | include* | index.* | url.* | http.* | credential.*) continue ;;
        core.repositoryformatversion | core.bare | core.worktree | core.sparse* | core.splitindex) continue ;;
        core.*) option=--replace-all ;;
        esac
        git config --file "$1/config" $option "$key" "$value"
    done < <(git_in_original config --local --null --list)
    for name in hooks info/attributes; do
        path=$(git_in_original rev-parse --git-path $name)
        if [[ -e $path && $path == *.git/* ]]; then cp -a "$path" "$1/$name"; fi
    done
    cp "$store/info/exclude" "$1/info"
}

# Usage: pack_objects GIT_FUNCTION ARGUMENT...
# Packs the objects that standard input names. Copying the required objects into a new repository
# cannot leave one behind by mistake, as pruning can.
pack_objects() { "$1" pack-objects --quiet --window=0 --compression=1 --delta-base-offset "${@:2}"; }

# Usage: pack_reachable_objects DIRECTORY REV_LIST_ARGUMENT...
# Packs the objects of .git that the arguments reach into the object directory DIRECTORY.
pack_reachable_objects() {
    local options=(--objects)
    if compgen -G "$(git_in_original rev-parse --git-path objects)/pack/*.promisor" >/dev/null; then
        options+=(--missing=allow-any)
    fi
    git_in_original rev-list "${options[@]}" "${@:2}" | pack_objects git_in_original "$1/pack/pack" >/dev/null
}

# Removes the objects of .git, also those in alternates or in the main checkout of a worktree.
remove_original_objects() {
    local objects
    objects=$(git_in_original rev-parse --git-path objects)
    git_in_original -c core.quotePath=false count-objects --verbose | sed -n 's/^alternate: //p' |
        while IFS= read -r alternate; do rm -rf "$alternate"; done
    rm -rf "$objects"
}

# Gives the files below $1 the owner of .git, and its write permissions for group and others.
copy_git_permissions() {
    local mode
    mode=$(stat -Lc %A .git)
    chown -R "$(stat -Lc %u:%g .git)" "$1"
    if [[ ${mode:5:1} == w ]]; then chmod -R g+w "$1"; fi
    if [[ ${mode:8:1} == w ]]; then chmod -R o+w "$1"; fi
}

# Moves the repository $1 to .git.
replace_original_repository() {
    copy_git_permissions "$1"
    rm -rf .git
    mv "$1" .git
}

find_nested_repositories() { find . -path ./.git -prune -o -name .git -prune "$@"; }

# Adds to the index those of the paths on standard input that are files of up to 1 MiB, or links.
index_small_files() {
    sed -z 's|^|./|' | xargs -0r sh -c 'find "$@" -prune \( -type l -o -type f -size -1025k \) -print0' find 2>/dev/null |
        git_in_store update-index -z --add --stdin || true
}
