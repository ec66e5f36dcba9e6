//! Infers the repository that a session worked on. A log names many others, in code comments,
//! dependencies and pull requests that the agent read, so a mention alone is not evidence.

use std::collections::BTreeMap;

use super::{Event, Recording};
use crate::regex;

const PATH_ARGUMENTS: [&str; 4] = ["file_path", "filePath", "path", "notebook_path"];

/// The last component of a path or a URL, without `.git`. Some datasets prefix a project's name
/// with the agent's, as in `codex:name`.
pub fn get_base_name(path: &str) -> &str {
    let mut names = path.rsplit(['/', '\\', ':']);
    names.find(|name| !name.is_empty()).unwrap_or_default().trim_end_matches(".git")
}

impl Recording {
    /// The paths of the files that the agent changed with a tool for editing.
    pub fn list_edited_paths(&self) -> impl Iterator<Item = &str> {
        self.edits().filter_map(|event| {
            let Event::Call { input, .. } = event else { return None };
            PATH_ARGUMENTS.iter().find_map(|name| input[name].as_str())
        })
    }

    /// Prefers a remote that has the working directory's name, then any remote, then the repository
    /// of that name that the session links to most. `annotation` is a dataset's own guess.
    pub(super) fn infer_repository_url(&self, annotation: Option<String>) -> Option<String> {
        let directory_name = get_base_name(&self.directory);
        let matches_directory =
            |url: &String| get_base_name(url).eq_ignore_ascii_case(directory_name);
        let annotation =
            annotation.filter(|url| self.directory.is_empty() || matches_directory(url));
        let remotes = self.list_remotes();
        annotation
            .or_else(|| remotes.iter().find(|url| matches_directory(url)).cloned())
            .or_else(|| remotes.first().cloned())
            .or_else(|| find_most_frequent(self.list_links().filter(matches_directory)))
    }

    /// The remotes that git and gh printed for the repository in which they ran.
    fn list_remotes(&self) -> Vec<String> {
        let git_output = regex!(r"(?m)^(?:origin\s+(\S+) \(fetch\)|(?:To|From) (\S+))\r?$");
        let mut remotes = Vec::new();
        // Outputs follow their calls, but not one by one, as several calls may be made at once.
        let mut commands = String::new();
        let mut follows_output = false;
        for event in &self.events {
            match event {
                Event::Call { input, .. } => {
                    if std::mem::take(&mut follows_output) {
                        commands.clear();
                    }
                    commands += &input.to_string();
                }
                Event::Output(output) => {
                    follows_output = true;
                    if regex!(r"\bgit\b.*\b(remote|push|pull|fetch)\b").is_match(&commands) {
                        let lines = git_output.captures_iter(output).map(|line| line.extract());
                        remotes.extend(lines.filter_map(|(_, [url])| parse_remote(url)));
                    }
                    if regex!(r"\bgh pr create\b|\bgit remote get-url origin\b").is_match(&commands)
                    {
                        remotes.extend(output.lines().filter_map(parse_remote));
                    }
                }
                Event::User(_) | Event::Agent(_) => {}
            }
        }
        remotes
    }

    fn list_links(&self) -> impl Iterator<Item = String> {
        let link =
            regex!(r"(?:https://|git@)(?:github\.com|gitlab\.com|codeberg\.org)[/:][\w./-]*\w");
        self.events.iter().flat_map(move |event| {
            let text = match event {
                Event::User(text) | Event::Agent(text) | Event::Output(text) => text,
                Event::Call { input, .. } => &input.to_string(),
            };
            Vec::from_iter(link.find_iter(text).filter_map(|link| parse_remote(link.as_str())))
        })
    }
}

fn find_most_frequent(urls: impl Iterator<Item = String>) -> Option<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    urls.for_each(|url| *counts.entry(url).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(url, _)| url)
}

/// The HTTPS URL of the repository at which `text` points, without credentials.
fn parse_remote(text: &str) -> Option<String> {
    let remote = regex!(
        r"^(?:(?:https|ssh)://)?(?:[^\s/@]+@)?([\w-]+(?:\.[\w-]+)+)[/:]([\w.-]+/[\w.-]+?)(?:\.git)?(?:/\S*)?$"
    );
    let (_, [host, name]) = remote.captures(text.trim())?.extract();
    Some(format!("https://{host}/{name}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn infer(directory: &str, annotation: Option<&str>, calls: &[(&str, &str)]) -> Option<String> {
        let events = calls.iter().flat_map(|(command, output)| {
            let call = Event::Call { tool: "Bash".into(), input: json!({"command": command}) };
            [call, Event::Output((*output).to_owned())]
        });
        let recording = Recording {
            directory: directory.into(),
            events: events.collect(),
            ..Default::default()
        };
        recording.infer_repository_url(annotation.map(str::to_owned))
    }

    const EXPECTED: Option<&str> = Some("https://github.com/me/app");
    const UNRELATED: [(&str, &str); 4] = [
        ("cat a.py", "# See https://github.com/pytorch/pytorch/pull/1"),
        ("cat NOTICE", "From https://github.com/other/library"),
        ("git clone https://github.com/other/dependency /tmp/d", "Cloning into '/tmp/d'..."),
        ("gh pr view 1 -R other/tool", "https://github.com/other/tool/pull/1"),
    ];

    #[test]
    fn remote_that_git_or_gh_prints_is_the_repository() {
        for evidence in [
            ("git remote -v", "origin\tgit@github.com:me/app.git (fetch)\r\n"),
            ("git remote get-url origin", "https://me:token@github.com/me/app.git\n"),
            ("git push", "To github.com:me/app.git\n   1..2  main -> main"),
            ("git -C . pull", "From ssh://git@github.com/me/app\n"),
            ("gh pr create --fill", "https://github.com/me/app/pull/7\n"),
        ] {
            let calls = [&UNRELATED[..], &[evidence]].concat();
            assert_eq!(infer("", None, &calls).as_deref(), EXPECTED, "{evidence:?}");
        }
    }

    #[test]
    fn mention_counts_only_if_it_has_the_directorys_name() {
        assert_eq!(infer("/home/me/app", None, &UNRELATED), None);
        assert_eq!(infer("", None, &UNRELATED), None);
        assert_eq!(infer("app", Some("https://github.com/me/clipboard"), &[]), None);
        let calls = [
            UNRELATED[0],
            ("cat a.py", "# From https://github.com/some-fork/app/pull/2"),
            (
                "cat README",
                "Clone git@github.com:me/app.git or see https://github.com/me/app/wiki.",
            ),
        ];
        assert_eq!(infer("codex:app", None, &calls).as_deref(), EXPECTED);
    }

    #[test]
    fn remote_with_the_directorys_name_is_preferred() {
        let calls = [
            ("cd /tmp/d && git fetch", "From github.com:other/dependency"),
            ("git push", "To https://github.com/me/app"),
        ];
        assert_eq!(infer(r"C:\src\App", None, &calls).as_deref(), EXPECTED);
    }
}
