# shellcheck shell=bash
# Prints the difference between the store's commit and its index. First it adds the paths on standard
# input to the index: all of them if $1 is `all`, and only small files if it is `small`.
case $1 in
all) git_in_store update-index -z --add --remove --replace --stdin ;;
small) index_small_files ;;
esac
git_in_store diff-index --cached --patch --binary HEAD --
