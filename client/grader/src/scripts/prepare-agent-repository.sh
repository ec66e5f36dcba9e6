# shellcheck shell=bash
# Prepares a fork of the tests' sandbox for the agent. The repository moves to $1, and a link keeps
# editable installs working. Prints the repository's real path.
destination=$1

# The store's pack holds only the baseline commit; the hidden tests are loose objects.
rm -rf "${store:?}"/objects/??
if [[ ! $destination -ef . ]]; then
    origin=$PWD
    cd /
    mv "$origin" "$destination"
    ln -s "$destination" "$origin"
    cd "$destination" || exit
    git_in_store update-index -q --refresh >/dev/null || true
fi
printf %s "$(pwd -P)"
