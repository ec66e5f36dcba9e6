//! Hides a task's names from its agent. An id says which pull request or commit holds the fix.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cordon_task::{Format, Task, regex};
use ring::hmac;

use crate::Error;
use crate::error::TaskAttribution;
use crate::script::{ScriptRunner, script};

/// Ids are few and public, so a hash with no key could be looked up. This key is never stored.
static KEY: LazyLock<hmac::Key> = LazyLock::new(|| {
    let random = ring::rand::SystemRandom::new();
    hmac::Key::generate(hmac::HMAC_SHA256, &random).expect("the system's random numbers")
});

/// The replacement for the names of one task.
pub struct Alias<'a> {
    name: String,
    /// The id, and the commits in it.
    secrets: Vec<&'a str>,
    /// `owner/name`, unless the task's own text and verifier depend on its paths.
    repository: Option<&'a str>,
}

impl<'a> Alias<'a> {
    pub fn new(task: &'a Task) -> Self {
        let id = task.id();
        let is_row = task.format() != Format::Harbor;
        // A plain word does not identify the fix, and could occur anywhere by chance.
        let identifying_id = Some(id).filter(|id| is_row && regex!(r"__|\D-\d{3}").is_match(id));
        let commits = regex!("[0-9a-f]{40}").find_iter(id).map(|commit| commit.as_str());
        Self {
            name: format!("task-{}", hex::encode(&hmac::sign(&KEY, id.as_bytes()).as_ref()[..6])),
            secrets: identifying_id.into_iter().chain(commits).collect(),
            repository: task.answers.repository.as_deref().filter(|_| is_row),
        }
    }

    pub fn secrets(&self) -> &[&'a str] {
        &self.secrets
    }

    /// Replaces `directory` if it is named after the repository, and removes the names from
    /// `environment`.
    pub fn anonymize(&self, directory: &mut String, environment: &mut BTreeMap<String, String>) {
        let project = self.repository.and_then(|repository| repository.rsplit('/').next());
        let original = directory.clone();
        if project.is_some_and(|project| original.rsplit('/').next() == Some(project)) {
            *directory = format!("/{}", self.name);
        }
        for (variable, value) in environment {
            let paths = value.split(':').map(|path| match path.strip_prefix(&original) {
                Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                    format!("{directory}{rest}")
                }
                _ => path.to_owned(),
            });
            *value = paths.collect::<Vec<_>>().join(":");
            // Any other path must stay valid.
            let mut names = self.secrets.iter().chain(&self.repository);
            let has_name = !value.starts_with('/') && names.any(|name| value.contains(name));
            if has_name || variable.contains("REPO") && project == Some(value) {
                value.clone_from(&self.name);
            }
        }
    }

    /// Fails if the agent could read the task's id from its sandbox or from `environment`.
    pub async fn verify_isolation(
        &self,
        runner: ScriptRunner<'_>,
        environment: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let identifiers = runner.read_text(script!("print-identifiers.sh"), &[]).await;
        let identifiers = identifiers.attribute_to_task("verify the seal")?;
        let variables = environment.iter().map(|(name, value)| format!("{name}={value}"));
        let mut lines = identifiers.lines().map(str::to_owned).chain(variables);
        match lines.find(|line| self.secrets.iter().any(|secret| line.contains(secret))) {
            Some(line) => Err(Error::Task(format!(
                "the agent would see the task's id in `{}`; remove it from the image",
                cordon_task::excerpt(&line)
            ))),
            None => Ok(()),
        }
    }
}
