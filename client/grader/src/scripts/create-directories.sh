# shellcheck shell=bash
# Creates the working directory $1, and the log directories that Harbor mounts.
mkdir -p "$1" /logs/{agent,artifacts,verifier}
chmod 777 /logs/{agent,artifacts,verifier}
