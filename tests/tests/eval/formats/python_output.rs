//! Files as Python's `json`, pandas and `datasets` write them, and dates from spreadsheets.

use std::path::Path;

use cordon_task::sessions::Recording;
use cordon_task::{LoadOptions, Task, load, load_predictions};
use serde_json::json;

use super::files::row;
use crate::fixtures::with;
use crate::support::folder_of;

async fn load_file(path: &Path) -> Result<Vec<Task>, String> {
    load(&path.to_string_lossy(), &LoadOptions::default()).await.map_err(|error| error.to_string())
}

async fn load_text(text: &str) -> Result<Vec<Task>, String> {
    load_file(&folder_of(&[("rows", text)]).path().join("rows")).await
}

#[tokio::test]
async fn row_with_nan_and_an_unpaired_surrogate_loads() {
    let extra = r#"{"interface": NaN, "cost": -Infinity, "requirements": "NaN \ud83d","#;
    let tasks = load_text(&row("a").to_string().replacen('{', extra, 1)).await.unwrap();
    assert!(tasks[0].brief.instruction.ends_with("Requirements:\nNaN \u{fffd}"));
}

#[test]
fn predictions_load_with_nan_surrogates_and_in_columns() {
    for text in [
        r#"[{"instance_id": "a", "model_patch": "+\udce9", "cost": Infinity},
            {"instance_id": "b", "model_patch": NaN}]"#,
        r#"{"instance_id": {"9": "a", "10": "b"}, "model_patch": {"9": "+\udce9", "10": null}}"#,
        r#"{"model_patch": {"a": "+\udce9", "b": null}}"#,
        r#"{"instance_id": ["a", "b"], "model_patch": ["+\udce9", NaN]}"#,
    ] {
        let predictions = load_predictions(&folder_of(&[("p", text)]).path().join("p")).unwrap();
        let actual: Vec<_> = predictions.iter().map(|p| (&*p.id, &*p.patch)).collect();
        assert_eq!(actual, [("a", "+\u{fffd}\n"), ("b", "")], "{text}");
    }
}

#[tokio::test]
async fn session_log_and_rubric_load_with_nan_and_unpaired_surrogates() {
    let session = r#"{"cost": NaN, "messages": [{"role": "user", "content": "Fix \ud83d"}]}"#;
    let goals = r#"{"completeness_goals": [{"id": "a", "goal": "\udc00", "weight": 1, "x": NaN}]}"#;
    let directory = folder_of(&[("session.json", session), ("goals.json", goals)]);
    let recording = Recording::read(&directory.path().join("session.json")).unwrap();
    assert_eq!(Vec::from_iter(recording.user_messages()), ["Fix \u{fffd}"]);
    let rubric = cordon_task::anchors::read_rubric(&directory.path().join("goals.json")).unwrap();
    assert_eq!(rubric.unwrap().goals[0].goal, "\u{fffd}");
}

#[tokio::test]
async fn spreadsheet_date_is_that_date_or_an_error_that_names_the_row_and_the_cause() {
    const MARCH_11_2023: i64 = 1_678_492_800;
    let load_date = async |date| load_text(&with(&row("a"), "created_at", date).to_string()).await;
    for date in [json!(20_230_311), json!(44_996), json!("44996"), json!("11-Mar-23")] {
        let tasks = load_date(date.clone()).await.unwrap();
        assert_eq!(tasks[0].answers.created_at, Some(MARCH_11_2023), "{date}");
    }
    let error = load_date(json!("1.68E+12")).await.unwrap_err();
    let expected = "line 1 (a): `created_at` is `1.68E+12`, which a spreadsheet has rounded; ";
    assert!(error.contains(expected), "{error}");
}

#[cfg(feature = "python")]
#[tokio::test]
async fn every_export_of_pandas_and_datasets_gives_the_same_digests() {
    let config = json!({"test_cmd": "pytest", "log_parser": "parse_log_pytest"});
    let mut v2_1 = with(&row("b"), "install_config", config);
    v2_1["image_name"] = json!("example");
    v2_1["workdir"] = json!("/b");
    v2_1["test_files"] = json!(["t"]);
    v2_1["env"] = json!([{"name": "A", "value": "it's"}, {"name": "B", "value": ""}]);
    let eval = crate::support::Eval::new([]).file("rows.json", json!([row("a"), v2_1]).to_string());
    let script = cordon_tests::repository().join("tests/tests/eval/formats/write_exports.py");
    let command = format!("python {} rows.json exports", script.display());
    cordon_tests::stdout_of(&mut eval.bash(&command));

    let load_digests =
        async |path: &Path| Vec::from_iter(load_file(path).await.unwrap().iter().map(Task::digest));
    let expected = load_digests(&eval.path("rows.json")).await;
    let exports: Vec<_> = eval.path("exports").read_dir().unwrap().flatten().collect();
    assert_eq!(exports.len(), 15);
    for export in exports {
        assert_eq!(load_digests(&export.path()).await, expected, "{export:?}");
    }
}
