# shellcheck shell=bash
# Writes standard input to the executable file $1.
cat >"$1"
chmod 755 "$1"
