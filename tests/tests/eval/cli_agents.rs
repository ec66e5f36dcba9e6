//! Agents that are programs of their own: the real ones, and a small one described by a user.

use std::collections::BTreeMap;
use std::time::Duration;

use cordon_api::policy::PolicyChoice;
use cordon_api::{Command, SandboxInfo, SandboxOptions};
use cordon_eval::{Allowance, Api, Cli, Meter, ModelChoice, Shell};
use cordon_gateway::packages::Registries;
use cordon_report::{AgentLimits, Status, Step, Stop, Trajectory};
use cordon_task::sessions::Recording;
use cordon_tests::{BASE, client, sh, stdout_of};
use serde_json::{Value, json};

use crate::fixtures::{SOLVE, TINY, with};
use crate::support::model::{Answer, ScriptedModel};
use crate::support::{Eval, folder_of, observations, trajectory};

const KEY: &str = "sk-test-0123456789abcdef";

/// It asks for a web search too, and retries for ever.
const MINE: &str = r#"
apis = ["chat"]
run = "python3 /cordon-agent/agent.py"
commands = { bash = "{{ command }}" }
install = '''
cat >agent.py <<'END'
import json, os, subprocess, sys, urllib.request
messages = [{"role": "user", "content": sys.stdin.read()}]
tools = [{"type": "function", "function": {"name": "bash"}}, {"type": "web_search"}]
while True:
    body = json.dumps({"model": "other", "messages": messages, "tools": tools, "top_k": 1}).encode()
    try:
        reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    except OSError:
        continue
    messages.append(reply["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or sys.exit():
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
END
head -c 8 /dev/urandom | od -x >installation
'''
"#;

fn mine(task: &Value, model: &ScriptedModel) -> Eval {
    let mut eval = Eval::new([task]).file("mine.toml", MINE).agent("mine.toml").model(model);
    eval.command.env("OPENAI_API_KEY", KEY);
    eval
}

#[test]
fn a_users_agent_gets_its_task_as_text_and_its_model_without_the_key() {
    let instruction =
        format!("It's \"$(touch /bad)\" `x` \\ {{{{ y }}}} {}", "long ".repeat(60_000));
    let task = with(&TINY, "problem_statement", instruction.trim());
    let look = "env; ls /bad; cat /cordon-agent/installation";
    let model = ScriptedModel::for_each_trial(
        [look, SOLVE]
            .map(Answer::bash)
            .into_iter()
            .chain([Answer::text("Done.")])
            .collect::<Vec<_>>(),
    );
    let options = ["--policy", "offline", "--param", "temperature=0.5", "--param", "top_k=null"];
    let runs = [(); 2].map(|()| mine(&task, &model).args(options).run().resolving(1));

    let request = &model.requests()[0];
    assert!(request.body["messages"][0]["content"].as_str().unwrap().contains(instruction.trim()));
    assert_eq!(request.header("authorization"), Some(&*format!("Bearer {KEY}")));
    let fields = ["model", "temperature", "top_k"].map(|field| &request.body[field]);
    assert_eq!(json!(fields), json!(["scripted", 0.5, null]));

    let [first, second] = [&runs[0], &runs[1]].map(|run| observations(run.only()).remove(0));
    assert!(first.contains("No such file") && !first.contains(KEY), "{first}");
    let installation = |said: &str| said.rsplit_once("0000000").unwrap().1.to_owned();
    assert_eq!(installation(&first), installation(&second));
    let trajectory = trajectory(runs[0].only());
    assert_eq!(commands(&trajectory), [look, SOLVE]);
    assert_eq!(trajectory.replies().next().unwrap().removed, ["model other", "tool web_search"]);
    assert_eq!(runs[0].only().result.usage.input_tokens, 3 * Answer::INPUT_TOKENS);
}

#[test]
fn a_cap_or_a_full_context_stops_the_program_and_its_work_is_scored() {
    let model = ScriptedModel::start([Answer::bash(&format!("{SOLVE}; echo solved"))]);
    let run = mine(&TINY, &model).args(["--max-steps", "2"]).run().resolving(1);
    assert_eq!((run.only().result.stop, model.requests().len()), (Some(Stop::StepLimit), 2));
    assert_eq!(observations(run.only()), ["solved"; 2]);

    let model =
        ScriptedModel::start([Answer::bash(SOLVE), Answer::error(400, "prompt is too long")]);
    assert_eq!(mine(&TINY, &model).run().resolving(1).only().result.stop, Some(Stop::ContextLimit));

    let talk = format!("{SOLVE}; seq 10000 >/proc/$PPID/fd/1");
    let model = ScriptedModel::start([Answer::bash(&talk), Answer::NEVER]);
    let run = mine(&TINY, &model).args(["--timeout", "5"]).run().resolving(1);
    assert_eq!(run.only().result.stop, Some(Stop::TimeLimit));
    let printed = observations(run.only()).pop().unwrap();
    assert!(printed.starts_with("1\n2\n") && printed.ends_with("\n10000\n"), "{printed}");
    assert!(printed.contains("bytes omitted"));
}

