//! A run on disk: `run.json`, and a directory `trials/TASK/ATTEMPT` for each trial.

use std::fmt::Write as _;
use std::fs::{self, File, TryLockError};
use std::io::Write as _;
use std::path::{Path, PathBuf};

use cordon_api::SnapshotId;

use crate::files::{FolderError, Result, TEMPORARY, failed, read_json, write_json};
use crate::{Clues, Manifest, TrialFolder, Usage};

pub const MANIFEST: &str = "run.json";
pub(crate) const SNAPSHOTS: &str = "snapshots.txt";
const SPENT: &str = "spent.json";
const CLUES: &str = "clues.json";

pub struct RunFolder {
    /// Absolute, so that a report's paths can be used from anywhere.
    root: PathBuf,
    manifest: Manifest,
    /// Held by the one process that writes the run. The kernel lets go of it however that ends.
    _lock: Option<File>,
}

impl RunFolder {
    /// Starts a run in a directory that is new or empty, or takes up the same run where it stopped.
    pub fn start(path: &Path, manifest: Manifest) -> Result<Self> {
        let root = std::path::absolute(path).map_err(failed("create", path))?;
        fs::create_dir_all(&root).map_err(failed("create", path))?;
        let lock = File::open(&root).map_err(failed("open", path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => FolderError::InUse(path.to_owned()),
            TryLockError::Error(error) => failed("lock", path)(error),
        })?;
        let manifest = match Self::find(path, &manifest)? {
            Some(begun) => begun.manifest,
            None => write_json(&root.join(MANIFEST), &manifest).map(|()| manifest)?,
        };
        Ok(Self { root, manifest, _lock: Some(lock) })
    }

    /// The run that [`Self::start`] would take up. This changes nothing.
    pub fn find(path: &Path, manifest: &Manifest) -> Result<Option<Self>> {
        match Self::open(path) {
            Ok(begun) => match begun.manifest.change_in(manifest) {
                Some(change) => Err(FolderError::OtherPlan { path: path.to_owned(), change }),
                None => Ok(Some(begun)),
            },
            Err(FolderError::NotARun(path)) => {
                let mut names = path.read_dir().into_iter().flatten().flatten();
                let is_empty =
                    names.all(|entry| entry.file_name().to_string_lossy().starts_with(TEMPORARY));
                if is_empty { Ok(None) } else { Err(FolderError::Occupied(path)) }
            }
            Err(error) => Err(error),
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let root = std::path::absolute(path).map_err(failed("open", path))?;
        let manifest = read_json(&root.join(MANIFEST))?;
        let manifest = manifest.ok_or_else(|| FolderError::NotARun(path.to_owned()))?;
        Ok(Self { root, manifest, _lock: None })
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn trial(&self, task: &str, attempt: u32) -> TrialFolder {
        TrialFolder::new(self.task_dir(task).join(attempt.to_string()))
    }

    /// All that are planned, in the order of the plan.
    pub fn trials(&self) -> impl Iterator<Item = TrialFolder> {
        let tasks = self.manifest.tasks.iter();
        tasks.flat_map(|task| (1..=task.attempts).map(|attempt| self.trial(&task.id, attempt)))
    }

    pub fn write_clues(&self, task: &str, clues: &Clues) -> Result<()> {
        write_json(&self.task_dir(task).join(CLUES), clues)
    }

    pub fn clues(&self, task: &str) -> Result<Clues> {
        Ok(read_json(&self.task_dir(task).join(CLUES))?.unwrap_or_default())
    }

    /// Adds to `snapshots.txt`, which lists all that the run has kept, so that they can be removed.
    pub fn note_snapshot(&self, id: SnapshotId) -> Result<()> {
        let path = self.root.join(SNAPSHOTS);
        let list = File::options().append(true).create(true).open(&path);
        list.and_then(|mut list| list.write_all(format!("{id}\n").as_bytes()))
            .map_err(failed("write", &path))
    }

    pub fn write_spent(&self, spent: Usage) -> Result<()> {
        write_json(&self.root.join(SPENT), &spent)
    }

    /// All that the run has paid for, in trials that failed or were interrupted too.
    pub fn spent(&self) -> Result<Usage> {
        Ok(read_json(&self.root.join(SPENT))?.unwrap_or_default())
    }

    pub fn task_dir(&self, task: &str) -> PathBuf {
        self.root.join("trials").join(directory_name(task))
    }
}

/// Percent-encodes a task's id, so that it is one visible path component that no other id shares.
pub fn directory_name(task: &str) -> String {
    let mut name = String::new();
    for byte in task.bytes() {
        if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) || byte == b'.' && !name.is_empty()
        {
            name.push(byte.into());
        } else {
            let _ = write!(name, "%{byte:02X}");
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::path::Component;

    use super::*;

    #[test]
    fn every_id_gets_one_path_component_of_its_own() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = ['.', '/', '%', '2', 'E', 'F', '\0', ' ', 'é'];
        let mut owners = HashMap::new();
        for _ in 0..20_000 {
            let id: String =
                (0..random.usize(1..5)).filter_map(|_| random.choice(alphabet)).collect();
            let name = directory_name(&id);
            let components: Vec<_> = Path::new(&name).components().collect();
            assert_eq!(components, [Component::Normal(name.as_ref())]);
            assert_eq!(*owners.entry(name).or_insert_with(|| id.clone()), id);
        }
        assert_eq!(directory_name("owner__name-1.2"), "owner__name-1.2");
    }

    #[test]
    fn a_run_is_taken_up_by_one_process_with_the_same_plan() {
        let scratch = tempfile::tempdir().unwrap();
        let plan = |started_at, attempts| Manifest { started_at, attempts, ..Manifest::default() };
        let start = |manifest| RunFolder::start(scratch.path(), manifest);
        let first = start(plan(1, 3)).unwrap();
        assert!(matches!(start(plan(2, 3)), Err(FolderError::InUse(_))));
        drop(first);
        assert_eq!(start(plan(2, 3)).unwrap().manifest().started_at, 1);
        let refusal = start(plan(2, 4)).err().unwrap().to_string();
        assert!(refusal.contains("attempts was 3, and is now 4"), "{refusal}");
    }

    #[test]
    fn a_folder_with_other_files_or_another_format_is_refused() {
        let scratch = tempfile::tempdir().unwrap();
        let start = || RunFolder::start(scratch.path(), Manifest::default()).err().unwrap();
        fs::write(scratch.path().join("notes"), "").unwrap();
        assert!(matches!(start(), FolderError::Occupied(_)));
        for other in [r#"{"format": 12, "tasks": 7}"#, r#"{"tasks": 7, "format": 12}"#] {
            fs::write(scratch.path().join(MANIFEST), other).unwrap();
            assert!(matches!(start(), FolderError::OtherFormat { format: 12, .. }));
        }
    }
}
