//! Copies a task's artifacts and a verifier's logs from a sandbox to the host.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use cordon_api::{ErrorKind, Sandbox};
use cordon_report::{Flag, FlagKind};
use cordon_task::kind::Artifact;
use glob::Pattern;
use walkdir::WalkDir;

use crate::Error;
use crate::script::{ROOT_USER, limit_transfer};

/// The directory in which any Harbor task may publish artifacts.
const CONVENTIONAL_ARTIFACTS: &str = "/logs/artifacts";
/// The size limit of one artifact, and of a verifier's logs.
const MAX_MEBIBYTES: u64 = 1024;

/// Copies `artifacts` and `/logs/artifacts` into `output_directory`, in Harbor's layout. Returns a
/// flag for each incomplete copy.
pub async fn save_artifacts(
    sandbox: &Sandbox,
    artifacts: &[Artifact],
    output_directory: &Path,
) -> Result<Vec<Flag>, Error> {
    remove_output(output_directory)?;
    let conventional =
        Artifact { source: CONVENTIONAL_ARTIFACTS.to_owned(), ..Artifact::default() };
    let mut flags = Vec::new();
    for artifact in [&conventional].into_iter().chain(artifacts) {
        let relative_path = Path::new(artifact.destination.as_ref().unwrap_or(&artifact.source));
        let names = relative_path.components().filter(|part| matches!(part, Component::Normal(_)));
        let destination = output_directory.join(PathBuf::from_iter(names));
        // Of two artifacts with one destination, Harbor keeps the first.
        if destination.symlink_metadata().is_err() {
            flags.extend(
                copy_output(sandbox, &artifact.source, &destination, &artifact.exclude).await?,
            );
        }
    }
    remove_empty_directories(output_directory);
    Ok(flags)
}

/// Copies `/logs/verifier` to `output_directory`, without the standard output, which is the test log.
pub async fn save_verifier_logs(
    sandbox: &Sandbox,
    output_directory: &Path,
) -> Result<Option<Flag>, Error> {
    remove_output(output_directory)?;
    let excluded = ["test-stdout.txt".to_owned()];
    let flag = copy_output(sandbox, "/logs/verifier", output_directory, &excluded).await?;
    remove_empty_directories(output_directory);
    Ok(flag)
}

/// A missing source is no error: the agent may not have produced it.
async fn copy_output(
    sandbox: &Sandbox,
    source: &str,
    destination: &Path,
    excluded_patterns: &[String],
) -> Result<Option<Flag>, Error> {
    let as_root = sandbox.as_user(ROOT_USER);
    let copied =
        limit_transfer(source, as_root.copy_out_at_most(source, destination, MAX_MEBIBYTES << 20))
            .await;
    remove_excluded_entries(destination, excluded_patterns)
        .map_err(|error| build_error(destination, &error))?;
    match copied {
        Ok(()) => Ok(None),
        Err(error) if matches!(error.kind, ErrorKind::FileNotFound | ErrorKind::SandboxGone) => {
            Ok(None)
        }
        Err(error) if error.kind == ErrorKind::Unreachable => Err(error.into()),
        Err(error) => {
            let detail = format!("{source} (the limit is {MAX_MEBIBYTES} MiB): {}", error.message);
            Ok(Some(Flag::new(FlagKind::OutputTruncated, detail)))
        }
    }
}

/// Leaves only directories and regular files that their owner can read. A link would lead a reader
/// of the run, or the next copy, to the host's own files.
fn remove_excluded_entries(destination: &Path, excluded_patterns: &[String]) -> io::Result<()> {
    let patterns = Vec::from_iter(
        excluded_patterns.iter().flat_map(|text| Pattern::new(text.trim_start_matches("./"))),
    );
    let mut pending = vec![destination.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        let relative_path = path.strip_prefix(destination).unwrap_or(&path);
        let is_excluded = matches_suffix(&patterns, relative_path);
        if metadata.is_dir() {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
            if is_excluded {
                fs::remove_dir_all(&path)?;
            } else {
                pending.extend(path.read_dir()?.flatten().map(|entry| entry.path()));
            }
        } else if is_excluded || !metadata.is_file() || metadata.len() > MAX_MEBIBYTES << 20 {
            fs::remove_file(&path)?;
        } else {
            fs::set_permissions(
                &path,
                fs::Permissions::from_mode(metadata.permissions().mode() & 0o755 | 0o600),
            )?;
        }
    }
    Ok(())
}

/// As with `tar --exclude`, a pattern may match from any component of the path.
fn matches_suffix(patterns: &[Pattern], path: &Path) -> bool {
    (0..path.components().count()).any(|skipped_count| {
        let suffix = PathBuf::from_iter(path.components().skip(skipped_count));
        patterns.iter().any(|pattern| pattern.matches_path(&suffix))
    })
}

fn remove_empty_directories(directory: &Path) {
    for entry in WalkDir::new(directory).contents_first(true).into_iter().flatten() {
        // This fails for files, and for directories with entries.
        let _ = fs::remove_dir(entry.path());
    }
}

/// Removes the output of an earlier try.
fn remove_output(directory: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(build_error(directory, &error))
        }
        _ => Ok(()),
    }
}

fn build_error(path: &Path, error: &io::Error) -> Error {
    cordon_api::Error::new(ErrorKind::Runtime, format!("cannot write {}: {error}", path.display()))
        .into()
}
