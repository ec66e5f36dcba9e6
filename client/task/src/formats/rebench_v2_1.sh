# shellcheck shell=bash
# Runs the tests of a SWE-rebench V2.1 row as the benchmark's verifier does. The row's `test_env`,
# and the variables `restored_files` and `TEST_COMMAND`, are set above this.
# shellcheck disable=SC2154,SC2016
for file in "${restored_files[@]}"; do
    if git cat-file -e "HEAD:./$file" 2>/dev/null; then
        git --literal-pathspecs checkout --quiet HEAD -- "$file"
    else
        rm -f -- "$file"
    fi
done
export TEST_COMMAND
bash -lc 'timeout -k 10 1800 bash -lc "$TEST_COMMAND"' 2>&1
