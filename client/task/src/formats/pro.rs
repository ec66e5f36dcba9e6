//! SWE-bench Pro V1's rows. Each has two scripts, which are published apart from the rows.

use std::path::Path;

use super::REPOSITORY;
use crate::rows::{Field, Row};
use crate::text::with_unix_lines;
use crate::{Machine, Tests, read_text};

pub const SELECTION: Field = Field("selected_test_files_to_run", "a list of test files or names");
const BASE: Field = Field("base_commit", "the commit that the task starts from");
const SETUP: Field = Field("before_repo_set_cmd", "commands that end by checking the tests out");
pub const IMAGE: Field = Field("docker_image", "the task's image");
const TAG: Field = Field("dockerhub_tag", "the tag of the task's image");

const IMAGES: &str = "jefzda/sweap-images";
const MAX_TAG_CHARS: usize = 128;
const MAX_SCRIPT_MEBIBYTES: u64 = 16;

pub fn read(row: &Row, scripts: &Path, tests_are_edited: bool) -> Result<(Machine, Tests), String> {
    let script = |name| {
        let remedy = "name SWE-bench Pro's run_scripts folder with --scripts";
        read_text(&scripts.join(name), MAX_SCRIPT_MEBIBYTES, remedy).map(with_unix_lines)
    };
    let (run_script, parser_script) = (script("run_script.sh"), script("parser.py"));
    let machine = Machine {
        image: image(row)?,
        directory: Some("/app".to_owned()),
        reset_to: Some(row.name(BASE)?),
        lacking: run_script.as_ref().and(parser_script.as_ref()).err().map(ToString::to_string),
        ..Machine::default()
    };
    // The lines before the last reset the repository, which would undo the patch.
    let setup = row.optional(SETUP, Row::name)?.filter(|_| !tests_are_edited);
    let tests = Tests::Pro {
        install: setup.and_then(|setup| setup.lines().last().map(str::to_owned)),
        run_script: run_script.unwrap_or_default(),
        selection: row.list(SELECTION)?,
        parser_script: parser_script.unwrap_or_default(),
    };
    Ok((machine, tests))
}

fn image(row: &Row) -> Result<String, String> {
    if row.has(IMAGE) {
        return row.name(IMAGE);
    }
    if row.has(TAG) || !row.has(REPOSITORY) {
        return Ok(format!("{IMAGES}:{}", row.name(TAG)?));
    }
    Ok(format!("{IMAGES}:{}", derived_tag(&row.name(REPOSITORY)?, &row.id()?)))
}

/// Early exports have no tag. This is the rule that the images were named by.
fn derived_tag(repository: &str, id: &str) -> String {
    const NAMED_IN_FULL: &str = "ec0f940ef0e8e3b61078f145f34dc40d1938e6c5-vnan";
    let project = repository.to_lowercase().replace('/', ".");
    let id = id.trim_start_matches("instance_");
    let tag = match id.ends_with(NAMED_IN_FULL) {
        true => format!("{project}-{id}"),
        false => {
            format!("{}-{}", project.replace("element-web", "element"), id.replace("-vnan", ""))
        }
    };
    tag.chars().take(MAX_TAG_CHARS).collect()
}
