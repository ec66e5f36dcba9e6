# shellcheck shell=sh disable=SC2016 # The inner shells expand the quoted scripts.
# Usage: project.sh manifests|pins

find_files() {
    find . -type d \( -name '.?*' -o -name node_modules -o -name site-packages -o -name target \
        -o -name vendor -o -name _vendor -o -name third_party -o -path '*/pkg/mod' \) -prune \
        -o -type f "$@"
}

# Prints the time of HEAD, and then each manifest's path and text. A NUL ends each of them.
print_manifests() {
    git --git-dir=.git log -1 --no-show-signature --format=%ct 2>/dev/null
    printf '\0'
    find_files -size -16384 \( -name pyproject.toml -o -name setup.cfg -o -name setup.py \
        -o -name PKG-INFO -o -name package.json -o -name Cargo.toml -o -name go.mod -o -name go.sum \
        -o -name go.work.sum \) \
        -exec sh -c 'for file; do printf "%s\0" "$file"; tr -d "\000" <"$file"; printf "\0"; done' sh {} +
}

# Prints a NUL, a line with the path, and the text, for each lock file. Cargo's cached crates, and
# the packages that npm has installed, count as pinned too.
print_pins() {
    print='for file; do printf "\0%s\n" "$file"; tr -d "\000" <"$file"; done'
    for file in "${CARGO_HOME-}"/registry/cache/*/*.crate /usr/local/cargo/registry/cache/*/*.crate \
        /root/.cargo/registry/cache/*/*.crate /home/*/.cargo/registry/cache/*/*.crate; do
        [ ! -f "$file" ] || printf '\0%s\n' "$file"
    done
    [ ! -f node_modules/.package-lock.json ] || sh -c "$print" sh node_modules/.package-lock.json
    find_files -size -32768 \( -name '*.lock' -o -name package-lock.json -o -name npm-shrinkwrap.json \
        -o -name pnpm-lock.yaml -o -name 'pylock*.toml' -o -path '*requirements*.txt' \
        -o -name '*constraints*.txt' \) -exec sh -c "$print" sh {} +
}

"print_$1"
