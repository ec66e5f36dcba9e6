//! Recognizes requests to package registries by their paths, whatever the host.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Each is matched against the end of the path.
const PATH_PATTERNS: [&str; 17] = [
    // Maven, Gradle and Ivy
    r"(\.(jar|pom|aar|war|klib|module)|/(maven-metadata|ivy[^/]*)\.xml)(\.(sha\d+|md5|asc))?",
    r"/\.meta/prefixes\.txt|/gradle-[^/]+-(bin|all)\.zip(\.sha256)?",
    // Go's module proxy and checksum database
    r"/@v/[^/]+|/@latest|/sumdb/.+|/lookup/.+@v[^/]+|/tile/\d+/(\d+|data)/.+",
    // PyPI
    r"\.(whl|egg)(\.metadata)?|/simple/[^/]+/?|/pypi/[^/]+(/[^/]+)?/json",
    r"/packages/.+\.(tar\.gz|tar\.bz2|tgz|zip)",
    // npm
    r"/-/[^/]+\.tgz|/@[^/]+%2f[^/]+|/-/(npm|v1)/.+",
    // Cargo
    r"\.crate|/api/v1/crates/.+|/crates/[^/]+/[^/]+/download|^(/index)?/config\.json",
    r"^(/index)?/(1/[\w-]|2/[\w-]{2}|3/[\w-]/[\w-]{3})",
    // RubyGems
    r"\.gem|\.gemspec\.rz|specs\.4\.8(\.gz)?|/api/v1/dependencies(\.json)?|^/versions|^/info/[^/]+",
    // Composer
    r"/packages\.json|/p2?/[^/]+/[^/]+\.json",
    // NuGet
    r"\.(nupkg|nuspec)|/v3/index\.json|/v3-flatcontainer/.+|/v3/registration[^/]*/.+",
    // conda
    r"\.conda|repodata[^/]*\.(json|jlap|msgpack)(\.\w+)?|/(noarch|linux-\w+)/[^/]+\.tar\.bz2",
    // deb, rpm and apk
    r"\.u?deb|/dists/.+/(InRelease|Release(\.gpg)?|(Packages|Sources)(\.\w+)?|by-hash/.+)",
    r"\.rpm|/repodata/[^/]+|\.apk|/APKINDEX\.tar\.gz",
    // CRAN, CPAN, Hackage, Hex, pub and LuaRocks
    r"/src/contrib/.+|/authors/id/.+|/02packages\.details\.txt(\.gz)?|/package/.+\.(tar\.gz|cabal)",
    r"/tarballs/[^/]+\.tar|/api/packages/.+|\.rock(spec)?",
    // OCI
    r"^/v2/.+/(manifests|blobs)/[^/]+",
];
/// The path of an unscoped npm listing is only the package's name.
const NPM_LISTING_TYPE: &str = "application/vnd.npm.install-v1+json";

pub fn is_package_request(path: &str, accept: Option<&str>) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("(?i)({})$", PATH_PATTERNS.join("|"))).expect("a valid pattern")
    });
    PATTERN.is_match(path)
        || is_cargo_listing(path)
        || accept.is_some_and(|accept| accept.contains(NPM_LISTING_TYPE))
}

/// Whether `path` ends as `/se/rd/serde` does.
fn is_cargo_listing(path: &str) -> bool {
    match Vec::from_iter(path.rsplit('/').take(3))[..] {
        [name, second, first] => {
            first.len() == 2 && second.len() == 2 && name.starts_with(&format!("{first}{second}"))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registry_paths_are_recognized_and_other_paths_are_not() {
        let registry_paths = "/maven2/org/a/b/1.0/b-1.0.pom /m2/org/a/b/1.0/b-1.0.jar.sha1 \
            /org/a/maven-metadata.xml /distributions/gradle-8.5-bin.zip /example.org/a/@v/list \
            /example.org/a/@v/v1.0.0.zip /example.org/a/@latest /simple/six/ /pypi/six/json \
            /packages/ab/cd/six-1.16.0.tar.gz /whl/cpu/torch-2.0-cp311-none-any.whl.metadata \
            /left-pad/-/left-pad-1.3.0.tgz /@team%2Fweb /se/rd/serde /3/s/syn /config.json \
            /crates/serde/1.0.0/download /gems/rake-13.0.0.gem /info/rake /p2/psr/clock.json \
            /v3-flatcontainer/a/index.json /main/linux-64/repodata.json.zst \
            /main/noarch/six-1.16-0.tar.bz2 /debian/dists/stable/InRelease \
            /debian/pool/main/a/a_1_all.deb /9/os/repodata/repomd.xml /v3.20/main/x86_64/a-1.apk \
            /src/contrib/PACKAGES.gz /v2/library/alpine/manifests/latest";
        for path in registry_paths.split_whitespace() {
            assert!(is_package_request(path, None), "{path}");
        }
        let other_paths = "/ /get /status/404 /uv/install.sh /image.png /en/latest/objects.inv \
            /data/set.tar.gz /team/tool/archive/v1.zip /en/us/index.html /model/config.json";
        for path in other_paths.split_whitespace() {
            assert!(!is_package_request(path, Some("text/html")), "{path}");
        }
        let npm_accept = format!("{NPM_LISTING_TYPE}; q=1.0, application/json; q=0.8");
        assert!(is_package_request("/left-pad", Some(&npm_accept)));
    }
}
