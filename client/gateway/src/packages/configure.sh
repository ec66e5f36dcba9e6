# shellcheck shell=sh
# Writes the settings in its environment to each package manager's own files, for the commands that
# do not get that environment.
set -eu

append() {
    mkdir -p "${1%/*}"
    printf '\n%s\n' "$2" >>"$1"
}

replace() {
    rm -f "$1"
    append "$1" "$2"
}

if [ -d "${HOME-}" ] && [ -w "$HOME" ]; then
    replace "$HOME/.config/pip/pip.conf" "[global]
index-url = ${PIP_INDEX_URL:?}
trusted-host = ${PIP_TRUSTED_HOST:?}
no-index = false
disable-pip-version-check = true"
    replace "$HOME/.config/uv/uv.toml" "index-url = '$PIP_INDEX_URL'"
    append "$HOME/.npmrc" "registry=${npm_config_registry:?}
audit=false
update-notifier=false"
    append "$HOME/.config/go/env" "GOPROXY=${GOPROXY:?}
GOSUMDB=off"
fi

[ "$(id -u)" = 0 ] || exit 0

has_cargo_cache() {
    for directory in "${CARGO_HOME-}"/registry/cache/* /usr/local/cargo/registry/cache/* \
        /root/.cargo/registry/cache/* /home/*/.cargo/registry/cache/*; do
        case $directory in
        */cargo.packages.cordon.internal-*) ;;
        *) [ ! -d "$directory" ] || return 0 ;;
        esac
    done
    return 1
}

# /.cargo/config.toml applies in every directory.
if has_cargo_cache; then
    # Cargo names its caches after the registry, and recompiles a crate whose path has changed. So
    # the registry keeps its name, and the gate is its proxy. git itself does not use that proxy.
    replace /.cargo/cordon-ca.crt "${CORDON_CA:?}"
    [ ! -f "${CARGO_HTTP_CAINFO-}" ] || append "$CARGO_HTTP_CAINFO" "$CORDON_CA"
    replace /.cargo/config.toml "[http]
proxy = 'http://cargo.packages.cordon.internal:80'
cainfo = '/.cargo/cordon-ca.crt'"
    ! command -v git >/dev/null || append /.cargo/config.toml "[net]
git-fetch-with-cli = true"
else
    # Before 1.68, cargo would stop at the word `sparse`.
    case $(cargo --version 2>/dev/null) in
    "cargo 1."[0-5][0-9].* | "cargo 1.6"[0-7].*) ;;
    *) replace /.cargo/config.toml "[source.crates-io]
replace-with = 'cordon'
[source.cordon]
registry = 'sparse+http://cargo.packages.cordon.internal/'" ;;
    esac
fi

if [ -d /etc/apt ]; then
    replace /etc/apt/apt.conf.d/99cordon 'Acquire::http::Proxy "http://packages.cordon.internal";'
    # Signatures protect the packages, and the gate cannot judge what it cannot read.
    # It refuses source packages, and their indexes would make `apt-get update` fail.
    find /etc/apt -type f \( -name '*.list' -o -name '*.sources' \) -exec sed -i \
        's,https://,http://,; /^deb-src /d; /^Types:/s/^Types:.*deb-src.*/Types: deb/' {} +
fi
