# shellcheck shell=bash
# Removes what Python compiled from the repository's files. If only the fix's files lost theirs,
# the gaps would show where it goes.
git_in_original ls-files -z '*.py' | sed -z 's|[^/]*$|__pycache__|' | sort -zu | xargs -0r rm -rf --
