# shellcheck shell=bash
# Sets the entries on standard input in the stage, and then makes the files match it.
git_in_stage update-index -z --index-info
git_in_store read-tree --reset -u HEAD "$(git_in_stage write-tree)"
