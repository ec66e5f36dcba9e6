//! The platform that this host runs, under each name that Docker takes for it.

use std::io;

use cordon_tree::invalid;
use oci_spec::image::Arch;

pub fn architecture() -> String {
    Arch::default().to_string()
}

/// Such as `linux/amd64`.
pub fn here() -> String {
    format!("linux/{}", architecture())
}

/// `platform` is `os/architecture[/variant]`, or one of the first two. An empty part fits any host.
pub fn runs_here(platform: &str) -> bool {
    let is_os = |name: &str| matches!(name, "" | "linux");
    let is_architecture = |name: &str| match name {
        "" => true,
        "x86_64" | "x86-64" => architecture() == "amd64",
        "aarch64" => architecture() == "arm64",
        other => architecture() == other,
    };
    let platform = platform.to_lowercase();
    let mut parts = platform.split('/');
    match (parts.next().unwrap_or_default(), parts.next()) {
        (os, Some(architecture)) => is_os(os) && is_architecture(architecture),
        (alone, None) => is_os(alone) || is_architecture(alone),
    }
}

pub fn refuse(offered: &str) -> io::Error {
    invalid(format!("the image is for {offered}; get one for {}", here()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_platform_has_many_spellings() {
        let (go, kernel) = (architecture(), std::env::consts::ARCH);
        let ours = format!("linux/{kernel} Linux/{go}/v8 {go} {kernel} linux /");
        for platform in ours.split(' ') {
            assert!(runs_here(platform), "{platform}");
        }
        for platform in format!("windows/{go} linux/{go}p32 s390x unknown/unknown").split(' ') {
            assert!(!runs_here(platform), "{platform}");
        }
    }
}
