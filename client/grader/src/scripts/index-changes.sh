# shellcheck shell=bash
# Updates the store's index to the files, without the new files that the image's rules ignore. It
# changes the files, so run it in a fork. Then looks up the object names on standard input.
rules=.cordon-ignore

# Status 1 means that a file became something that git cannot hold. The rest are still added.
git_in_store add --update --ignore-errors 2>/dev/null </dev/null || (($? == 1))

while IFS= read -rd '' directory && IFS= read -rd '' patterns; do
    printf '%s\n' "$patterns" >"$directory/$rules" || true
done 2>/dev/null <"${private:?}/ignore-rules"

needs_rescan=true
while $needs_rescan; do
    needs_rescan=false
    git_in_store ls-files -z --others --exclude-per-directory=$rules --exclude=$rules \
        --exclude-from="${store:?}/info/exclude" >"$private/new"
    while IFS= read -rd '' path; do
        case $path in
        # Git lists a repository that the agent made, and not its files.
        */) rm -r -- "$path.git" && needs_rescan=true ;;
        # These mark a tool's cache and a virtual environment.
        */CACHEDIR.TAG | */pyvenv.cfg) echo '*' >"${path%/*}/$rules" && needs_rescan=true ;;
        esac
    done <"$private/new"
done
git_in_store update-index -z --add --replace --stdin <"$private/new" 2>/dev/null
git_in_store cat-file --batch-check='%(objecttype)'
