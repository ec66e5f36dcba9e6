# shellcheck shell=sh
# Usage: trust.sh ALIAS CERTIFICATE VARIABLE... <FALLBACK_ROOTS
# Adds CERTIFICATE (PEM) to the system's and the JVMs' trust stores, and prints NAME=BUNDLE for each
# VARIABLE that the image does not set.
set -eu
umask 022
alias=$1
certificate=$2
shift 2

# The second line holds the serial number.
marker=$(printf '%s\n' "$certificate" | sed -n 2p)

append_certificate() {
    if [ -f "$1" ] && ! grep -qF -e "$marker" "$1"; then
        printf '\n%s\n' "$certificate" >>"$1"
    fi
}

write_anchor() {
    mkdir -p "$1"
    printf '%s\n' "$certificate" >"$1/$alias.crt"
}

# Imports the certificate into the keystore $2 of the JVM in $1, unless that has it.
import_into_keystore() {
    if [ -f "$2" ] && [ -x "$1/bin/keytool" ] && ! grep -qF -e "$alias" "$2"; then
        "$1/bin/keytool" -J-XX:TieredStopAtLevel=1 -importcert -noprompt -alias "$alias" \
            -file "$anchor" -keystore "$2" -storepass changeit </dev/null >/dev/null 2>&1 || true
    fi
}

# update-ca-certificates and update-ca-trust rebuild the bundles from these directories, as when
# the package ca-certificates is installed or upgraded.
write_anchor /usr/local/share/ca-certificates
anchor=/usr/local/share/ca-certificates/$alias.crt
if [ -d /etc/pki/ca-trust ] || [ -d /etc/yum.repos.d ]; then
    write_anchor /etc/pki/ca-trust/source/anchors
fi
if [ -d /etc/pki/trust ]; then
    write_anchor /etc/pki/trust/anchors
fi

bundle=
for path in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
    /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
    if [ -s "$path" ]; then
        append_certificate "$path"
        bundle=${bundle:-$path}
    fi
done
# The variables replace the roots that are built into pip, uv and others, so a bundle with only
# this certificate would break their connections to allowed hosts.
if [ -z "$bundle" ]; then
    bundle=/etc/ssl/certs/ca-certificates.crt
    mkdir -p /etc/ssl/certs
    cat >"$bundle"
    append_certificate "$bundle"
fi

# A JVM that is installed later imports the *.pem files here. OpenSSL reads the hashed names.
if [ -d /etc/ssl/certs ] && ln -sf "$anchor" "/etc/ssl/certs/$alias.pem" 2>/dev/null &&
    hash=$(openssl x509 -noout -hash -in "$anchor" 2>/dev/null); then
    ln -sf "$alias.pem" "/etc/ssl/certs/$hash.0"
fi

keytool=$(readlink -f "$(command -v keytool || command -v java)" 2>/dev/null) || true
for java_home in "${JAVA_HOME-}" "${keytool%/bin/*}" /usr/lib/jvm/* /usr/lib64/jvm/* /usr/java/* \
    /usr/local/* /opt/* /opt/*/* /opt/*/lib/jvm /opt/*/envs/*/lib/jvm /root/.gradle/jdks/* \
    /root/.sdkman/candidates/java/* /home/*/.sdkman/candidates/java/*; do
    import_into_keystore "$java_home" "$java_home/lib/security/cacerts"
    import_into_keystore "$java_home" "$java_home/jre/lib/security/cacerts"
done

for name; do
    eval "value=\${$name-}"
    if [ -n "$value" ]; then
        append_certificate "$value"
    else
        echo "$name=$bundle"
    fi
done
