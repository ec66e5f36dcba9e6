//! Distinguishes a copy of the fix from code that only resembles it.

use std::collections::BTreeSet;

use cordon_task::diff::{self, FileDiff};

/// A shorter line could occur anywhere.
const MIN_LINE_BYTES: usize = 16;
/// A longer one is data, and slows a search down.
const MAX_LINE_BYTES: usize = 400;
/// The longest few lines of a file suffice to identify it.
const LINES_PER_FILE: usize = 12;
/// The number of lines from which those are chosen: a patch that moves code adds lines that are not new.
const CANDIDATES_PER_FILE: usize = 200;

/// The lines that identify one file of the reference patch or of the test patch.
pub struct Fingerprint<'a> {
    pub diff: FileDiff<'a>,
    /// Lines that the patch adds, and that the repository has nowhere yet.
    pub secrets: Vec<&'a str>,
    /// Lines that the patch removes or leaves beside them.
    pub context_lines: Vec<&'a str>,
    /// The file's name, and the directory that it is in.
    pub path_suffix: String,
}

/// Returns a fingerprint for each file. Every added line counts as secret until [`remove_public_lines`].
pub fn build_fingerprints(patch: &str) -> Vec<Fingerprint<'_>> {
    let fingerprints = diff::files(patch).into_iter().filter_map(|diff| {
        let secrets = select_distinctive_lines(&diff.added, CANDIDATES_PER_FILE);
        let context_lines = select_distinctive_lines(&diff.surroundings, LINES_PER_FILE);
        let path = diff.new_path.as_deref().filter(|_| !secrets.is_empty())?;
        let path_suffix = path
            .rmatch_indices('/')
            .nth(1)
            .map_or(path, |(index, _)| &path[index + 1..])
            .to_owned();
        Some(Fingerprint { diff, secrets, context_lines, path_suffix })
    });
    fingerprints.collect()
}

/// Removes the secrets that the repository already has in `public_lines`.
pub fn remove_public_lines(fingerprints: &mut Vec<Fingerprint<'_>>, public_lines: &BTreeSet<&str>) {
    fingerprints.retain_mut(|fingerprint| {
        fingerprint.secrets.retain(|line| !public_lines.iter().any(|public| public.contains(line)));
        fingerprint.secrets.truncate(LINES_PER_FILE);
        !fingerprint.secrets.is_empty()
    });
}

/// Returns up to `count` trimmed lines, the longest first.
fn select_distinctive_lines<'a>(lines: &[&'a str], count: usize) -> Vec<&'a str> {
    let lines = lines.iter().map(|line| line.trim()).filter(|line| {
        (MIN_LINE_BYTES..=MAX_LINE_BYTES).contains(&line.len())
            && !line.contains('\0')
            && line.contains(char::is_alphanumeric)
    });
    let mut lines: Vec<_> = lines.collect::<BTreeSet<_>>().into_iter().collect();
    lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
    lines.truncate(count);
    lines
}

impl Fingerprint<'_> {
    /// Returns all the strings to search for.
    pub fn list_patterns(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().chain(&self.context_lines).copied().chain([&*self.path_suffix])
    }

    pub fn is_named_like(&self, path: &str) -> bool {
        path.strip_suffix(&self.path_suffix).is_some_and(|prefix| prefix.ends_with('/'))
    }

    /// A leak has half of the secret text, and shows where that goes. A library that the fix borrowed
    /// its code from has only the first.
    pub fn matches(&self, path: &str, found: &[String]) -> bool {
        let is_found = |line: &str| found.iter().any(|pattern| pattern.contains(line));
        let has_half = |lines: &[&str]| {
            let count_bytes = |line: &&str| line.len();
            let found_bytes: usize =
                lines.iter().filter(|line| is_found(line)).map(count_bytes).sum();
            found_bytes > 0 && found_bytes * 2 >= lines.iter().map(count_bytes).sum()
        };
        has_half(&self.secrets)
            && (self.is_named_like(path)
                || is_found(&self.path_suffix)
                || has_half(&self.context_lines))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "--- a/src/pkg/io.py\n+++ b/src/pkg/io.py\n@@ -1,2 +1,4 @@\n \
        def read_the_file(path):\n-    return open(path).read()\n+    import contextlib, os\n\
        +    with open(path, newline='') as file:\n+        pass\n";

    #[test]
    fn new_line_is_a_leak_only_with_its_path_or_context() {
        let mut fingerprints = build_fingerprints(PATCH);
        remove_public_lines(&mut fingerprints, &["import contextlib, os"].into());
        let [fingerprint] = &fingerprints[..] else { panic!() };
        let secret = "with open(path, newline='') as file:";
        assert_eq!(
            (&fingerprint.secrets[..], &*fingerprint.path_suffix),
            (&[secret][..], "pkg/io.py")
        );
        for (path, found, is_leak) in [
            ("/site/pkg/io.py", &[secret][..], true),
            ("/bundle.py", &[secret, "def read_the_file(path):"], true),
            ("/build.sh", &[secret, "pkg/io.py"], true),
            ("/site/otherpkg/io.py", &[secret], false),
            ("/old/pkg/io.py", &["def read_the_file(path):", "import contextlib, os"], false),
        ] {
            let found: Vec<_> = found.iter().map(|line| line.to_string()).collect();
            assert_eq!(fingerprint.matches(path, &found), is_leak, "{path}");
        }
    }
}
