//! SWE-bench Pro V2's rows. Each is an index entry for a Harbor task in the benchmark's repository,
//! which has the instruction, test lists and verifier that the benchmark grades with.

use std::path::Path;

use super::pro::IMAGE;
use super::{REPOSITORY, TaskEdits, harbor};
use crate::Task;
use crate::rows::{Field, Row};

const VERSION: Field = Field("version", "the benchmark's version");
const HARD: Field = Field("hard", "true or false");

/// Whether `row` has V2's image, or, for a mirrored image, the columns that V2 added.
pub fn is_v2(row: &Row) -> bool {
    let has_v2_columns = row.has(HARD) && row.name(VERSION).is_ok_and(|v| v.starts_with("2."));
    row.name(IMAGE).is_ok_and(|image| has_v2_columns || image.contains("swe-bench_pro-v2"))
}

/// `scripts` is V2's `tasks` directory, one of the two above it, or V1's `run_scripts` beside `v2`.
pub fn read_task(row: &Row, edits: &TaskEdits, scripts: &Path) -> Result<Task, String> {
    let id = row.id()?;
    let beside_v1 = scripts.with_file_name("v2/tasks");
    let roots = [scripts.to_owned(), scripts.join("tasks"), scripts.join("v2/tasks"), beside_v1];
    let mut directories = roots.iter().map(|root| root.join(&id));
    let directory = directories.find(|path| path.join(harbor::CONFIG).is_file()).ok_or_else(|| {
        format!(
            "{} ({id}) is from SWE-bench Pro V2, and no v2/tasks/{id} was found; give --scripts \
             the v2/tasks directory of scaleapi/SWE-bench_Pro-os",
            row.place
        )
    })?;
    let directory = std::path::absolute(directory).map_err(|error| error.to_string())?;
    let mut task = harbor::task(&directory, edits).map_err(|error| error.to_string())?;
    task.machine.image = row.name(IMAGE)?;
    task.machine.build = None;
    task.answers.repository = row.optional(REPOSITORY, Row::name)?.or(task.answers.repository);
    Ok(task)
}
