//! Chooses the repository that a session's task is built from.

use std::fmt;
use std::path::{Path, PathBuf};

use cordon_task::regex;
use cordon_task::sessions::{Recording, get_base_name};

use crate::Error;

#[derive(Clone)]
pub enum Source {
    Local(PathBuf),
    Remote(String),
}

impl Source {
    /// Parses the value of `--repository`: a URL that git can clone, or the path of a clone.
    pub fn parse(argument: &str) -> Result<Self, Error> {
        if !regex!(r"^(\w+://|[\w.-]+@[\w.-]+:)").is_match(argument) {
            return Self::open_clone(Path::new(argument), "--repository a URL or");
        }
        // The URL is shown to a model and written into each task.
        if regex!(r"^https?://[^/]*@").is_match(argument) {
            return Err(Error::input(
                "--repository has credentials in its URL; give a local clone",
            ));
        }
        Ok(Self::Remote(argument.to_owned()))
    }

    /// `option` is the start of the remedy if `path` is not a clone.
    pub(super) fn open_clone(path: &Path, option: &str) -> Result<Self, Error> {
        let clone = path.canonicalize().ok().filter(|path| path.join(".git").is_dir());
        clone.map(Self::Local).ok_or_else(|| {
            Error::input(format!("{} has no .git; give {option} a clone", path.display()))
        })
    }

    /// Session logs are untrusted: a local repository is used only if it is one of `clones`.
    pub(super) fn choose(recording: &Recording, clones: &[Self]) -> Option<Self> {
        let find_clone = |name: &str| clones.iter().find(|clone| clone.name() == name).cloned();
        let url = &recording.repository_url;
        let named_clone =
            [url, &recording.directory].iter().find_map(|p| find_clone(get_base_name(p)));
        let remote = (!url.is_empty()).then(|| Self::Remote(url.clone()));
        named_clone.or(remote).or_else(|| {
            let mut paths = recording.list_edited_paths();
            paths.find_map(|path| clones.iter().find(|clone| clone.contains_file(path))).cloned()
        })
    }

    /// Whether the absolute `path` from a log could be in this clone: it passes through a directory of
    /// the clone's name, and the clone has the directories that follow.
    fn contains_file(&self, path: &str) -> bool {
        let Self::Local(clone) = self else { return false };
        let components: Vec<_> = path.split(['/', '\\']).collect();
        let directories = &components[..components.len() - 1];
        regex!(r"^(\w:)?[/\\~]").is_match(path)
            && !directories.contains(&"..")
            && directories.iter().enumerate().any(|(index, name)| {
                let subdirectory = PathBuf::from_iter(&directories[index + 1..]);
                *name == self.name() && clone.join(subdirectory).is_dir()
            })
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Local(path) => get_base_name(path.to_str().unwrap_or_default()),
            Self::Remote(url) => get_base_name(url),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(url) => f.write_str(url),
        }
    }
}
