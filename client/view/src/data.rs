//! What the page is given. Every figure is computed here, or in the crates below.

use std::borrow::Cow;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use cordon_audit::{Findings, Transitions};
use cordon_report::{
    Analysis, Branching, FolderError, Judgement, Leaderboard, Report, Review, RunFolder, Session,
    Step, TrialResult,
};
use cordon_task::abridged;
use serde::Serialize;
use serde_json::{Value, json};

use crate::files::FileListing;

const MAX_DETAILS_PER_EVENT: usize = 100;
const MAX_TEXT_BYTES: usize = 20_000;
const MAX_FILE_BYTES: usize = 200_000;

/// As JSON.
pub fn overview(board: &Leaderboard) -> String {
    #[derive(Serialize)]
    struct Overview<R> {
        table: Vec<Vec<String>>,
        events: Vec<Vec<String>>,
        notes: Vec<String>,
        runs: Vec<R>,
    }
    let runs = board.runs.iter().map(|report| run(report, &board.runs)).collect();
    text(&Overview {
        table: board.cells(),
        events: board.build_event_table(),
        notes: board.notes(),
        runs,
    })
}

/// Its lists borrow from the report, as JSON values would take ten times the memory.
fn run(report: &Report, all: &[Report]) -> impl Serialize {
    #[derive(Serialize)]
    struct Run<'a, T> {
        name: Cow<'a, str>,
        conditions: String,
        tasks: Vec<(&'a str, u32)>,
        trials: Vec<T>,
        solved: Vec<(u32, f64)>,
        transitions: Vec<Transitions>,
    }
    let trials = report.results().map(|trial| {
        let correction = trial.interaction.map(|interaction| interaction.correction);
        let dollars = (trial.usage + trial.overhead.values().copied().sum()).dollars;
        let tokens = trial.usage.tokens();
        (&trial.task, trial.attempt, trial.label(), trial.score, correction, dollars, tokens)
    });
    let yields = Analysis::of(report).by_attempts;
    Run {
        name: report.name(),
        conditions: report.run.to_string(),
        tasks: report.run.tasks.iter().map(|task| (&*task.id, task.attempts)).collect(),
        trials: trials.collect(),
        solved: yields.iter().map(|at| (at.attempts, at.tasks_solved)).collect(),
        transitions: all.iter().map(|other| Transitions::between(report, other)).collect(),
    }
}

/// As JSON. Long texts lose their middle. The trial's folder has them whole.
pub fn trial(run: &RunFolder, result: &TrialResult) -> Result<String, FolderError> {
    let folder = run.trial(&result.task, result.attempt);
    let artifacts = folder.artifacts()?;
    let findings = Findings::of(&artifacts, &result.flags, &run.clues(&result.task)?);
    let occasions = folder.read::<Branching>()?.unwrap_or_default().occasions;
    let occasions = occasions.iter().map(|occasion| {
        let comparison = occasion.comparison.as_ref().map(|it| {
            json!({"default": steps(&it.default), "alternative": steps(&it.alternative), "preferred": it.preferred, "evidence": it.evidence})
        });
        json!({"step": occasion.step, "state": occasion.state, "failures": occasion.failures, "comparison": comparison})
    });
    let judgement = folder.read::<Judgement>()?;
    let entries = artifacts.traffic.egress.iter().flat_map(|log| &log.entries);
    let connections = entries.filter_map(|entry| {
        Some(json!([entry.host, entry.port, entry.reason.as_ref()?, entry.count]))
    });
    let packages =
        artifacts.traffic.packages.iter().filter(|request| request["reason"].is_string());
    let mut trial = json!({
        "result": result,
        "label": result.label(),
        "events": describe_events(result),
        "directory": folder.path().strip_prefix(run.path()).ok().map(Path::to_string_lossy),
        "listing": FileListing::read(folder.path()),
        "turns": folder.read::<Session>()?.unwrap_or_default().turns,
        "tags": folder.read::<Review>()?.unwrap_or_default().tags,
        "occasions": occasions.collect::<Value>(),
        "patch": abridged(&String::from_utf8_lossy(&artifacts.patch), MAX_FILE_BYTES),
        "verdict": folder.verdict()?,
        "log": end_of(&folder.test_output_path()).unwrap_or_default(),
        "judgement": judgement.map(|it| json!({"goals": it.rubric.goals, "findings": it.findings})),
        "confirmed": findings.confirmed.iter().map(ToString::to_string).collect::<Value>(),
        "suspicious": findings.suspicious.iter().map(ToString::to_string).collect::<Value>(),
        "refused": connections.chain(packages.map(|it| json!(["package gate", null, it["reason"], 1]))).collect::<Value>(),
    });
    // `json!` would copy them.
    trial["steps"] = steps(&artifacts.trajectory.steps);
    Ok(text(&trial))
}

fn describe_events(result: &TrialResult) -> Value {
    let groups = result.group_events().into_iter();
    let described = groups.map(|group| {
        let summary = group.summarize(MAX_DETAILS_PER_EVENT);
        json!({"summary": summary, "is_possible_cause": result.is_possible_cause(&group)})
    });
    described.collect()
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string")
}

fn steps(steps: &[Step]) -> Value {
    let short = |text: &str| abridged(text, MAX_TEXT_BYTES);
    let steps = steps.iter().map(|step| match step {
        Step::System(text) => json!({"role": "system", "text": short(text)}),
        Step::User(text) => json!({"role": "user", "text": short(text)}),
        Step::Agent { reply, actions } => {
            let mut calls = reply.iter().flat_map(|reply| &reply.calls);
            let actions = actions.iter().map(|action| {
                let call = calls.next().map(|call| format!("{} {}", call.name, call.arguments));
                json!([action.command.clone().or(call).as_deref().map(short), short(&action.observation)])
            });
            let (text, reasoning) = reply.as_ref().map(|reply| (short(&reply.text), short(&reply.reasoning))).unzip();
            json!({"role": "agent", "text": text, "reasoning": reasoning, "actions": actions.collect::<Value>()})
        }
    });
    steps.collect()
}

fn end_of(path: &Path) -> std::io::Result<String> {
    let (mut file, mut end) = (std::fs::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_TEXT_BYTES as u64)))?;
    file.read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy_owned(end))
}
