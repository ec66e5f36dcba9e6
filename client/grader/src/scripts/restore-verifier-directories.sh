# shellcheck shell=bash
# Fills the private directories that the arguments name with what reset-verifier-directories.sh saved.
for directory; do cp -a "${private:?}/saved$directory/." "$directory"; done
rm -rf "${private:?}/saved" /logs/verifier/{reward.json,reward.txt,test-stdout.txt}
rmdir "$private" 2>/dev/null || true
chmod 777 /logs/verifier
