//! Tasks and predictions, as people save them.

use std::time::Duration;

use cordon_task::{Format, LoadOptions, Network, Subject, Task, Tests, load, load_predictions};
use serde_json::{Value, json};

use crate::fixtures::with;
use crate::support::folder_of;

pub fn row(id: &str) -> Value {
    let test_patch = "--- /dev/null\n+++ b/t\n@@ -0,0 +1 @@\n+old\n";
    json!({
        "instance_id": id,
        "problem_statement": "It is \"broken\", é.",
        "hints_text": "Unsaid.",
        "created_at": "2020-12-30T03:14:33Z",
        "image": "example",
        "patch": "diff\n+dos\r\n",
        "test_patch": test_patch,
        "eval_script": format!("{test_patch}>>>>> Start Test Output\n>>>>> End Test Output"),
        "log_parser": "parse_log_pytest",
        "FAIL_TO_PASS": ["a", "b"],
        "PASS_TO_PASS": [],
    })
}

async fn load_with(files: &[(&str, &str)], options: &LoadOptions) -> Result<Vec<Task>, String> {
    let folder = folder_of(files);
    let mut tasks =
        load(&folder.path().to_string_lossy(), options).await.map_err(|e| e.to_string())?;
    // These keep the file's own spelling.
    tasks.iter_mut().for_each(|task| task.answers.fields.clear());
    Ok(tasks)
}

async fn rows(text: &str) -> Result<Vec<Task>, String> {
    load_with(&[("rows.json", text)], &LoadOptions::default()).await
}

fn table(rows: [&Value; 2], delimiter: &str) -> String {
    let cell = |value: &Value| {
        let text = value.as_str().map_or_else(
            || value.to_string().replace("\",\"", "' '").replace('"', "'"),
            Into::into,
        );
        format!("\"{}\"", text.replace('"', "\"\""))
    };
    let [a, b] = rows.map(|row| row.as_object().expect("a row"));
    let lines = [
        a.keys().cloned().collect(),
        a.values().map(cell).collect(),
        b.values().map(cell).collect(),
    ];
    lines.map(|cells: Vec<String>| cells.join(delimiter)).join("\r\n")
}

