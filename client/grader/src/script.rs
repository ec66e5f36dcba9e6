//! Runs Cordon's own scripts in a sandbox. Git runs only there, because a repository can make git
//! execute any program.

use std::path::Path;
use std::time::Duration;

use cordon_api::{Command, ErrorKind, Sandbox, SandboxOptions};
use cordon_task::{excerpt, read_text, with_unix_lines};

use crate::error::StepError;
use crate::sandbox::{build_files_fork_options, discard_sandbox};

/// A numeric user needs no entry in `/etc/passwd`.
pub const ROOT_USER: &str = "0";
/// Cordon's directory in a sandbox: `$private` in `scripts/common.sh`.
pub const PRIVATE_DIRECTORY: &str = "/var/lib/cordon";
pub const MAX_SCRIPT_MEBIBYTES: u64 = 16;

const TIMEOUT: Duration = Duration::from_secs(1800);
const MAX_OUTPUT_MEBIBYTES: usize = 128;

/// Bash source, with a name for error messages.
#[derive(Clone, Copy)]
pub struct Script {
    pub name: &'static str,
    pub source: &'static str,
}

/// Includes a file of `scripts/`.
macro_rules! script {
    ($name:literal) => {
        $crate::script::Script {
            name: $name,
            source: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/scripts/", $name)),
        }
    };
}
pub(crate) use script;

impl Script {
    /// Creates a script of one command, which is also its name.
    pub const fn from_command(command: &'static str) -> Self {
        Self { name: command, source: command }
    }

    /// Returns a command that runs only this script, without `common.sh`.
    pub fn to_command(self) -> Command {
        Command::new(["bash", "-c", self.source])
    }
}

/// Runs scripts as root in one directory of a sandbox.
#[derive(Clone, Copy)]
pub struct ScriptRunner<'a> {
    pub sandbox: &'a Sandbox,
    pub directory: &'a str,
}

impl<'a> ScriptRunner<'a> {
    pub fn at_root(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, directory: "/" }
    }

    /// Runs `script` after `common.sh`, and returns its standard output.
    pub async fn run_script(
        self,
        script: Script,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>, StepError> {
        let source = [script!("common.sh").source, script.source].concat();
        let argv = ["bash", "-c", &source, "cordon"].into_iter().chain(arguments.iter().copied());
        let command = Command::new(argv)
            .env("BASH_ENV", "")
            .cwd(self.directory)
            .user(ROOT_USER)
            .timeout(TIMEOUT)
            .max_output_bytes(MAX_OUTPUT_MEBIBYTES << 20);
        let output = self.sandbox.exec_with_input(&command, input).await?;
        let reason = if !output.outcome.is_success() {
            format!("{} ({} {})", excerpt(&output.stderr_text()), script.name, output.outcome)
        } else if output.omitted_bytes > 0 {
            format!("output of {} exceeds the {MAX_OUTPUT_MEBIBYTES} MiB limit", script.name)
        } else {
            return Ok(output.stdout);
        };
        Err(StepError::Sandbox(reason))
    }

    /// Runs `script` with no input, and returns its standard output as text.
    pub async fn read_text(self, script: Script, arguments: &[&str]) -> Result<String, StepError> {
        Ok(String::from_utf8_lossy_owned(self.run_script(script, arguments, &[]).await?))
    }

    /// Runs `script` with no input, and returns the NUL-terminated entries that it prints.
    pub async fn read_list(
        self,
        script: Script,
        arguments: &[&str],
    ) -> Result<Vec<String>, StepError> {
        let listing = self.read_text(script, arguments).await?;
        Ok(listing.split_terminator('\0').map(str::to_owned).collect())
    }

    /// Runs `script` in a temporary fork, which has none of the sandbox's processes.
    pub async fn run_in_fork(
        self,
        options: SandboxOptions,
        script: Script,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>, StepError> {
        let fork = self.sandbox.fork_one(&build_files_fork_options(options)).await?;
        let runner = ScriptRunner { sandbox: &fork, ..self };
        let output = runner.run_script(script, arguments, input).await;
        discard_sandbox(fork).await;
        output
    }

    /// Writes a file as root, and creates its parent directories.
    pub async fn write_file(self, path: &str, contents: &[u8]) -> Result<(), StepError> {
        let as_root = self.sandbox.as_user(ROOT_USER);
        Ok(limit_transfer(path, as_root.write_file(path, contents.to_vec())).await?)
    }

    /// Writes an executable file into an existing directory.
    pub async fn write_executable(self, path: &str, contents: &[u8]) -> Result<(), StepError> {
        self.run_script(script!("write-executable.sh"), &[path], contents).await.map(drop)
    }

    /// Merges the contents of the local directory `source` into `destination`.
    pub async fn upload_directory(self, source: &Path, destination: &str) -> Result<(), StepError> {
        let as_root = self.sandbox.as_user(ROOT_USER);
        Ok(limit_transfer(destination, as_root.copy_in(&source.join("."), destination)).await?)
    }

    /// Uploads a directory, and makes its script `entry_name` executable, with Unix line endings.
    pub async fn install_scripts(
        self,
        source: &Path,
        destination: &str,
        entry_name: &str,
    ) -> Result<(), StepError> {
        self.upload_directory(source, destination).await?;
        let entry = read_text(&source.join(entry_name), MAX_SCRIPT_MEBIBYTES, "save it as UTF-8");
        let entry = with_unix_lines(entry.map_err(|error| StepError::Sandbox(error.to_string()))?);
        self.write_executable(&format!("{destination}/{entry_name}"), entry.as_bytes()).await
    }

    /// Removes `paths`, and the bytecode that Python compiled from them.
    pub async fn remove_paths(self, paths: &[String]) -> Result<(), StepError> {
        self.run_removal("all", paths).await
    }

    /// Removes only the bytecode that Python compiled from `paths`.
    pub async fn remove_bytecode(self, paths: &[String]) -> Result<(), StepError> {
        self.run_removal("compiled", paths).await
    }

    async fn run_removal(self, scope: &str, paths: &[String]) -> Result<(), StepError> {
        if !paths.is_empty() {
            let arguments =
                Vec::from_iter([scope].into_iter().chain(paths.iter().map(String::as_str)));
            self.run_script(script!("remove-paths.sh"), &arguments, &[]).await?;
        }
        Ok(())
    }
}

/// Gives a file transfer the timeout of a script. An agent's process can stop the job that does it.
pub async fn limit_transfer(
    path: &str,
    transfer: impl Future<Output = cordon_api::Result<()>>,
) -> cordon_api::Result<()> {
    tokio::time::timeout(TIMEOUT, transfer).await.unwrap_or_else(|_| {
        let message = format!("the transfer of {path} timed out after {} s", TIMEOUT.as_secs());
        Err(cordon_api::Error::new(ErrorKind::Exhausted, message))
    })
}

/// Formats a boolean as the command that a script runs to test it.
pub fn format_boolean(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

/// Splits a listing in which a NUL ends each path.
pub fn split_paths(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|byte| *byte == 0).filter(|path| !path.is_empty())
}

/// Builds a listing in which a NUL ends each path.
pub fn join_paths(paths: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_ref(), b"\0"].concat()).collect()
}
