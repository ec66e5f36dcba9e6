//! Cordon's directories under the XDG base directories.

use std::env;
use std::path::PathBuf;

use cordon_api::Result;

use crate::bad_input;

/// `$XDG_CACHE_HOME/cordon`, or else `~/.cache/cordon`. It may not exist yet.
pub fn get_cache_directory() -> Result<PathBuf> {
    find_directory("XDG_CACHE_HOME", ".cache")
        .ok_or_else(|| bad_input("there is no home directory; set XDG_CACHE_HOME"))
}

pub fn find_config_directory() -> Option<PathBuf> {
    find_directory("XDG_CONFIG_HOME", ".config")
}

fn find_directory(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let base = env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(default_in_home)))?;
    Some(base.join("cordon"))
}
