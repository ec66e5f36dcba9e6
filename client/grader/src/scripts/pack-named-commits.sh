# shellcheck shell=bash
# Of the words on standard input, prints those that name commits, on one line. Then prints a pack of
# what those commits hold and the store lacks.
commits=$(git_in_original cat-file --batch-check 2>/dev/null | sed -n 's/ commit .*//p' | sort -u | xargs)
[[ $commits ]] || exit 0
echo "$commits"
tr ' ' '\n' <<<"$commits" | git_in_original rev-list --no-walk --objects --stdin | cut -d ' ' -f 1 |
    git_in_store cat-file --batch-check | sed -n 's/ missing$//p' | pack_objects git_in_original --stdout
