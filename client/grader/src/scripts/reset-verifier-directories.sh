# shellcheck shell=bash
# Makes /tests and /logs/verifier real directories, and removes an earlier reward. The contents of the
# directories that the arguments name are saved for restore-verifier-directories.sh.
for directory; do
    mkdir -p "${private:?}/saved$directory"
    if [[ -d $directory ]]; then cp -a "$directory/." "$private/saved$directory"; fi
    if [[ -L $directory ]]; then rm "$directory"; fi
done
for path in /logs /logs/verifier; do
    if [[ -L $path || ! -d $path ]]; then rm -f $path; fi
done
if [[ ! -d /tests ]]; then rm -f /tests; fi
rm -rf /logs/verifier/{reward.json,reward.txt,test-stdout.txt}
mkdir -p /tests /logs/{agent,artifacts,verifier}
chmod 777 /logs/{agent,artifacts,verifier}
