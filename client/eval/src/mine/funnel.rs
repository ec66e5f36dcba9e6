//! How far each session came, and why no further.

use std::fmt;
use std::path::PathBuf;

use cordon_report::{Usage, printable};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Filter,
    Screen,
    Build,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// With the name that its task has, or will have.
    Passed(String),
    Dropped(String),
    /// Through no fault of the session's. It is tried again the next time.
    Failed(String),
}

#[derive(Serialize)]
pub struct Fate {
    pub file: PathBuf,
    /// The URL or the path of the session's repository, if the session passed the filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The last that it entered.
    pub phase: Phase,
    #[serde(flatten)]
    pub standing: Standing,
}

#[derive(Serialize)]
pub struct Funnel {
    pub sessions: Vec<Fate>,
    /// Since this start.
    pub spent: Usage,
}

impl Funnel {
    pub fn is_complete(&self) -> bool {
        !self.sessions.iter().any(|fate| matches!(fate.standing, Standing::Failed(_)))
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, phase) = (self.file.display(), self.phase);
        f.write_str(&printable(&match &self.standing {
            Standing::Passed(name) => {
                let repository = self.repository.as_deref().unwrap_or_default();
                format!("{file}: passed {phase}, as {name} from {repository}")
            }
            Standing::Dropped(reason) => format!("{file}: dropped at {phase}: {reason}"),
            Standing::Failed(cause) => format!("{file}: error at {phase}: {cause}"),
        }))
    }
}

impl fmt::Display for Funnel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sessions.iter().try_for_each(|fate| writeln!(f, "{fate}"))?;
        for phase in [Phase::Filter, Phase::Screen, Phase::Build] {
            let entered = || self.sessions.iter().filter(|fate| fate.phase >= phase);
            let passed = entered()
                .filter(|fate| fate.phase > phase || matches!(fate.standing, Standing::Passed(_)));
            if entered().next().is_some() {
                write!(f, "\nPassed {phase}: {} of {}.", passed.count(), entered().count())?;
            }
        }
        if self.spent.replies > 0 { write!(f, "\nModel: {}.", self.spent) } else { Ok(()) }
    }
}
