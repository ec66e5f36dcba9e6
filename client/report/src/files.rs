//! Files that appear whole or not at all, and say which format they have.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Goes up when an older reader would misread the files.
const FORMAT: u32 = 1;
/// Begins the name of a file that is being written, or whose writer was killed.
pub const TEMPORARY: &str = ".tmp";

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("{0} is neither empty nor a run; choose another --out")]
    Occupied(PathBuf),
    #[error("another cordon is writing {0}; wait for it, or choose another --out")]
    InUse(PathBuf),
    #[error("{path} holds a different run: {change}; undo that, or choose another --out")]
    OtherPlan { path: PathBuf, change: String },
    #[error("{0} has no run.json; name a folder that `cordon eval --out` wrote")]
    NotARun(PathBuf),
    #[error("{path} has format {format}, not {FORMAT}; use the version of Cordon that wrote it")]
    OtherFormat { path: PathBuf, format: u32 },
    #[error("{path} is damaged: {cause}; restore it or remove it")]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("cannot {verb} {path}: {cause}")]
    Io { verb: &'static str, path: PathBuf, cause: io::Error },
}

pub type Result<T> = std::result::Result<T, FolderError>;

/// Writes an object, with the format's number added to it.
pub fn write_json(path: &Path, contents: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: u32,
        #[serde(flatten)]
        contents: T,
    }
    let json = serde_json::to_string_pretty(&Versioned { format: FORMAT, contents });
    let json = json.map_err(|error| failed("write", path)(error.into()))?;
    write(path, (json + "\n").as_bytes())
}

/// Makes the directories above the file too.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    write_parts(path, [Ok(contents)])
}

/// For a file that is too large to hold in memory. A part that fails leaves no file.
pub fn write_parts(
    path: &Path,
    parts: impl IntoIterator<Item = Result<impl AsRef<[u8]>>>,
) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY).permissions(Permissions::from_mode(0o666));
    let file = fs::create_dir_all(directory).and_then(|()| builder.tempfile_in(directory));
    let mut file = file.map_err(failed("write", path))?;
    for part in parts {
        file.write_all(part?.as_ref()).map_err(failed("write", path))?;
    }
    file.persist(path).map(drop).map_err(|error| failed("write", path)(error.into()))
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).map_err(failed("read", path))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let Some(json) = read(path)? else { return Ok(None) };
    let damaged = |cause| FolderError::Damaged { path: path.to_owned(), cause };
    let format = match begins_with_own_format(&json) {
        true => FORMAT,
        false => serde_json::from_slice::<Header>(&json).map_err(damaged)?.format,
    };
    if format != FORMAT {
        return Err(FolderError::OtherFormat { path: path.to_owned(), format });
    }
    serde_json::from_slice(&json).map_err(damaged)
}

/// What [`write_json`] wrote does, and so is parsed only once.
fn begins_with_own_format(json: &[u8]) -> bool {
    let opening = format!(r#"{{"format":{FORMAT},"#);
    let marks = json.iter().filter(|byte| !byte.is_ascii_whitespace());
    marks.take(opening.len()).eq(opening.as_bytes())
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> FolderError {
    move |cause| FolderError::Io { verb, path: path.to_owned(), cause }
}