#[test]
fn a_failing_provider_or_a_program_that_cannot_start_is_an_error_and_no_score() {
    for (status, tries) in [(401, 1), (503, 8)] {
        let model = ScriptedModel::start([Answer::error(status, "No.")]);
        let run = mine(&TINY, &model).args(["--retries", "0"]).run();
        let result = &run.only().result;
        assert_eq!(
            (result.status, model.requests().len()),
            (Status::Provider, tries),
            "{result:?}"
        );
    }
    // The faults take longer than the agent has.
    let model = ScriptedModel::answering(|count, _| match count {
        ..6 => {
            std::thread::sleep(Duration::from_secs(1));
            Answer::error(503, "No.")
        }
        6 => Answer::bash(SOLVE),
        _ => Answer::text("Done."),
    });
    let run = mine(&TINY, &model).args(["--timeout", "5", "--retries", "0"]).run().resolving(1);
    assert_eq!(run.only().result.stop, Some(Stop::Finished));

    let run = mine(&TINY, &model).file("mine.toml", "apis = ['chat']\nrun = 'absent'").run();
    let error = run.only().result.error.clone().unwrap();
    assert!(run.only().result.status == Status::Task && error.contains("not found"), "{error}");
}

#[test]
fn a_faulty_description_is_refused_before_any_trial() {
    let eval = Eval::new([&*TINY]);
    for (description, expected) in [
        ("apis = ['chat']\nrnu = ''", "a.toml:2: unknown field `rnu`"),
        ("apis = ['grpc']", "a.toml:1: choose chat"),
        ("apis = ['messages']\nrun = ''", "cannot speak that API"),
        ("apis = ['chat']\nrun = ''\ncommands.a = '{{'", "`a` is no template"),
        ("apis = ['chat']\nrun = ''\nimage = 'absent'", "the image absent, which is missing"),
        (
            "\u{feff}apis = ['Chat']\r\nrun = ''\r\ninstall = 'echo Oh.; false'",
            "installs a.toml exited",
        ),
    ] {
        std::fs::write(eval.path("a.toml"), description).unwrap();
        let words = "eval tasks.jsonl --out run --agent a.toml --model m --api chat";
        let message = eval.refusal(&format!("{words} --base-url http://127.0.0.1:1/v1"));
        assert!(message.contains(expected), "{message}");
    }
}

fn commands(trajectory: &Trajectory) -> Vec<&str> {
    trajectory.actions().filter_map(|action| action.command.as_deref()).collect()
}

/// A real program, and how a model has it run a command and end its turn.
struct Real {
    name: &'static str,
    api: Api,
    run: fn(&str) -> Answer,
    end: fn() -> Answer,
    /// Prints its own log of the session, if `cordon mine` reads that.
    print_log: Option<&'static str>,
}

impl Real {
    const OPENCODE: Self = Self {
        name: "opencode",
        api: Api::Chat,
        run: |command| Answer::call("bash", json!({"command": command, "description": "Work"})),
        end: || Answer::text("Done."),
        print_log: Some("opencode export $(opencode session list | grep -o 'ses_[[:alnum:]]*')"),
    };

    fn resolves_a_task(&self) {
        let model =
            ScriptedModel::start([(self.run)(&format!("{SOLVE}; echo solved")), (self.end)()]);
        let api = format!("{:?}", self.api);
        let eval = Eval::new([&*TINY]).agent(self.name).model(&model).args(["--api", &api]);
        let run = eval.run().resolving(1);
        let trajectory = trajectory(run.only());
        assert!(matches!(trajectory.steps[0], Step::System(_)));
        assert!(observations(run.only())[0].contains("solved"), "{:?}", observations(run.only()));
        assert_eq!(run.only().result.usage.output_tokens, 2 * Answer::OUTPUT_TOKENS);
        assert_eq!(run.only().result.stop, Some(Stop::Finished));
    }

    /// The second turn is in a fork, as an unprivileged user's.
    fn resumes_its_conversation(&self) {
        let turns = ["echo first >/tmp/note; echo noted", "cat /tmp/note"];
        let model =
            ScriptedModel::start(turns.map(|command| [(self.run)(command), (self.end)()]).concat());
        let (name, base_url) = ("scripted".to_owned(), Some(model.base_url().to_owned()));
        let choice = ModelChoice { name, base_url, api: Some(self.api), ..ModelChoice::default() };
        let agent = Cli::new(self.name, &choice, |_| None).expect("a shipped agent");
        let runtime = tokio::runtime::Runtime::new().expect("start a runtime");
        let messages = ["Take a note.", "Read it out."];
        let (trajectory, log) = runtime.block_on(converse(&agent, messages, self.print_log));
        if self.print_log.is_some() {
            let folder = folder_of(&[("log", &log)]);
            let recording = Recording::read(&folder.path().join("log")).expect(&log);
            assert_eq!(Vec::from_iter(recording.user_messages()), messages);
            assert_eq!(recording.directory, "/home/worker");
            let events = format!("{:?}", recording.events);
            // Once in the command, and again in its output.
            assert!(events.contains(turns[1]) && events.matches("noted").count() > 1, "{events}");
        }

        let second = &model.requests()[2];
        assert!(
            ["Take a note.", "noted", "Read it out."].iter().all(|words| second.mentions(words))
        );
        let said = json!(Vec::from_iter(
            trajectory.steps.iter().filter(|step| matches!(step, Step::User(_)))
        ));
        for message in ["Take a note.", "Read it out."] {
            assert_eq!(said.to_string().matches(message).count(), 1, "{said}");
        }
        let reading =
            trajectory.actions().find(|action| action.command.as_deref() == Some(turns[1]));
        assert!(reading.expect("the second command").observation.contains("first"));
    }
}

