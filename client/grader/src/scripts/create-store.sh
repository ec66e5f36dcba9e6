# shellcheck shell=bash
# Creates the store, and hashes the files that HEAD has.
create_repository "${store:?}"
# Only the objects that the baseline commit reaches will be copied from this alternate.
(cd "$(git_in_original rev-parse --git-path objects)" && pwd -P) >"$store/objects/info/alternates"
echo '* -text -eol -filter -ident -working-tree-encoding !diff' >"$store/info/attributes"
{ cat "$(git_in_original rev-parse --git-path info/exclude)" 2>/dev/null || true; } >"$store/info/exclude"
printf '\n__pycache__/\n' >>"$store/info/exclude"

# Starting from HEAD keeps the files that are tracked although they are ignored, and saves
# compressing any file again.
git_in_store read-tree "$(git_in_original rev-parse --verify 'HEAD^{tree}')"
git_in_store update-index -q --refresh >/dev/null || true
