# shellcheck shell=bash
# What the project's scripts share. Source it.
set -euo pipefail

scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
target=$(realpath -m "$scripts/../../target")
# An ordinary user's PATH lacks the sbin directories, where nft and criu live.
PATH=$target/deps/bin:$PATH:/usr/sbin:/sbin

say() { printf '%s\n' "$*" >&2; }

fail() {
    say "${0##*/}: $*"
    exit 1
}

as_root() { "$scripts/as-root" "$@"; }

# Builds a Debian root with mmdebstrap: `bootstrap SUITE TARGET OPTION...`. It uses the host's Debian
# mirror. Ubuntu has none, and then mmdebstrap chooses.
bootstrap() {
    local mirror
    # shellcheck disable=SC2016 # apt expands this.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    as_root mmdebstrap --quiet "${@:3}" "$1" "$2" ${mirror:+"$mirror"} </dev/null ||
        fail "mmdebstrap failed; it needs Debian's mirror, and debian-archive-keyring 2023.3 or later"
}

# Installs those of the named packages that are missing, and says so first.
install_packages() {
    local package missing=()
    for package; do
        # shellcheck disable=SC2016 # dpkg expands this.
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || fail "this needs Debian or Ubuntu; elsewhere, see docs/install.md"
    say "Installing with apt: ${missing[*]}"
    # One broken repository fails the update, though these packages may not need it.
    as_root apt-get -qq update || say "apt could not refresh every repository; going on."
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" \
        </dev/null >/dev/null
}
