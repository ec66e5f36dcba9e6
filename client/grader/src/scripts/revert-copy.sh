# shellcheck shell=bash
# Reverts the patch on standard input in the file $1, if it applies in reverse.
directory=${private:?}/revert
mkdir -p "$directory"
cd "$directory" || exit
cp "$1" copy
if git apply --reverse --ignore-whitespace -C1; then cat copy >"$1"; fi
rm -r "$directory"
