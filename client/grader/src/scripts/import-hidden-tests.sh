# shellcheck shell=bash
# Adds what extract-hidden-tests.sh printed to the store, and prints how the hidden tests differ from HEAD.
read -r commit
git_in_store unpack-objects -q
git_in_store diff-tree -r -z --no-renames HEAD "$commit"
