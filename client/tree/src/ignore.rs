//! Patterns that leave files out, as `.dockerignore` has them.

use std::io;
use std::path::Path;

use glob::{MatchOptions, Pattern};

use crate::{invalid, normalize};

#[derive(Clone, Default)]
pub struct Ignore(Vec<Rule>);

#[derive(Clone)]
struct Rule {
    pattern: Wildcard,
    is_exception: bool,
}

impl Ignore {
    /// Blank lines, comments and patterns for what is outside the root are skipped.
    pub fn new(lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<Self> {
        let mut rules = Vec::new();
        for line in lines {
            let line = line.as_ref();
            let exception = line.trim().strip_prefix('!');
            let written = exception.unwrap_or(line).trim();
            let (text, is_outside) = (normalize(written), written.starts_with("../"));
            if !line.starts_with('#') && !text.is_empty() && !is_outside {
                let pattern = Wildcard::new(&text.to_string_lossy())?;
                rules.push(Rule { pattern, is_exception: exception.is_some() });
            }
        }
        Ok(Self(rules))
    }

    /// The last rule that matches the path, or a directory above it, decides.
    pub fn excludes(&self, path: &Path) -> bool {
        let applies = |rule: &&Rule| path.ancestors().any(|path| rule.pattern.matches(path));
        self.0.iter().rfind(applies).is_some_and(|rule| !rule.is_exception)
    }

    /// Whether nothing below `directory` can be wanted, so that it need not be read.
    pub fn excludes_all_of(&self, directory: &Path) -> bool {
        let may_apply = |rule: &Rule| rule.is_exception && rule.pattern.may_match_below(directory);
        self.excludes(directory) && !self.0.iter().any(may_apply)
    }
}

/// A pattern in Docker's dialect: `*`, `?`, `[a-z]`, `[^a-z]`, `**`, and `\` to escape.
#[derive(Clone)]
pub struct Wildcard(Pattern);

impl Wildcard {
    pub fn new(text: &str) -> io::Result<Self> {
        let (mut translated, mut characters) = (String::new(), text.chars().peekable());
        while let Some(character) = characters.next() {
            match character {
                '\\' => {
                    translated.extend(characters.next().map(|c| Pattern::escape(&c.to_string())))
                }
                '[' if characters.next_if_eq(&'^').is_some() => translated.push_str("[!"),
                // `glob` takes `**` only as a whole component.
                '*' if characters.next_if_eq(&'*').is_some() => {
                    while characters.next_if_eq(&'*').is_some() {}
                    let starts = translated.is_empty() || translated.ends_with('/');
                    translated.push_str(match characters.peek() {
                        _ if !starts => "*",
                        Some('/') => "**",
                        _ => "**/*",
                    });
                }
                other => translated.push(other),
            }
        }
        let pattern = Pattern::new(&translated);
        pattern.map(Self).map_err(|error| invalid(format!("the pattern {text}: {}", error.msg)))
    }

    pub fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        !path.is_empty() && self.0.matches_with(&path.to_string_lossy(), options)
    }

    fn may_match_below(&self, directory: &Path) -> bool {
        let pairs = self.0.as_str().split('/').zip(directory);
        pairs.take_while(|(part, _)| *part != "**").all(|(part, name)| {
            Pattern::new(part).map_or(true, |part| part.matches(&name.to_string_lossy()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_as_dockers_do() {
        for (rules, excluded, kept) in [
            ("*.md", "a.md a.md/x", "d/a.md a.mdx"),
            ("/build/", "build build/x", "src/build"),
            ("../docs ./a/../b", "b", "docs a"),
            ("*/temp?", "a/temp1 a/tempb/x", "temp1 a/b/temp1"),
            ("**/*.go", "a.go a/b/c.go", "a.got"),
            ("**.log", "a.log d/a.log", "log"),
            ("d/**", "d/a d/a/b", "d"),
            ("*.md !README*.md README-secret.md", "a.md README-secret.md", "README.md"),
            ("* !src/keep", "a src/other", "src/keep src/keep/x"),
            (r"[^a]x \* #c", "bx *", "ax y #c"),
        ] {
            let ignore = Ignore::new(rules.split(' ')).unwrap();
            for (paths, expected) in [(excluded, true), (kept, false)] {
                for path in paths.split(' ') {
                    assert_eq!(ignore.excludes(path.as_ref()), expected, "{rules} on {path}");
                }
            }
        }
    }

    #[test]
    fn a_directory_is_skipped_only_if_all_below_it_is_excluded() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut path = |parts: &[&str]| {
            let length = random.usize(1..4);
            (0..length).map(|_| parts[random.usize(..parts.len())]).collect::<Vec<_>>().join("/")
        };
        for _ in 0..3000 {
            let rules =
                ["", "!", "!"].map(|mark| format!("{mark}{}", path(&["a", "b", "*", "**"])));
            let (ignore, directory) = (Ignore::new(&rules).unwrap(), path(&["a", "b"]));
            let below = Path::new(&directory).join(path(&["a", "b"]));
            let is_skipped = ignore.excludes_all_of(directory.as_ref());
            assert!(!is_skipped || ignore.excludes(&below), "{rules:?} on {below:?}");
        }
    }
}
