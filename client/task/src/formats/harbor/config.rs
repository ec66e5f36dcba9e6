//! `task.toml`, in its versions from 1.0 to 1.4. Keys that change nothing here are passed over.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::Value;

use crate::kind::{Artifact, HarborSettings, TaskKind};
use crate::{Error, History, Machine, Network, Phase, Subject, excerpt, regex};

const VERIFIER_TIMEOUT: Duration = Duration::from_secs(600);

type Variables = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub metadata: Metadata,
    agent: Stage,
    verifier: Stage,
    environment: Environment,
    solution: Solution,
    network: ExtraHosts,
    steps: Vec<Value>,
    artifacts: Vec<ArtifactEntry>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path, or a table with `source`")]
enum ArtifactEntry {
    Path(String),
    Table(Artifact),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub cordon: Choices,
    #[serde(flatten)]
    pub other_keys: toml::Table,
}

/// `[metadata.cordon]`, which Harbor itself ignores.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Choices {
    kind: Option<TaskKind>,
    history: Option<History>,
    pub grade: Option<Subject>,
}

/// SWE-Together's addition.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ExtraHosts {
    allow: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Solution {
    env: Variables,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stage {
    timeout_sec: Option<f64>,
    user: Option<Value>,
    network_mode: Option<Mode>,
    allowed_hosts: Vec<String>,
    // Harbor reads the rest only for the verifier.
    env: Variables,
    environment_mode: Option<Sharing>,
    environment: Option<Value>,
    collect: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sharing {
    Shared,
    Separate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Environment {
    docker_image: Option<String>,
    workdir: Option<String>,
    os: Option<String>,
    cpus: Option<f64>,
    memory_mb: Option<u64>,
    memory: Option<String>,
    storage_mb: Option<u64>,
    storage: Option<String>,
    gpus: u32,
    tpu: Option<Value>,
    mcp_servers: Vec<Value>,
    skills_dir: Option<String>,
    healthcheck: Option<Value>,
    env: Variables,
    allow_internet: Option<bool>,
    network_mode: Option<Mode>,
    allowed_hosts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Public,
    NoNetwork,
    Allowlist,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&super::read(path)?).map_err(|why| Error::in_file(path, why))
    }

    /// An error quotes its line with escapes, since the fault is often a character that is not seen.
    fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let index = before.matches('\n').count();
            let written = excerpt(&format!("{:?}", text.lines().nth(index).unwrap_or_default()));
            format!("line {}: {}; correct {written}", index + 1, error.message())
        })
    }

    /// The image is empty if the file names none.
    pub fn machine(&self) -> Result<Machine, String> {
        let environment = &self.environment;
        let choices = &self.metadata.cordon;
        let mut tests = self.phase(&self.verifier)?;
        tests.timeout.get_or_insert(VERIFIER_TIMEOUT);
        tests.environment.extend(resolved(&self.verifier.env));
        Ok(Machine {
            image: environment.docker_image.clone().unwrap_or_default(),
            directory: environment.workdir.clone(),
            history: choices.history.unwrap_or_default(),
            cpus: environment.cpus,
            memory_bytes: bytes(environment.memory_mb, environment.memory.as_deref())?,
            disk_bytes: bytes(environment.storage_mb, environment.storage.as_deref())?,
            agent: self.phase(&self.agent)?,
            tests,
            solution_environment: resolved(&self.solution.env),
            harbor: HarborSettings {
                chosen_kind: choices.kind,
                chosen_history: choices.history,
                chosen_subject: choices.grade,
                artifacts: self.artifacts.iter().map(parse_artifact).collect::<Result<_, _>>()?,
                ..HarborSettings::default()
            },
            ..Machine::default()
        })
    }

    fn phase(&self, stage: &Stage) -> Result<Phase, String> {
        let timeout = stage.timeout_sec.map(Duration::try_from_secs_f64).transpose();
        Ok(Phase {
            timeout: timeout.map_err(|_| "a `timeout_sec` is no duration; give it in seconds")?,
            network: self.network(stage)?,
            user: (stage.user.as_ref())
                .map(|user| user.as_str().map_or(user.to_string(), Into::into)),
            environment: resolved(&self.environment.env),
        })
    }

    fn network(&self, stage: &Stage) -> Result<Network, String> {
        let Environment { network_mode, allowed_hosts, allow_internet, .. } = &self.environment;
        let lists = [(stage.network_mode, &stage.allowed_hosts), (*network_mode, allowed_hosts)];
        if lists.iter().any(|(mode, hosts)| !hosts.is_empty() && *mode != Some(Mode::Allowlist)) {
            return Err("`allowed_hosts` needs `network_mode = \"allowlist\"` beside it".to_owned());
        }
        let hosts = if stage.network_mode.is_some() { &stage.allowed_hosts } else { allowed_hosts };
        let legacy = allow_internet.map(|open| if open { Mode::Public } else { Mode::NoNetwork });
        Ok(match stage.network_mode.or(*network_mode).or(legacy) {
            Some(Mode::NoNetwork) => Network::None,
            Some(Mode::Allowlist) => Network::Hosts(hosts.clone()),
            _ if !self.network.allow.is_empty() => Network::Hosts(self.network.allow.clone()),
            _ => Network::Public,
        })
    }

    /// What the file asks for and Cordon lacks.
    pub fn unmet_need(&self) -> Option<String> {
        let Self { environment, verifier, .. } = self;
        let is_separate = verifier.environment_mode == Some(Sharing::Separate);
        let needs = [
            (environment.gpus > 0 || environment.tpu.is_some(), "a GPU or a TPU"),
            (environment.os.as_ref().is_some_and(|os| os.to_lowercase() != "linux"), "Windows"),
            (!environment.mcp_servers.is_empty(), "MCP servers"),
            (environment.skills_dir.is_some(), "skills for its agent"),
            (environment.healthcheck.is_some(), "a service that its image starts"),
            (!self.steps.is_empty(), "several steps"),
            (is_separate || verifier.environment.is_some(), "a separate machine for its verifier"),
            (!verifier.collect.is_empty(), "its `verifier.collect` commands"),
        ];
        let mut values = environment.env.values().chain(verifier.env.values());
        let variable = values.find(|value| without_host(value).is_none());
        let need = needs.iter().find(|(needed, _)| *needed).map(|(_, what)| what.to_string());
        need.or(variable.map(|variable| format!("the host's variable {variable}")))
    }
}

