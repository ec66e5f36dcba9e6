# shellcheck shell=bash
# Given the output of pack-changed-files.sh, prints the first $1 bytes of the diff from the files here.
export GIT_INDEX_FILE=${private:?}/changed-index GIT_OBJECT_DIRECTORY=$private/changed-objects
mkdir "$GIT_OBJECT_DIRECTORY"

read -r _ list tree
git_in_store unpack-objects -q
git_in_store cat-file blob "$list" | index_small_files
git_in_store diff-index --cached --patch -R --src-prefix=b/ --dst-prefix=a/ "$tree" | head -c "$1" || true
