//! Each benchmark's way to write a task down, and what the formats with rows have in common.

pub mod harbor;
mod pro;
mod pro_v2;
mod rebench;
mod swe_bench;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::rows::{Field, Row};
use crate::{Answers, Brief, History, Machine, Phase, Task, Tests};

const PROBLEM: Field = Field("problem_statement", "the issue that the agent is to solve");
const REQUIREMENTS: Field = Field("requirements", "text");
const INTERFACE: Field = Field("interface", "text");
const PATCH: Field = Field("patch", "the reference solution, as a diff");
const TEST_PATCH: Field = Field("test_patch", "the hidden tests, as a diff");
const FAIL_TO_PASS: Field = Field("FAIL_TO_PASS", "a JSON array of the tests that must be fixed");
const PASS_TO_PASS: Field = Field("PASS_TO_PASS", "a JSON array of the tests that must not break");
const REPOSITORY: Field = Field("repo", "the repository's owner/name");
const CREATED_AT: Field = Field("created_at", "a time such as 2024-01-31T12:00:00Z");
const HISTORY: Field = Field("history", "none, past or all");

const EDITABLE: [Field; 6] =
    [PROBLEM, REQUIREMENTS, INTERFACE, TEST_PATCH, FAIL_TO_PASS, PASS_TO_PASS];

/// Whom agents and tests run as, which is what these benchmarks' images expect. A number needs no
/// entry in `/etc/passwd`.
const ROOT: &str = "0";

pub type TaskEdits = BTreeMap<String, String>;

/// A row's fields tell which benchmark it is from. `scripts` is SWE-bench Pro's `run_scripts`.
pub fn task(mut row: Row, edits: &TaskEdits, scripts: &Path) -> Result<Task, String> {
    if pro_v2::is_v2(&row) {
        return pro_v2::read_task(&row, edits, scripts);
    }
    let published_tests = row.optional(TEST_PATCH, Row::patch)?;
    if rebench::is_v2_1(&row) {
        // V2.1's harness shows only the statement. An edit can still add an interface.
        row.set(INTERFACE, Value::Null);
    }
    for (name, text) in edits {
        let field = EDITABLE.into_iter().find(|field| field.is(name));
        let known = EDITABLE.map(|field| field.0).join(", ");
        row.set(field.ok_or(format!("`{name}` cannot be edited; edit one of {known}"))?, &**text);
    }
    let id = row.id()?;
    let test_patch = row.optional(TEST_PATCH, Row::patch)?.unwrap_or_default();
    let replaced_tests = published_tests.filter(|published| *published != test_patch);

    let instruction = instruction(&row)?;
    let (machine, tests) = if row.has(rebench::CONFIG) {
        rebench::read(&row)?
    } else if row.has(pro::SELECTION) {
        pro::read(&row, &scripts.join(&id), replaced_tests.is_some())?
    } else {
        swe_bench::read(&row, replaced_tests.as_deref().map(|old| (old, &*test_patch)))?
    };
    let as_root = |phase| Phase { user: Some(ROOT.to_owned()), ..phase };
    let (agent, history) = (as_root(machine.agent), history(&row)?);
    Ok(Task {
        brief: Brief { instruction },
        machine: Machine { agent, tests: as_root(machine.tests), history, ..machine },
        answers: answers(&row, id, test_patch, tests)?,
    })
}

fn answers(row: &Row, id: String, test_patch: String, tests: Tests) -> Result<Answers, String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let editable = EDITABLE.map(|field| Some((field.0.to_owned(), text(row.get(field)?))));
    Ok(Answers {
        id,
        repository: row.optional(REPOSITORY, Row::name)?,
        created_at: row.optional(CREATED_AT, Row::timestamp)?,
        reference_patch: Some(row.patch(PATCH)?),
        test_patch,
        fail_to_pass: row.list(FAIL_TO_PASS)?,
        pass_to_pass: row.list(PASS_TO_PASS)?,
        tests,
        folder: None,
        fields: editable.into_iter().flatten().collect(),
    })
}

/// The allowlist: these three fields are all of a row that an agent is told.
fn instruction(row: &Row) -> Result<String, String> {
    // Some of SWE-bench Pro's prose was quoted as JSON twice.
    let prose = |row: &Row, field| {
        row.text(field).map(|text| serde_json::from_str::<String>(&text).unwrap_or(text))
    };
    let mut instruction = prose(row, PROBLEM)?;
    for (heading, field) in [("Requirements", REQUIREMENTS), ("Interface", INTERFACE)] {
        if let Some(text) = row.optional(field, prose)? {
            instruction += &format!("\n\n{heading}:\n{text}");
        }
    }
    Ok(instruction)
}

fn history(row: &Row) -> Result<History, String> {
    let Some(name) = row.optional(HISTORY, Row::name)? else { return Ok(History::None) };
    serde_json::from_value(name.to_lowercase().into())
        .map_err(|_| row.problem(HISTORY, "is unknown"))
}

/// An id names a directory of the run, where an unusual byte takes three.
pub fn check_id(id: &str) -> Result<(), &'static str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    match id.bytes().map(|byte| if plain(byte) { 1 } else { 3 }).sum::<usize>() {
        ..=255 => Ok(()),
        _ => Err("is too long for a directory's name"),
    }
}
