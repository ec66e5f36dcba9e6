# shellcheck shell=bash
# Installs the hidden tests, so run it in a fork. Prints the id of a commit with them, and then a pack
# of what that adds to the store. They come from the command $1 if it works, and else from the patch
# on standard input. The other arguments are that patch's paths.
install=$1
patch=${private:?}/tests.diff
cat >"$patch"

# The command is git's, and must leave the repository's own index alone.
run_install() {
    [[ $install ]] && cp "$(git_in_original rev-parse --git-path index)" "$private/index" &&
        GIT_DIR=.git GIT_INDEX_FILE=$private/index bash -c "$install" >&2
}
apply_patch() { git_in_original apply --whitespace=nowarn "$@" "$patch"; }
# A test's file counts even if it is ignored.
index_paths() { git_in_store update-index -z --add --remove --stdin; }

if run_install; then
    GIT_INDEX_FILE=$private/index git_in_original diff-index --cached --ignore-submodules --name-only -z HEAD -- | index_paths
elif [[ $install || -s $patch ]]; then
    apply_patch 2>/dev/null || apply_patch --reverse --check 2>/dev/null || apply_patch --recount --ignore-space-change
fi
git_in_store add --all
if (($# > 1)); then printf '%s\0' "${@:2}" | index_paths; fi

commit=$(git_in_store commit-tree -p HEAD -m Tests "$(git_in_store write-tree)")
echo "$commit"
printf '%s\n' "$commit" ^HEAD | pack_objects git_in_store --revs --stdout
