//! Caches the results of reference checks on disk, by the digests of task, image and conditions.

use std::path::PathBuf;

use cordon_api::SandboxOptions;
use cordon_report::{read_json, write_json};
use ring::digest::{SHA256, digest};

use super::ReferenceCheck;
use crate::prepare::PreparedTask;

/// Increment this when a change to the grader can alter the result of a check.
const GRADER_REVISION: u32 = 1;

/// Returns the cached check of the task, unless it is unreadable or its recordings have been evicted.
pub fn load_check(prepared: &PreparedTask) -> Option<ReferenceCheck> {
    let check: ReferenceCheck = read_json(&build_cache_path(prepared)?).ok()??;
    let proxy = prepared.config.reference_check.proxy.as_ref();
    let mut recordings = check.adjustments.recordings.iter();
    let is_complete =
        recordings.all(|recording| proxy.is_some_and(|proxy| proxy.has_recording(recording)));
    is_complete.then_some(check)
}

/// Caches `check`. If the cache is not writable, the next run repeats the check.
pub fn store_check(prepared: &PreparedTask, check: &ReferenceCheck) {
    if let Some(path) = build_cache_path(prepared) {
        let _ = write_json(&path, check);
    }
}

fn build_cache_path(prepared: &PreparedTask) -> Option<PathBuf> {
    let PreparedTask { task, config, tests, .. } = prepared;
    let check = &config.reference_check;
    let directory = check.cache_directory.as_ref()?;
    // The check of a row runs no code under the options of the agent.
    let agent_options: Option<&SandboxOptions> =
        task.answers.folder.as_ref().map(|_| &config.agent);
    let key = serde_json::json!({
        "version": [env!("CARGO_PKG_VERSION"), GRADER_REVISION],
        "task": check.task_digest,
        "kind": task.kind(),
        "image": tests.image_id,
        "seal": config.seal,
        "keep_history": config.keep_history,
        "agent": agent_options,
        "tests": config.tests,
        "test_timeout": config.test_timeout,
        "adjusts_agent_policy": agent_options.map(|_| check.adjusts_agent_policy),
        "adjusts_test_policy": check.adjusts_test_policy,
        "max_memory_bytes": check.max_memory_bytes,
    });
    let key_digest = digest(&SHA256, key.to_string().as_bytes());
    Some(directory.join(format!("{}.json", hex::encode(key_digest))))
}
