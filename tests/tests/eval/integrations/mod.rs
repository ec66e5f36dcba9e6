//! The Python package and the programs that Cordon plugs into, all real. `tests/python` installs them.

mod ray;
mod viewer;

use cordon_tests::network::Network;
use cordon_tests::{documented_example, repository, stdout_of};
use serde_json::{Value, json};

use crate::collect::{POOR, cast, collect, with_history};
use crate::fixtures::SOLVE;
use crate::support::Eval;

#[track_caller]
fn python(eval: &Eval, program: &str) -> String {
    stdout_of(eval.bash(r#"python -c "$0""#).arg(program))
}

/// Its last line.
fn pytest(file: &str, socket: Option<std::path::PathBuf>) -> String {
    let eval = Eval::new([]);
    let mut pytest =
        eval.bash(r#"python -B -m pytest -q -p no:cacheprovider -o asyncio_mode=auto "$0""#);
    pytest.arg(repository().join("client/python/tests").join(file));
    let said = stdout_of(pytest.envs(socket.map(|socket| ("CORDON_SOCKET", socket))));
    said.lines().last().unwrap_or_default().to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_package_and_the_harbor_environment_pass_their_tests() {
    let network = Network::start("");
    for file in ["test_package.py", "test_harbor.py", "test_ray.py"] {
        assert!(pytest(file, Some(network.daemon.socket())).contains(" passed"));
    }
}

#[test]
fn inspects_own_checks_all_pass() {
    assert!(pytest("test_inspect.py", None).starts_with("50 passed"));
}

#[test]
fn the_documented_python_and_inspect_examples_work() {
    let eval = Eval::new([]);
    assert_eq!(python(&eval, &documented_example("python.md", "python", 0)), "hello\nhello\nhello");
    assert!(python(&eval, &documented_example("inspect.md", "python", 0)).ends_with("1.0"));
}

#[test]
fn harbor_passes_a_task_with_its_oracle_and_counts_no_reward_for_a_broken_build() {
    let eval = Eval::new([]);
    let make = r#"mkdir -p tasks/good/{environment,solution,tests}; cd tasks/good
        echo 'version = "1.0"' >task.toml; echo 'Make it 42.' >instruction.md
        printf 'FROM base\nWORKDIR /app\nRUN echo 0 >answer\n' >environment/Dockerfile
        printf '#!/bin/bash\necho 42 >answer\n' >solution/solve.sh
        printf '#!/bin/bash\ngrep -c 42 answer >/logs/verifier/reward.txt\n' >tests/test.sh
        cp -r . ../broken; echo 'RUN false' >>../broken/environment/Dockerfile"#;
    stdout_of(&mut eval.bash(make));
    let results = |options: &str| {
        let command = documented_example("harbor.md", "sh", 0);
        stdout_of(
            eval.bash(&format!("rm -rf jobs; {} {options}", command.trim()))
                .env("HARBOR_TELEMETRY", "off"),
        );
        ["good", "broken"].map(|task| {
            let result = stdout_of(&mut eval.bash(&format!("cat jobs/*/{task}__*/result.json")));
            let result: Value = serde_json::from_str(&result).expect("JSON");
            json!([
                result["verifier_result"]["rewards"]["reward"],
                result["exception_info"]["exception_type"]
            ])
        })
    };
    let expected = [json!([1.0, null]), json!([null, "SandboxBuildFailedError"])];
    assert_eq!(results(""), expected);
    stdout_of(&mut eval.bash(
        "cordon seal tasks --only good; echo 'RUN false' >>tasks/good/environment/Dockerfile",
    ));
    assert_eq!(results("--ek sealed=true"), expected);
}

#[cfg(feature = "shared-data")]
#[test]
fn mini_swe_agent_solves_a_real_task_through_the_docker_command() {
    use crate::support::model::{Answer, ScriptedModel};

    let task = &crate::real::TASKS[0];
    let fix = format!(
        "git log --all --oneline | wc -l; git apply <<'END'\n{}\nEND",
        task["patch"].as_str().unwrap()
    );
    let model = ScriptedModel::start(
        [&fix, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"].map(Answer::bash),
    );
    let eval = Eval::new([task]);
    let image = stdout_of(&mut eval.beside("seal tasks.jsonl -q"));
    let mut mini = eval.bash(&documented_example("mini-swe-agent.md", "sh", 0));
    mini.envs([
        ("IMAGE", &*image),
        // It refuses a model whose context window it does not know.
        ("MODEL", "openai/gpt-4o"),
        ("TASK", "Fix it."),
        ("OPENAI_BASE_URL", model.base_url()),
    ]);
    mini.envs([
        ("OPENAI_API_KEY", "none"),
        ("MSWEA_CONFIGURED", "1"),
        ("MSWEA_COST_TRACKING", "ignore_errors"),
    ]);
    stdout_of(mini.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("CORDON_POLICY", "offline"));
    assert!(model.requests()[1].observations()[0].contains("\n1\n"));

    let trajectory: Value =
        serde_json::from_slice(&std::fs::read(eval.path("trajectory.json")).unwrap()).unwrap();
    let prediction = json!({"instance_id": task["instance_id"], "model_patch": trajectory["info"]["submission"]});
    let eval = eval.file("predictions.jsonl", prediction.to_string());
    assert_eq!(
        eval.report("grade tasks.jsonl --predictions predictions.jsonl --out run").summary.resolved,
        1
    );
    cordon_tests::model::wait_until(|| !eval.json("ls --json").to_string().contains(&image));

    // What it wrote is a history too.
    let name = format!("{}.traj.json", task["instance_id"].as_str().unwrap());
    stdout_of(&mut eval.bash(&format!("mkdir old; mv trajectory.json old/{name}; cordon export run --format report >old/report.json")));
    assert_eq!(
        eval.json(
            "collect tasks.jsonl --history old --model m --collector-model c --dry-run --json"
        )["trials"],
        1
    );
}

#[test]
fn the_exports_load_in_datasets_render_through_a_chat_template_and_are_valid_atif() {
    let (eval, model) = (with_history(), cast([POOR, SOLVE], "echo 42"));
    collect(&eval, &model, "--out run -k 2");
    stdout_of(&mut eval.bash(
        "cordon export history run --format chat >chat.jsonl; cordon export run --format preferences >pairs.jsonl
        cordon export history run --format atif --out atif; atif validate --strict atif/*",
    ));
    assert_eq!(python(&eval, include_str!("load_exports.py")), "4 2");
    let read = "from pathlib import Path; from harbor.models.trajectories import Trajectory
print(len([Trajectory.model_validate_json(path.read_text()) for path in Path('atif').iterdir()]))";
    assert_eq!(python(&eval, read), "4");
}