/// Both paths of an artifact name a location in the trial's directory, so neither may contain `..`.
fn parse_artifact(entry: &ArtifactEntry) -> Result<Artifact, String> {
    let mut artifact = match entry {
        ArtifactEntry::Path(source) => Artifact { source: source.clone(), ..Artifact::default() },
        ArtifactEntry::Table(artifact) => artifact.clone(),
    };
    artifact.destination.take_if(|destination| destination.is_empty());
    for path in artifact.destination.iter().chain([&artifact.source]) {
        if path.split('/').any(|component| component == "..") {
            return Err(format!("the artifact path `{path}` contains `..`; write it without"));
        }
    }
    Ok(artifact)
}

fn resolved(variables: &Variables) -> Variables {
    let values = variables.iter().map(|(name, value)| (name.clone(), without_host(value)));
    values.filter_map(|(name, value)| Some((name, value?.to_owned()))).collect()
}

/// Harbor fills in a value that is all one `${NAME}` or `${NAME:-default}` from the host's
/// variables. Those hold its keys, so none is passed in.
fn without_host(value: &str) -> Option<&str> {
    match regex!(r"^\$\{[^}:]+(?::-(.*))?\}$").captures(value) {
        Some(template) => template.get(1).map(|default| default.as_str()),
        None => Some(value),
    }
}

/// From `memory_mb = 4096`, or the older `memory = "4G"`.
fn bytes(mebibytes: Option<u64>, written: Option<&str>) -> Result<Option<u64>, String> {
    let Some(size) = written else {
        return Ok(mebibytes.map(|count| count.saturating_mul(1 << 20)));
    };
    let parsed = regex!(r"(?i)^\s*(\d+)(?:\.(\d{1,3}))?\s*([kmgt])i?b?\s*$").captures(size);
    let bytes = parsed.and_then(|parts| {
        let fraction = parts.get(2).map_or("", |digits| digits.as_str());
        let thousandths: u64 = format!("{}{fraction:0<3}", &parts[1]).parse().ok()?;
        let power = "kmgt".find(&parts[3].to_lowercase())? + 1;
        Some(thousandths.checked_mul(1 << (10 * power))? / 1000)
    });
    let bytes = bytes.ok_or(format!("`{size}` is no size; write one such as 4G"))?;
    match mebibytes {
        Some(count) if count != bytes >> 20 => {
            Err(format!("one size is given as both `{size}` and {count} MiB; remove one"))
        }
        _ => Ok(Some(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_what_is_on_its_line() {
        assert_eq!(
            Config::parse("[agent]\r\ntimeout_sec = 9").unwrap().agent.timeout_sec,
            Some(9.0)
        );
        for (text, line, shown) in [
            ("[agent]\r\ntimeout_sec\u{a0}= 9", "line 2: ", r#""timeout_sec\u{a0}= 9""#),
            ("```toml\n[agent]\n```", "line 1: ", r#""```toml""#),
        ] {
            let error = Config::parse(text).err().expect(text);
            assert!(error.starts_with(line) && error.ends_with(shown), "{error}");
        }
    }
}
