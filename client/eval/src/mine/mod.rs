//! Turns recorded sessions into tasks: filter by rules, screen with a model, and build with an agent.

mod builder;
mod folder;
mod funnel;
mod outline;
mod source;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cordon_api::policy::PolicyChoice;
use cordon_api::{Client, SandboxOptions};
use cordon_report::{Trajectory, read_json, write_json};
use cordon_task::sessions::{self, Recording, get_base_name};
use futures::{StreamExt, stream};
use minijinja::context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

pub use self::funnel::{Fate, Funnel, Phase, Standing};
pub use self::source::Source;
use crate::images::Supply;
use crate::inquiry::Inquiry;
use crate::solver::digest;
use crate::{Error, Fault, Meter, Model, Tool, prompt};

/// Inside the tasks' folder: what has been decided, and tasks that are not validated yet.
const WORK: &str = ".mining";

pub struct Miner {
    /// With none, sessions are only filtered.
    pub model: Option<Model>,
    /// The last phase to carry out.
    pub until: Phase,
    pub min_messages: usize,
    /// The repository of every session, whatever its log says.
    pub repository: Option<Source>,
    /// Local repositories. One is used for the sessions whose repository or directory has its name.
    pub clones: Vec<PathBuf>,
    /// What tasks are built on. It needs git and bash.
    pub image: String,
    /// The builder's network.
    pub policy: PolicyChoice,
    pub jobs: usize,
}

/// What one `mine` has to work with.
struct Works<'a> {
    miner: &'a Miner,
    client: &'a Client,
    supply: Supply,
    meter: Meter,
    out: &'a Path,
}

/// A session that has passed the filters.
struct Candidate {
    name: String,
    recording: Recording,
    source: Source,
}

/// Records whether the session can become a task.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Screening {
    reason: String,
    viable: bool,
}

/// What has been paid for, and so is not done again.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    screening: Option<Screening>,
    unbuildable: Option<String>,
}

impl Miner {
    /// `watch` is called as each session's fate is known.
    pub async fn mine(
        &self,
        client: &Client,
        sessions: &Path,
        out: &Path,
        mut watch: impl FnMut(&Fate),
    ) -> Result<Funnel, Error> {
        self.check()?;
        let clones = self.clones.iter().map(|path| Source::open_clone(path, "--clone"));
        let clones = clones.collect::<Result<Vec<_>, _>>()?;
        let files = sessions::find(sessions)?;
        let (supply, meter) = (Supply::new(client)?, Meter::default());
        let works = &Works { miner: self, client, supply, meter, out };
        let mut seen = HashSet::new();
        let readings = stream::iter(files).map(async |file| {
            let (path, min_messages) = (file.clone(), self.min_messages);
            let reading = spawn_blocking(move || read_if_substantial(&path, min_messages)).await;
            (file, reading.unwrap_or_else(|error| Err(error.to_string())))
        });
        // In order, so that the same one of two copies is always kept.
        let fates = readings.buffered(self.jobs).map(|(file, reading)| {
            let filtered =
                reading.and_then(|recording| self.candidate(recording, &clones, &mut seen));
            let repository = filtered.as_ref().ok().map(|candidate| candidate.source.to_string());
            async move {
                let (phase, standing) = match filtered {
                    Ok(candidate) => works.carry_on(&candidate).await,
                    Err(reason) => (Phase::Filter, Standing::Dropped(reason)),
                };
                Fate { file, repository, phase, standing }
            }
        });
        // Most sessions are dropped at once. In order, they would hold every place behind one build.
        let fates = fates.buffer_unordered(self.jobs).inspect(|fate| watch(fate));
        let mut fates: Vec<_> = fates.collect().await;
        fates.sort_by(|a, b| a.file.cmp(&b.file));
        let funnel = Funnel { sessions: fates, spent: works.meter.spent() };
        write_json(&out.join(WORK).join("funnel.json"), &funnel)?;
        Ok(funnel)
    }

    fn check(&self) -> Result<(), Error> {
        match &self.model {
            _ if self.until == Phase::Filter => Ok(()),
            Some(model) => model.check_key(),
            None => Err(Error::input("screening needs a model; give --model, or --until filter")),
        }
    }

    fn candidate(
        &self,
        mut recording: Recording,
        clones: &[Source],
        seen: &mut HashSet<String>,
    ) -> Result<Candidate, String> {
        let source = self.repository.clone().or_else(|| Source::choose(&recording, clones));
        let source = source.ok_or("no sign of its repository; give --repository or --clone")?;
        // The task records this URL, so one that the log got wrong must not remain.
        match &self.repository {
            Some(Source::Remote(url)) => recording.repository_url.clone_from(url),
            Some(clone) if clone.name() != get_base_name(&recording.repository_url) => {
                recording.repository_url.clear();
            }
            _ => {}
        }
        if !seen.insert(recording.id.clone()) {
            return Err("a copy of an earlier session".to_owned());
        }
        let project =
            source.name().replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_lowercase();
        let hash = digest(&recording.id).map(|digest| hex::encode(&digest.0[..5]));
        let name = format!("{:.60}-{}", project, hash.unwrap_or_default());
        Ok(Candidate { name, recording, source })
    }
}

/// The error is why the session is dropped.
fn read_if_substantial(file: &Path, min_messages: usize) -> Result<Recording, String> {
    let recording = Recording::read(file).map_err(|error| error.to_string())?;
    if recording.user_messages().count() < min_messages {
        return Err(format!("fewer than {min_messages} messages from the user"));
    }
    if recording.edits().next().is_none() {
        return Err("no change to code".to_owned());
    }
    Ok(recording)
}

impl Works<'_> {
    async fn carry_on(&self, candidate: &Candidate) -> (Phase, Standing) {
        let mut phase = Phase::Filter;
        let standing = self.screen_and_build(candidate, &mut phase).await;
        (phase, standing.unwrap_or_else(|fault| Standing::Failed(fault.message)))
    }

    async fn screen_and_build(
        &self,
        candidate: &Candidate,
        phase: &mut Phase,
    ) -> Result<Standing, Fault> {
        let passed = Standing::Passed(candidate.name.clone());
        let Some(model) = self.miner.model.as_ref().filter(|_| self.miner.until > Phase::Filter)
        else {
            return Ok(passed);
        };
        let path = self.out.join(WORK).join(format!("{}.json", candidate.name));
        let mut progress: Progress = read_json(&path)?.unwrap_or_default();

        *phase = Phase::Screen;
        if progress.screening.is_none() {
            let mut talk =
                Trajectory::opening(prompt::SCREEN.render(context!()), outline::of(candidate));
            let tool = Tool::taking::<Screening>("screen");
            progress.screening =
                Some(Inquiry::of(model, &self.meter).ask(&mut talk, tool, Ok).await?);
            write_json(&path, &progress)?;
        }
        if let Some(Screening { viable: false, reason }) = progress.screening {
            return Ok(Standing::Dropped(reason));
        }
        if self.miner.until == Phase::Screen {
            return Ok(passed);
        }

        *phase = Phase::Build;
        if progress.unbuildable.is_none() && !self.out.join(&candidate.name).exists() {
            progress.unbuildable = Box::pin(self.build(model, candidate)).await?.err();
            write_json(&path, &progress)?;
        }
        Ok(progress.unbuildable.map_or(passed, Standing::Dropped))
    }

    fn sandbox_options(&self) -> SandboxOptions {
        SandboxOptions { policy: Some(self.miner.policy.clone()), ..SandboxOptions::default() }
    }
}