async fn converse(
    agent: &Cli,
    messages: [&str; 2],
    print_log: Option<&str>,
) -> (Trajectory, String) {
    let (client, registries) = (client(), Registries::from_env().expect("the host's registries"));
    agent.fetch(&client, &registries).await.expect("install the agent");
    let base = client.image(BASE).await.expect("the base image");
    let image = agent.equip(&client, "resume", base).await.expect("add the agent");
    let policy = Some(PolicyChoice::Named("sealed".into()));
    let options = SandboxOptions { policy, ..SandboxOptions::default() };
    let mut sandbox = client.create(&image, &options).await.expect("create a sandbox");
    sh(&sandbox, "useradd --create-home worker").await;
    let (mut trajectory, meter, environment) =
        (Trajectory::default(), Meter::default(), BTreeMap::new());
    let (limits, time) = (AgentLimits::default(), Duration::from_secs(300));
    for message in messages {
        let shell = Shell {
            sandbox: &sandbox,
            directory: "/home/worker",
            user: "worker",
            environment: &environment,
        };
        let allowance = Allowance { limits, time, meter: &meter, album: None };
        let stop = agent.turn(message, shell, allowance, &mut trajectory).await;
        assert_eq!(stop.expect("take a turn"), Stop::Finished);
        sandbox = sandbox
            .fork_one(&cordon_api::ForkOptions { files_only: true, ..Default::default() })
            .await
            .expect("fork");
    }
    let script = format!("PATH=$PATH:/cordon-agent/bin; {}", print_log.unwrap_or("true"));
    let log = sandbox.exec(&Command::shell(script).user("worker").cwd("/home/worker")).await;
    (trajectory, log.expect("read the log").stdout_text().into_owned())
}

#[test]
fn opencode_resolves_a_task_and_resumes_its_conversation() {
    Real::OPENCODE.resolves_a_task();
    Real::OPENCODE.resumes_its_conversation();
}

#[test]
#[ignore = "slow; see docs/agents.md"]
fn opencode_speaks_the_other_apis_too() {
    for api in [Api::Responses, Api::Messages] {
        Real { api, ..Real::OPENCODE }.resolves_a_task();
    }
}

#[test]
#[ignore = "slow; see docs/agents.md"]
fn claude_code_resolves_a_task_and_resumes_its_conversation() {
    let run = |command: &str| Answer::call("Bash", json!({"command": command}));
    let print_log = Some("find /cordon-agent/state ~ -path '*/projects/*.jsonl' -exec cat {} +");
    let agent = Real { name: "claude-code", api: Api::Messages, run, print_log, ..Real::OPENCODE };
    agent.resolves_a_task();
    agent.resumes_its_conversation();
}

#[test]
#[ignore = "slow; see docs/agents.md"]
fn codex_resolves_a_task_and_resumes_its_conversation() {
    let run = |command: &str| Answer::call("exec_command", json!({"cmd": command}));
    let print_log = Some("find /cordon-agent/state ~ -name 'rollout-*.jsonl' -exec cat {} +");
    let agent = Real { name: "codex", api: Api::Responses, run, print_log, ..Real::OPENCODE };
    agent.resolves_a_task();
    agent.resumes_its_conversation();
}

#[test]
#[ignore = "slow; see docs/agents.md"]
fn mini_swe_agent_resolves_a_task_and_resumes_its_conversation() {
    let end = || Answer::bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT");
    let agent =
        Real { name: "mini-swe-agent", api: Api::Chat, run: Answer::bash, end, print_log: None };
    agent.resolves_a_task();
    agent.resumes_its_conversation();
}

#[test]
fn a_run_that_ends_leaves_another_runs_image_alone() {
    const MEMORY: u64 = 1237 << 20;
    let waiting = ScriptedModel::start([Answer::NEVER]);
    let mut slow = mine(&TINY, &waiting).args(["--memory", &MEMORY.to_string()]);
    let mut running = slow.spawn();
    waiting.wait_for_requests(1);
    mine(&TINY, &ScriptedModel::start([Answer::text("Done.")])).run().resolving(0);

    let sandboxes: Vec<SandboxInfo> = serde_json::from_value(slow.json("ls --json")).unwrap();
    let its = sandboxes.iter().find(|sandbox| sandbox.limits.memory_bytes == MEMORY).unwrap();
    running.kill().and_then(|()| running.wait()).unwrap();
    stdout_of(&mut slow.beside(&format!("image rm {}", its.image)));
}
