# shellcheck shell=bash
# Searches the paths that are given after $1, the repository. Standard input has three lists, each
# ended by a zero byte: secret lines, the names of their files, and every pattern. For each file, archive
# or git directory with a secret line, prints PATH:PATTERN for each pattern in it.
repository=$1
mkdir -p "${private:?}/search"
cd "$private/search" || exit
for list in secrets names patterns; do
    IFS= read -rd '' lines
    printf %s "$lines" >$list
done

list_files() {
    find "$@" \( -path /proc -o -path /sys -o -path /dev -o -path "$private" \) -prune \
        -o -name objects -type d -exec test -f {}/../HEAD \; -prune -print0 \
        -o -type f -print0 2>/dev/null || true
}

# Most files fail the quick search for a secret, and so are never searched for patterns.
list_files "${@:2}" | tee paths |
    { xargs -0r -n 1000 -P "$(nproc)" grep --line-buffered -slIF -f secrets -- || true; } | tr '\n' '\0' |
    { xargs -0r grep -saHoF -f patterns -- || true; } | sort -u

# Usage: search_output PATH COMMAND...
search_output() {
    { "${@:2}" 2>/dev/null </dev/null | grep -aoF -f patterns || true; } | sort -u |
        while IFS= read -r pattern; do printf '%s:%s\n' "$1" "$pattern"; done
}

print_zip() {
    # A zip file has its members' names in plain text.
    grep -aoF -f names "$1" || return
    unzip -p "$1" || python3 -Ic 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as archive:
    for name in archive.namelist(): sys.stdout.buffer.write(archive.read(name))' "$1"
}
print_gzip() { gzip -dcf "$1"; }
# A file that the fix adds is known only by its name.
print_objects() {
    git --git-dir="$1" cat-file --batch-all-objects --batch
    git --git-dir="$1" rev-list --all --reflog --objects
}

# The caches of pip and npm keep their archives under hashes.
archive_pattern='\.(whl|zip|egg|body|tar|tgz|crate|(tar|patch|diff)\.gz)$|-sources\.jar$|/_cacache/content-|/objects$'
tr '\0' '\n' <paths | { grep -E "$archive_pattern" || true; } | while IFS= read -r path; do
    case $path in
    "$repository"/.git/*) ;;
    */objects) search_output "${path%/*}/" print_objects "${path%/*}" ;;
    *.whl | *.zip | *.egg | *.jar) search_output "$path" print_zip "$path" ;;
    *.body) search_output "$path" print_zip "$path" && search_output "$path" print_gzip "$path" ;;
    *) search_output "$path" print_gzip "$path" ;;
    esac
done
