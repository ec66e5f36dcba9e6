# shellcheck shell=bash
# Adds what pack-named-commits.sh printed to the repository. The commits come without their parents.
read -ra commits
git_in_original index-pack --stdin >/dev/null
printf '%s\n' "${commits[@]}" >>.git/shallow
