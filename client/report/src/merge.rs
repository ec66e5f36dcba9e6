//! Joins the shards of a run. Doing it again changes nothing, so it can be done as they come.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files::{Result, TEMPORARY, failed, if_present, read, read_json, write, write_json};
use crate::folder::SNAPSHOTS;
use crate::{Manifest, PlannedTask, RunFolder, Status, Usage, in_parallel};

const MERGED: &str = "merged.json";

/// By the id of each shard, how much of its spending is counted here.
#[derive(Default, Serialize, Deserialize)]
struct Merged {
    shards: BTreeMap<String, Usage>,
}

impl RunFolder {
    /// Adds `shard`'s trials to the run at `out`, which is made if need be. A score is never replaced.
    pub fn merge(shard: &Self, out: &Path) -> Result<Self> {
        let id = format!("merged-{}", shard.manifest().id);
        let run = Self::start(out, Manifest { id, ..shard.manifest().clone() })?;
        if run.manifest().id == shard.manifest().id {
            return Ok(run);
        }
        in_parallel(&shard.manifest().tasks, |task| run.take_from(shard, task))
            .collect::<Result<()>>()?;
        run.take_snapshots_from(shard)?;
        let (path, spent) = (run.path().join(MERGED), shard.spent()?);
        let mut merged: Merged = read_json(&path)?.unwrap_or_default();
        let counted = merged.shards.insert(shard.manifest().id.clone(), spent).unwrap_or_default();
        run.write_spent(run.spent()? + spent.since(counted))?;
        write_json(&path, &merged).map(|()| run)
    }

    fn take_snapshots_from(&self, shard: &Self) -> Result<()> {
        let path = self.path().join(SNAPSHOTS);
        let Some(mut list) = read(&shard.path().join(SNAPSHOTS))? else { return Ok(()) };
        list.extend(read(&path)?.unwrap_or_default());
        let ids: BTreeSet<_> = list.split_inclusive(|byte| *byte == b'\n').collect();
        write(&path, &Vec::from_iter(ids).concat())
    }

    fn take_from(&self, shard: &Self, task: &PlannedTask) -> Result<()> {
        if !shard.task_dir(&task.id).exists() {
            return Ok(());
        }
        copy(&shard.task_dir(&task.id), &self.task_dir(&task.id), 0)?;
        for attempt in 1..=task.attempts {
            let (theirs, ours) = (shard.trial(&task.id, attempt), self.trial(&task.id, attempt));
            let is_scored = ours.result()?.is_some_and(|result| result.status == Status::Scored);
            if !is_scored && theirs.result()?.is_some() {
                replace(theirs.path(), ours.path())?;
            }
        }
        Ok(())
    }
}

/// The copy appears whole or not at all.
fn replace(source: &Path, target: &Path) -> Result<()> {
    let partial = target.with_file_name(TEMPORARY);
    let remove = |path: &Path| if_present(fs::remove_dir_all(path)).map_err(failed("remove", path));
    remove(&partial)?;
    copy(source, &partial, usize::MAX)?;
    remove(target)?;
    fs::rename(&partial, target).map_err(failed("write", target))
}

/// Copies the files that `target` lacks, from at most `depth` directories down.
fn copy(source: &Path, target: &Path, depth: usize) -> Result<()> {
    fs::create_dir_all(target).map_err(failed("create", target))?;
    for entry in fs::read_dir(source).map_err(failed("read", source))? {
        let entry = entry.map_err(failed("read", source))?;
        let (from, to) = (entry.path(), target.join(entry.file_name()));
        match entry.file_type().map_err(failed("read", &from))? {
            kind if kind.is_dir() && depth > 0 => copy(&from, &to, depth - 1)?,
            kind if kind.is_file() => share(&from, &to).map_err(failed("copy", &from))?,
            _ => {}
        }
    }
    Ok(())
}

/// A run's files are replaced and never edited, so two runs on one file system can have the same one.
fn share(source: &Path, target: &Path) -> io::Result<()> {
    match fs::hard_link(source, target) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            fs::copy(source, target).map(drop)
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Report, TrialResult};

    #[test]
    fn a_merged_trial_changes_only_by_a_merge_and_only_until_it_is_scored() {
        let scratch = tempfile::tempdir().unwrap();
        let (path, out) = (scratch.path().join("shard"), scratch.path().join("run"));
        let shard = RunFolder::start(&path, Manifest::of_tasks(&["a"])).unwrap();
        let merged =
            || Report::read(&RunFolder::open(&out).unwrap()).unwrap().trials[0].result.status;
        let end = |status| {
            let result = TrialResult { task: "a".into(), status, ..TrialResult::default() };
            shard.trial("a", 1).write_result(&result).unwrap();
        };
        let merge = || RunFolder::merge(&shard, &out).map(|_| merged()).unwrap();
        let kept = cordon_api::SnapshotId([1; 6]);
        shard.note_snapshot(kept).unwrap();
        end(Status::Provider);
        assert_eq!(merge(), Status::Provider);
        end(Status::Scored);
        assert_eq!([merged(), merge()], [Status::Provider, Status::Scored]);
        end(Status::Task);
        assert_eq!(merge(), Status::Scored);
        fs::remove_dir_all(&path).unwrap();
        assert_eq!(merged(), Status::Scored);
        assert_eq!(fs::read_to_string(out.join(SNAPSHOTS)).unwrap(), format!("{kept}\n"));
    }
}
