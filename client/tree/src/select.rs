//! Finds the files that one source of a `COPY` names, and never one outside its root.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use crate::ignore::Wildcard;
use crate::{Ignore, Packer, Visit, about, invalid, normalize};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct Selection {
    root: PathBuf,
    /// Applies to paths from the root.
    ignore: Ignore,
    /// Applies to paths from each match.
    exclude: Ignore,
    /// The name that each was found by, and its path from the root, with no link in it.
    matches: Vec<(OsString, PathBuf)>,
}

impl Selection {
    /// A pattern with a wildcard may match nothing. A plain name must exist.
    pub fn find(root: &Path, pattern: &str, ignore: Ignore, exclude: Ignore) -> io::Result<Self> {
        let is_wild = |text: &str| text.contains(['*', '?', '[']);
        let mut found = vec![PathBuf::new()];
        for part in &normalize(pattern) {
            let text = part.to_string_lossy();
            let wildcard = is_wild(&text).then(|| Wildcard::new(&text)).transpose()?;
            for directory in std::mem::take(&mut found) {
                match &wildcard {
                    Some(wildcard) => found.extend(children(root, &directory, wildcard)?),
                    None => found.push(directory.join(part)),
                }
            }
        }

        let mut matches = Vec::new();
        for path in found {
            let real = resolve_in(root, &path).map_err(about(path.display()))?;
            let is_wanted = |path: &Path| match root.join(&real).symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => !ignore.excludes_all_of(path),
                found => found.is_ok() && !ignore.excludes(path),
            };
            if is_wanted(&path) && is_wanted(&real) {
                matches.push((path.file_name().unwrap_or_default().to_owned(), real));
            } else if !is_wild(pattern) {
                let cause = if ignore.excludes(&real) { "is ignored" } else { "is not there" };
                return Err(invalid(format!("{pattern} {cause}")));
            }
        }
        Ok(Self { root: root.to_owned(), ignore, exclude, matches })
    }

    /// One selection for each match.
    pub fn split(mut self) -> Vec<Self> {
        let matches = std::mem::take(&mut self.matches);
        matches.into_iter().map(|one| Self { matches: vec![one], ..self.clone() }).collect()
    }

    /// Where the match is, if it is one file and no directory.
    pub fn only_file(&self) -> Option<PathBuf> {
        let [(_, path)] = self.matches.as_slice() else { return None };
        Some(self.root.join(path)).filter(|path| !path.is_dir())
    }

    /// Adds each file under its name, and the contents of each directory. Unless there is just one
    /// file or none, the first entry is a directory, as [`merge`](crate::merge) expects.
    pub fn pack(&self, packer: &mut Packer<impl Write>) -> io::Result<()> {
        if !self.matches.is_empty() && self.only_file().is_none() {
            packer.add_top()?;
        }
        for (name, path) in &self.matches {
            let top = self.root.join(path);
            let is_tree = top.is_dir();
            let name = Path::new(if is_tree { ".".as_ref() } else { name.as_os_str() });
            packer.add(&top, name, |visited, metadata| {
                let below = visited.strip_prefix(&top).unwrap_or(visited);
                let (from_root, from_match) =
                    (normalize(path.join(below)), normalize(name.join(below)));
                let rules = [(&self.ignore, &from_root), (&self.exclude, &from_match)];
                Visit {
                    entry: !from_match.is_empty()
                        && !rules.iter().any(|(rules, path)| rules.excludes(path)),
                    contents: metadata.is_dir()
                        && !rules.iter().any(|(rules, path)| rules.excludes_all_of(path)),
                }
            })?;
        }
        Ok(())
    }
}

fn children(root: &Path, directory: &Path, wildcard: &Wildcard) -> io::Result<Vec<PathBuf>> {
    let real = root.join(resolve_in(root, directory)?);
    let mut children = Vec::new();
    if real.is_dir() {
        for entry in fs::read_dir(real).map_err(about(directory.display()))? {
            let name = entry?.file_name();
            children.extend(wildcard.matches(name.as_ref()).then(|| directory.join(name)));
        }
    }
    children.sort();
    Ok(children)
}

/// Follows the links in `path` as if `root` were `/`. The result is relative, and need not exist.
pub fn resolve_in(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(first) = components.next() else { return Ok(resolved) };
        let mut after = components.as_path().to_owned();
        match first {
            Component::RootDir => resolved.clear(),
            Component::ParentDir => _ = resolved.pop(),
            Component::Normal(name) => match root.join(&resolved).join(name).read_link() {
                Ok(_) if links == MAX_LINKS => return Err(rustix::io::Errno::LOOP.into()),
                Ok(target) => (after, links) = (target.join(after), links + 1),
                Err(_) => resolved.push(name),
            },
            _ => {}
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_out_of_the_root_or_to_an_ignored_file() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, secret) = (scratch.path().join("context"), scratch.path().join("secret"));
        fs::create_dir(&root).unwrap();
        for file in [&secret, &root.join("open"), &root.join("hidden")] {
            fs::write(file, "").unwrap();
        }
        let find = |name| {
            Selection::find(&root, name, Ignore::new(["hidden"]).unwrap(), Ignore::default())
        };
        let links = [("up", "../secret"), ("parent", ".."), ("peek", "hidden"), ("in", "/open")];
        links.iter().for_each(|(name, target)| symlink(target, root.join(name)).unwrap());
        symlink(&secret, root.join("absolute")).unwrap();
        for name in ["../secret", "up", "absolute", "parent/secret", "peek", "hidden"] {
            assert!(find(name).is_err(), "{name}");
        }
        for name in ["open", "../open", "in", "parent/open", "parent/op*"] {
            assert_eq!(find(name).unwrap().only_file(), Some(root.join("open")), "{name}");
        }
    }
}
