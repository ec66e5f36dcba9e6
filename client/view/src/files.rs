//! Lists the files that a trial keeps. Code in a sandbox chose the names of some of them.

use std::path::Path;

use serde::Serialize;
use walkdir::{DirEntry, WalkDir};

/// The most files listed below one entry of a trial's directory, such as `artifacts/`.
const MAX_FILES_PER_DIRECTORY: usize = 200;

#[derive(Default, Serialize)]
pub struct FileListing {
    files: Vec<ListedFile>,
    omitted_count: usize,
}

#[derive(Debug, PartialEq, Serialize)]
struct ListedFile {
    /// Relative to the trial's directory.
    path: String,
    size_bytes: u64,
}

impl FileListing {
    /// Follows no symbolic link, and skips entries that a running trial removes meanwhile.
    pub fn read(trial_directory: &Path) -> Self {
        let mut listing = Self::default();
        let top_level = WalkDir::new(trial_directory).min_depth(1).max_depth(1);
        for entry in top_level.sort_by_file_name().into_iter().flatten() {
            let tree = WalkDir::new(entry.path()).follow_root_links(false).sort_by_file_name();
            let mut files = tree.into_iter().flatten().filter(|file| !file.file_type().is_dir());
            let listed = files.by_ref().take(MAX_FILES_PER_DIRECTORY);
            listing.files.extend(listed.filter_map(|file| describe_file(trial_directory, &file)));
            listing.omitted_count += files.count();
        }
        listing
    }
}

fn describe_file(trial_directory: &Path, file: &DirEntry) -> Option<ListedFile> {
    let path = file.path().strip_prefix(trial_directory).ok()?.to_string_lossy().into_owned();
    Some(ListedFile { path, size_bytes: file.metadata().ok()?.len() })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn listing_limits_each_directory_and_follows_no_link() {
        let trial = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        fs::write(outside.path().join("secret"), "").unwrap();
        for name in ["artifacts", "verifier"] {
            fs::create_dir(trial.path().join(name)).unwrap();
        }
        for index in 0..MAX_FILES_PER_DIRECTORY + 5 {
            fs::write(trial.path().join(format!("artifacts/{index}")), "").unwrap();
        }
        fs::write(trial.path().join("verifier/reward.txt"), "1\n").unwrap();
        for name in ["link", "verifier/link"] {
            symlink(outside.path(), trial.path().join(name)).unwrap();
        }

        let listing = FileListing::read(trial.path());

        let rest = &listing.files[MAX_FILES_PER_DIRECTORY..];
        let paths: Vec<_> = rest.iter().map(|file| file.path.as_str()).collect();
        assert_eq!(paths, ["link", "verifier/link", "verifier/reward.txt"]);
        assert_eq!(rest[2].size_bytes, 2);
        assert_eq!(listing.omitted_count, 5);
    }
}
