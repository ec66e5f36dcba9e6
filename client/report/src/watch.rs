//! Follows a run that is still being written.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use crate::files::{Result, failed, if_present};
use crate::folder::MANIFEST;
use crate::{Report, RunFolder, TrialRow};

/// Reads each result once, and again only if its file has changed.
pub struct Watch {
    folder: Arc<RunFolder>,
    plan: Option<Stamp>,
    /// One for each planned trial.
    trials: Vec<(Option<Stamp>, Option<TrialRow>)>,
}

/// Tells one version of a file from the next.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    bytes: u64,
    changed_at: (i64, i64),
}

impl Stamp {
    /// It is taken before the file is read, so that a change between the two shows the next time.
    fn of(path: &Path) -> Result<Option<Self>> {
        let file = if_present(fs::metadata(path)).map_err(failed("read", path))?;
        Ok(file.map(|file| Self {
            inode: file.ino(),
            bytes: file.len(),
            changed_at: (file.ctime(), file.ctime_nsec()),
        }))
    }
}

impl Watch {
    /// It has no trials until [`Self::refresh`].
    pub fn open(path: &Path) -> Result<Self> {
        let plan = Stamp::of(&path.join(MANIFEST))?;
        let folder = Arc::new(RunFolder::open(path)?);
        Ok(Self { trials: vec![(None, None); folder.manifest().planned_trials()], folder, plan })
    }

    pub fn folder(&self) -> Arc<RunFolder> {
        Arc::clone(&self.folder)
    }

    /// Returns whether anything has changed.
    pub fn refresh(&mut self) -> Result<bool> {
        let mut has_changed = Stamp::of(&self.folder.path().join(MANIFEST))? != self.plan;
        if has_changed {
            *self = Self::open(self.folder.path())?;
        }
        for (trial, known) in self.folder.trials().zip(&mut self.trials) {
            let stamp = Stamp::of(&trial.result_path())?;
            if stamp != known.0 {
                (*known, has_changed) = ((stamp, TrialRow::read(&trial)?), true);
            }
        }
        Ok(has_changed)
    }

    pub fn report(&self) -> Result<Report> {
        Report::of(&self.folder, self.trials.iter().filter_map(|(_, row)| row.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Manifest, Status, TrialResult};

    #[test]
    fn results_that_come_change_and_go_are_noticed_and_so_is_a_new_plan() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("run");
        let trial = RunFolder::start(&path, Manifest::of_tasks(&["a", "b"])).unwrap().trial("b", 1);
        let end = |status| {
            let result = TrialResult { task: "b".into(), status, ..TrialResult::default() };
            trial.write_result(&result).unwrap();
        };
        let mut watch = Watch::open(&path).unwrap();
        let mut look = || {
            let (has_changed, summary) =
                (watch.refresh().unwrap(), watch.report().unwrap().summary);
            (has_changed, summary.scored, summary.unfinished)
        };
        assert_eq!(look(), (false, 0, 2));
        end(Status::Provider);
        assert_eq!(look(), (true, 0, 1));
        end(Status::Scored);
        assert_eq!([look(), look()], [(true, 1, 1), (false, 1, 1)]);
        fs::remove_dir_all(trial.path()).unwrap();
        assert_eq!(look(), (true, 0, 2));
        fs::remove_dir_all(&path).unwrap();
        RunFolder::start(&path, Manifest::of_tasks(&["c"])).unwrap();
        assert_eq!(look(), (true, 0, 1));
    }
}