#[tokio::test]
async fn every_way_of_saving_the_rows_gives_the_same_tasks() {
    let (a, b) = (row("a"), row("b"));
    let clean = rows(&format!("{a}\n{b}\n")).await.unwrap();
    assert_eq!(clean.iter().map(Task::id).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(clean[0].brief.instruction, a["problem_statement"]);
    let second = |field, value: Value| format!("{a}\n{}", with(&b, field, value));
    for text in [
        format!("\u{feff}\r\n{a}\r\n \r\n{{}}\r\n{b}"),
        format!("{:#}", json!([a, b])),
        format!("{:#}", json!({"a": a, "b": b})),
        format!("{a}\n{b}").replace("FAIL_TO_PASS", "fail_to_pass"),
        second("FAIL_TO_PASS", json!(r#"["a", "b"]"#)),
        second("FAIL_TO_PASS", json!(r#"['a', "b"]"#)),
        second("instance_id", json!(" b ")),
        second("created_at", json!(1_609_298_073_000_i64)),
        second("created_at", json!("2020-12-30 03:14:33")),
        second("created_at", json!("2020-12-30 04:14:33.000 +01:00")),
        second("problem_statement", json!(b["problem_statement"].to_string())),
        table([&a, &b], ","),
        format!("Exported today\n\n{}\n;;;\n", table([&a, &b], ";")),
        table([&a, &b], "\t").replace("instance_id", "Instance ID"),
    ] {
        assert_eq!(rows(&text).await.unwrap(), clean, "{text}");
    }
    let shards =
        [("data/test-0-of-2.jsonl", &*a.to_string()), ("data/test-1-of-2.jsonl", &b.to_string())];
    let files = [&shards[..], &[("data/dev-0-of-1.jsonl", "oops"), ("info.json", "{}")]].concat();
    assert_eq!(load_with(&files, &LoadOptions::default()).await.unwrap(), clean);
}

#[tokio::test]
async fn a_bad_row_is_named_with_its_field_and_a_remedy() {
    let (a, b) = (row("a"), |field, value: Value| with(&row("b"), field, value));
    for (text, expected) in [
        (format!("{a}\n\n{}", b("image", json!(null))), "line 3 (b): `image` is missing; "),
        (format!("[{a}, {}]", b("patch", json!(" "))), "row 2 (b): `patch` is empty; "),
        (b("image", json!(7)).to_string(), "line 1 (b): `image` is not text; "),
        (b("PASS_TO_PASS", json!("['a' ... 'z']")).to_string(), "is not a list of strings; "),
        (b("created_at", json!("01/02/2024")).to_string(), "`01/02/2024`, which is ambiguous"),
        (b("instance_id", json!("x".repeat(300))).to_string(), "`instance_id` is too long"),
        (table([&a, &b("patch", json!("x".repeat(32_767)))], ","), "has cut a cell short; "),
        (format!("{a}\n{a}"), "line 2: line 1 has the id a too; "),
        (format!("{a}\n{{oops"), "at line 2 column 2; "),
        ("PAR1 and no more".to_owned(), "; download or export it again"),
        ("[1]".to_owned(), "row 1 is not an object; "),
        ("\n".to_owned(), "holds no tasks; "),
    ] {
        let problem = rows(&text).await.unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[tokio::test]
async fn an_edit_reaches_the_instruction_and_the_script() {
    let edits = [("requirements", "Return 42."), ("test_patch", "--- /dev/null\n+++ b/new")];
    let edits = edits.map(|(field, text)| (field.to_owned(), text.to_owned())).into();
    let options = LoadOptions { edits: [("a".to_owned(), edits)].into(), ..LoadOptions::default() };
    let text = row("a").to_string();
    let edited = &load_with(&[("rows.jsonl", &text)], &options).await.unwrap()[0];
    assert!(edited.brief.instruction.ends_with("é.\n\nRequirements:\nReturn 42."));
    let Tests::SweBench { script, .. } = &edited.answers.tests else { panic!("{edited:?}") };
    assert!(script.starts_with("--- /dev/null\n+++ b/new\n>>>>> Start"), "{script}");
    assert_ne!(edited.digest(), rows(&text).await.unwrap()[0].digest());
}

#[tokio::test]
async fn a_pro_row_finds_its_image_and_says_where_its_scripts_should_be() {
    let mut pro = with(&row("instance_A__B-1f-vnan"), "selected_test_files_to_run", "['t']");
    (pro["repo"], pro["base_commit"]) = (json!("A/B"), json!("0e"));
    let task = &rows(&pro.to_string()).await.unwrap()[0];
    assert_eq!(
        (task.format(), &*task.machine.image),
        (Format::Pro, "jefzda/sweap-images:a.b-A__B-1f")
    );
    let problem = task.unsupported().unwrap();
    assert!(problem.contains("-vnan/run_script.sh") && problem.ends_with("--scripts"), "{problem}");
}

const DOCKERFILE: &str = "set/tasks/one/environment/Dockerfile";

async fn harbor(config: &str, more: &[(&str, &str)]) -> Result<Task, String> {
    let files = [
        ("set/tasks/one/task.toml", config),
        ("set/tasks/one/instruction.md", "Do it."),
        ("set/tasks/one/tests/test.sh", ""),
        (DOCKERFILE, "FROM base"),
    ];
    Ok(load_with(&[&files, more].concat(), &LoadOptions::default()).await?.remove(0))
}

#[tokio::test]
async fn both_versions_of_harbors_settings_are_read() {
    let old = "version = '1.0'\r\n[agent]\r\ntimeout_sec = 60.0\r\nkwargs.x = 1\r\n[verifier]\r\nuser = 1000\r\n\
        [environment]\r\ncpus = 4\r\nmemory = '1.5G'\r\nallow_internet = false\r\nenv.A = '${A:-b}'";
    let new = "\u{feff}schema_version = '1.4'\n[agent]\ntimeout_sec = 60\n[verifier]\nuser = '1000'\n\
        [environment]\ncpus = 4.0\nmemory_mb = 1536\nnetwork_mode = 'no-network'\nenv.A = 'b'";
    let pull = [(
        "set/tasks/one/environment/docker-compose.yaml",
        "services:\n  main:\n    pull_policy: never\n",
    )];
    for config in [old, new] {
        let task = harbor(config, &pull).await.unwrap();
        assert_eq!((task.id(), task.unsupported()), ("one", None));
        assert_eq!(task.answers.tests, Tests::Harbor { subject: Subject::Files });
        let machine = task.machine;
        assert!(machine.build.is_some() && machine.image.starts_with("harbor/"));
        assert_eq!((machine.cpus, machine.memory_bytes), (Some(4.0), Some(1536 << 20)));
        assert_eq!(
            (machine.agent.timeout, &machine.agent.network),
            (Some(Duration::from_secs(60)), &Network::None)
        );
        assert_eq!(
            (machine.tests.user.as_deref(), &*machine.tests.environment["A"]),
            (Some("1000"), "b")
        );
    }
    for (config, problem) in [
        ("\n[agent]\ntimeout_sec = 'soon'", "task.toml: line 3: "),
        ("verifier.environment_mode = 'seperate'", "unknown variant `seperate`"),
        ("environment.allowed_hosts = ['example.org']", "`allowed_hosts` needs"),
        ("[agent]\nnetwork_mode = 'public'\nallowed_hosts = ['a.b']", "`allowed_hosts` needs"),
        ("[environment]\nmemory = '1G'\nmemory_mb = 2048", "both `1G` and 2048 MiB"),
    ] {
        let error = harbor(config, &[]).await.unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
}

#[tokio::test]
async fn an_agent_is_given_what_harbor_would_give_it() {
    let config = "[agent]\nenv.B = 'unread'\nnetwork_mode = 'allowlist'\nallowed_hosts = ['a.b']\n\
        [environment]\nmemory = '1G'\nmemory_mb = 1024\nenv.A = '/bin:${PATH}:${C:-d}'";
    let marked = "<!-- harbor-canary GUID 1 -->\r\n# CANARY\n \n\n  Do it.\n# A canary\n";
    let more = [
        ("set/tasks/one/instruction.md", marked),
        (
            DOCKERFILE,
            "FROM base\nENTRYPOINT /start\nENTRYPOINT [\"/usr/bin/tini\", \"--\", \"sleep\", \"3600\"]",
        ),
    ];
    let task = harbor(config, &more).await.unwrap();
    assert_eq!((&*task.brief.instruction, task.unsupported()), ("  Do it.\n# A canary\n", None));
    let agent = task.machine.agent;
    assert_eq!(agent.environment, [("A".into(), "/bin:${PATH}:${C:-d}".into())].into());
    assert_eq!(agent.network, Network::Hosts(vec!["a.b".into()]));
}

#[tokio::test]
async fn what_a_harbor_task_needs_and_cordon_lacks_is_named() {
    let compose =
        [("set/tasks/one/environment/docker-compose.yaml", "services:\n  db:\n    image: x")];
    for (config, more, need) in [
        ("", &compose[..], "Docker Compose"),
        ("", &[(DOCKERFILE, "FROM base\nENTRYPOINT [\"sh\", \"/start\"]")], "its Dockerfile's"),
        ("", &[("set/tasks/one/trajectory.json", "{}")], "its agent to resume"),
        ("", &[("set/tasks/one/tests/a/.harborignore", "b")], "files to be left out"),
        ("environment.skills_dir = '/skills'", &[], "skills"),
        ("[[verifier.collect]]\ncommand = 'true'", &[], "its `verifier.collect`"),
        ("environment.gpus = 1", &[], "a GPU"),
        ("environment.os = 'windows'", &[], "Windows"),
        ("[[steps]]\nname = 'first'", &[], "several steps"),
        ("verifier.environment_mode = 'separate'", &[], "a separate machine"),
        ("verifier.env.KEY = '${KEY}'", &[], "the host's variable ${KEY}"),
    ] {
        let problem = harbor(config, more).await.unwrap().unsupported().expect(need);
        assert!(problem.starts_with(&format!("it needs {need}")), "{problem}");
    }
}

#[test]
fn each_benchmarks_predictions_are_read() {
    let read = |text| load_predictions(&folder_of(&[("p", text)]).path().join("p"));
    for text in [
        "{\"instance_id\": \"a\", \"model_patch\": \"diff\"}\n{\"instance_id\": \"b\", \"model_patch\": null, \"patch\": \"gold\"}",
        r#"{"a": {"model_patch": "diff\n", "model_name_or_path": "m"}, "b": {"model_patch": ""}}"#,
        r#"[{"instance_id": "a", "patch": "diff\r\n", "prefix": "m"}, {"instance_id": "b", "patch": "\n"}]"#,
    ] {
        let read: Vec<_> =
            read(text).unwrap().into_iter().map(|p| format!("{}={}", p.id, p.patch)).collect();
        assert_eq!(read, ["a=diff\n", "b="], "{text}");
    }
    let problem = read(r#"{"instance_id": "a", "diff": "x"}"#).unwrap_err().to_string();
    assert!(problem.contains("`model_patch` is missing"), "{problem}");
}
