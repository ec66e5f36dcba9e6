# shellcheck shell=bash
# Resets the repository to the commit $1. Without the refresh, git would rewrite every file, and
# builds would start from nothing.
git_in_original update-index -q --refresh >/dev/null || true
git_in_original -c core.hooksPath=/dev/null reset --quiet --hard "$1"
