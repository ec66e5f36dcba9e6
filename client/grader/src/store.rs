//! The store: Cordon's own git repository for a task's files. A patch is applied to a second index,
//! the stage, so that git lists what it changes and changes can be replaced before any file is written.

use std::borrow::Cow;

use crate::error::StepError;
use crate::script::{Script, ScriptRunner, script};

/// A path whose entry differs between two trees.
#[derive(Clone, Debug)]
pub struct Change {
    path: Vec<u8>,
    pub before: TreeEntry,
    pub after: TreeEntry,
}

/// The mode and the object id of a path in a git tree.
#[derive(Clone, Debug)]
pub struct TreeEntry {
    mode: String,
    object_id: String,
}

impl TreeEntry {
    pub fn is_absent(&self) -> bool {
        self.mode == "000000"
    }

    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }
}

impl Change {
    /// Parses git's raw diff format: `:MODE MODE OBJECT OBJECT STATUS` and a path, each ended by a NUL.
    pub fn parse_raw_diff(raw_diff: &[u8]) -> Vec<Self> {
        let fields: Vec<_> = raw_diff.split(|byte| *byte == 0).collect();
        let changes = fields.as_chunks().0.iter().filter_map(|[header, path]| {
            let words: Vec<_> = str::from_utf8(header).ok()?.get(1..)?.split(' ').collect();
            let parse_entry = |side_index: usize| {
                let mode = words.get(side_index)?.to_string();
                let object_id = words.get(side_index + 2)?.to_string();
                Some(TreeEntry { mode, object_id })
            };
            Some(Self { path: path.to_vec(), before: parse_entry(0)?, after: parse_entry(1)? })
        });
        changes.collect()
    }

    pub fn path(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.path)
    }

    /// Returns a change of the same path, to `entry`.
    pub fn with_result(&self, entry: TreeEntry) -> Self {
        Self { after: entry, ..self.clone() }
    }
}

/// Applies `patch` exactly to the stage, and returns its changes.
pub async fn stage_patch(
    repository: ScriptRunner<'_>,
    patch: &[u8],
) -> Result<Vec<Change>, StepError> {
    let raw_diff = repository.run_script(script!("stage-patch.sh"), &[], patch).await?;
    Ok(Change::parse_raw_diff(&raw_diff))
}

/// Writes the stage to the files, with `overrides` in place of the staged entries of their paths.
pub async fn check_out_stage(
    repository: ScriptRunner<'_>,
    overrides: &[Change],
) -> Result<(), StepError> {
    let index_info = overrides.iter().flat_map(|Change { path, after, .. }| {
        [format!("{} {}\t", after.mode, after.object_id).as_bytes(), path, b"\0"].concat()
    });
    let index_info = Vec::from_iter(index_info);
    repository.run_script(script!("check-out-stage.sh"), &[], &index_info).await.map(drop)
}

/// Returns the contents of a file's entry, and no bytes for any other entry.
pub async fn read_blob(
    repository: ScriptRunner<'_>,
    entry: &TreeEntry,
) -> Result<Vec<u8>, StepError> {
    if !entry.is_file() {
        return Ok(Vec::new());
    }
    let script = Script::from_command(r#"git_in_store cat-file blob "$1""#);
    repository.run_script(script, &[&entry.object_id], &[]).await
}

/// Adds `contents` to the store, and returns the entry of a file that has them.
pub async fn write_blob(
    repository: ScriptRunner<'_>,
    contents: &[u8],
) -> Result<TreeEntry, StepError> {
    let script = Script::from_command("git_in_store hash-object -w --stdin");
    let output = repository.run_script(script, &[], contents).await?;
    let object_id = String::from_utf8_lossy(&output).trim().to_owned();
    Ok(TreeEntry { mode: "100644".to_owned(), object_id })
}
