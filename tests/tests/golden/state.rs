//! The daemon's state directory.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use cordon_tests::model::wait_until;
use cordon_tests::{Daemon, scratch_dir, stdout_of};
use serde_json::Value;

use crate::check::run_checks;
use crate::fixture::{Workspace, list_directory, read_json, read_text};

const RECORD_DIRECTORIES: [&str; 3] = ["images", "snapshots", "sandboxes"];

/// Extracts the fixture's state directory. A sandbox's record is valid only for the boot that its
/// name ends in, so this substitutes the current boot id.
fn extract_state(workspace: &Workspace, state_directory: &Path) {
    let mut tar = Command::new("tar");
    tar.args(["--xattrs", "--xattrs-include=*", "--numeric-owner", "-xzf"]);
    tar.arg(workspace.fixture_directory.join("state.tar.gz"));
    stdout_of(tar.arg("-C").arg(state_directory));
    let boot_id = read_text(Path::new("/proc/sys/kernel/random/boot_id"));
    for record in list_directory(&state_directory.join("sandboxes")) {
        fs::rename(&record, record.with_extension(boot_id.trim())).expect("rename a record");
    }
}

/// Adds the path and the JSON type of each value in `value` to `schema`.
fn collect_schema(path: &str, value: &Value, schema: &mut BTreeSet<String>) {
    let type_name = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(elements) => {
            for element in elements {
                collect_schema(&format!("{path}[]"), element, schema);
            }
            "array"
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                collect_schema(&format!("{path}.{key}"), field, schema);
            }
            "object"
        }
    };
    schema.insert(format!("{path}: {type_name}"));
}

fn read_schema(state_directory: &Path) -> BTreeSet<String> {
    let mut schema = BTreeSet::new();
    for name in RECORD_DIRECTORIES {
        for record in list_directory(&state_directory.join(name)) {
            collect_schema(name, &read_json(&record), &mut schema);
        }
    }
    schema
}

#[test]
fn released_state_directory_is_listed_read_forked_rebuilt_from_cache_and_removed() {
    for mut workspace in Workspace::for_each_release() {
        let mut daemon = Daemon::start();
        daemon.kill();
        let state_directory = daemon.state_dir();
        fs::remove_dir_all(&state_directory).expect("remove the empty state directory");
        fs::create_dir(&state_directory).expect("create the state directory");
        extract_state(&workspace, &state_directory);
        daemon.restart();
        workspace.use_socket(&daemon.socket());

        run_checks(&workspace, "state");

        // Only the layer that the daemon adds to every image remains.
        daemon.restart();
        wait_until(|| list_directory(&state_directory.join("trees")).len() == 1);
    }
}

/// Covers what a fixture cannot restore: running sandboxes and checkpoints. It also detects a
/// renamed optional key, which would be read as absent without an error.
#[test]
fn records_written_today_have_every_released_key_with_its_type() {
    for mut workspace in Workspace::for_each_release() {
        let released_state = scratch_dir();
        extract_state(&workspace, released_state.path());
        let expected = read_schema(released_state.path());

        let mut daemon = Daemon::start();
        daemon.import_base();
        workspace.use_socket(&daemon.socket());
        let script = format!("create_state.sh {}", daemon.state_dir().display());
        stdout_of(&mut workspace.build_command(&script));
        // A running daemon renames its records as it syncs them.
        daemon.kill();
        let mut actual = read_schema(&daemon.state_dir());
        let running_sandbox = read_json(&workspace.path().join("running-sandbox.json"));
        collect_schema("sandboxes", &running_sandbox, &mut actual);

        let missing: Vec<_> = expected.difference(&actual).collect();
        assert!(missing.is_empty(), "released keys are no longer written: {missing:#?}");
    }
}
