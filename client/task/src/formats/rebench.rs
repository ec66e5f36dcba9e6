//! SWE-rebench V2's and V2.1's rows.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::{REPOSITORY, TEST_PATCH};
use crate::rows::{Field, Row};
use crate::text::with_unix_lines;
use crate::{Machine, Phase, RebenchVersion, Tests, diff};

pub const CONFIG: Field = Field("install_config", "an object with `test_cmd` and `log_parser`");
const IMAGE: Field = Field("image_name", "the task's image");
const COMMANDS: Field = Field("test_cmd", "the command that tests, or a list of them");
const PARSER: Field = Field("log_parser", "a parser such as parse_log_pytest");
const WORKDIR: Field = Field("workdir", "the absolute path of the repository");
const TEST_FILES: Field = Field("test_files", "a list of the files to restore before the tests");
const ENVIRONMENT: Field = Field("env", "a list of objects with `name` and `value`");
const TEST_ENVIRONMENT: Field = Field("test_env", ENVIRONMENT.1);

// The limits that V2.1 publishes for every task.
const CPUS: f64 = 6.0;
const MEMORY_BYTES: u64 = 24 << 30;
const DISK_BYTES: u64 = 32 << 30;
const AGENT_TIMEOUT: Duration = Duration::from_secs(3000);
const TEST_TIMEOUT: Duration = Duration::from_secs(2400);

/// Whether `row` has V2.1's columns. In a table of both versions, a V2 row has them empty.
pub fn is_v2_1(row: &Row) -> bool {
    row.has(CONFIG) && row.has(WORKDIR) && row.mentions(TEST_FILES)
}

pub fn read(row: &Row) -> Result<(Machine, Tests), String> {
    let machine = if is_v2_1(row) { read_v2_1_machine(row)? } else { read_v2_machine(row)? };
    let config = row.nested(CONFIG)?;
    let commands = config.list(COMMANDS).or_else(|_| config.text(COMMANDS).map(|one| vec![one]))?;
    let parser = config.name(PARSER)?.to_lowercase().replace("parse_log_", "");
    if !is_v2_1(row) {
        return Ok((machine, Tests::Rebench { commands, parser, version: RebenchVersion::V2 }));
    }
    let commands = vec![build_v2_1_script(row, &with_unix_lines(commands.join("\n")))?];
    Ok((machine, Tests::Rebench { commands, parser, version: RebenchVersion::V2_1 }))
}

/// Builds the bash script that runs `test_command` once the test patch is applied.
fn build_v2_1_script(row: &Row, test_command: &str) -> Result<String, String> {
    // The grader has already restored and patched the test patch's files.
    let patched_files = diff::paths(&row.optional(TEST_PATCH, Row::patch)?.unwrap_or_default());
    let test_files = row.optional(TEST_FILES, Row::list)?.unwrap_or_default();
    let restored_files = test_files.iter().filter(|file| !patched_files.contains(file));
    let restored_files = shlex::try_join(restored_files.map(String::as_str))
        .map_err(|_| row.problem(TEST_FILES, "has a NUL character"))?;
    let mut script = format!("set +e\nrestored_files=({restored_files})\n");
    // Each value is a shell word, such as `$PWD/src:$PYTHONPATH`, and so is not quoted.
    for (name, value) in row.optional(TEST_ENVIRONMENT, read_variables)?.unwrap_or_default() {
        script += &format!("export {name}={value}\n");
    }
    script += "IFS= read -r -d '' TEST_COMMAND <<'END_OF_TEST_COMMAND'\n";
    script += &format!("{test_command}\nEND_OF_TEST_COMMAND\n");
    Ok(script + include_str!("rebench_v2_1.sh"))
}

fn read_v2_machine(row: &Row) -> Result<Machine, String> {
    let repository = row.name(REPOSITORY)?;
    let name = repository.split_once('/').map(|(_, name)| name);
    let name = name.filter(|name| !name.contains('/') && !name.trim_matches('.').is_empty());
    let name = name.ok_or_else(|| row.problem(REPOSITORY, "is not owner/name"))?;
    // The benchmark's harness sets this, so it was set when the lists of tests were recorded.
    let java = ("_JAVA_OPTIONS".to_owned(), "-Djava.net.preferIPv6Addresses=false".to_owned());
    Ok(Machine {
        image: row.name(IMAGE)?,
        directory: Some(format!("/{name}")),
        reset_to: Some("HEAD".to_owned()),
        tests: Phase { environment: [java].into(), ..Phase::default() },
        ..Machine::default()
    })
}

/// V2.1 does not reset the repository: an image's uncommitted changes are part of its task.
fn read_v2_1_machine(row: &Row) -> Result<Machine, String> {
    let directory = row.name(WORKDIR)?;
    if !directory.starts_with('/') {
        return Err(row.problem(WORKDIR, "is a relative path"));
    }
    let variables = row.optional(ENVIRONMENT, read_variables)?.unwrap_or_default();
    let environment = BTreeMap::from_iter(variables);
    let build_phase = |timeout| Phase {
        timeout: Some(timeout),
        environment: environment.clone(),
        ..Phase::default()
    };
    Ok(Machine {
        image: row.name(IMAGE)?,
        directory: Some(directory),
        cpus: Some(CPUS),
        memory_bytes: Some(MEMORY_BYTES),
        disk_bytes: Some(DISK_BYTES),
        agent: build_phase(AGENT_TIMEOUT),
        tests: build_phase(TEST_TIMEOUT),
        ..Machine::default()
    })
}

/// Reads names and values, in the row's order.
fn read_variables(row: &Row, field: Field) -> Result<Vec<(String, String)>, String> {
    #[derive(Deserialize)]
    struct Variable {
        name: String,
        value: String,
    }
    let variables: Vec<Variable> = row.structure(field, "is not a list of variables")?;
    Ok(variables.into_iter().map(|variable| (variable.name, variable.value)).collect())
}
