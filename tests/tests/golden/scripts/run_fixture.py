"""Generates runs/, rubrics/, image-ids.json, and the checks of runs and digests."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import inputs
from harness import Workspace, create_workspace

URL_PLACEHOLDER = "http://127.0.0.1:0/v1"
MODEL = "--base-url $MODEL_URL --price input=3,output=15 --model"
# The files that a trial writes after each of its two progress markers.
FILES_AFTER_MARKER = {
    "tested.json": ["review.json", "judgement.json", "result.json"],
    "work.json": ["test_output.txt", "verdict.json", "result.json"],
}


@dataclass
class Run:
    """A run, and the state to which its trials are rolled back. A trial is `TASK/ATTEMPT`."""

    name: str
    arguments: str
    not_started: list[str] = field(default_factory=list)
    # The last marker that each interrupted trial wrote.
    interrupted: dict[str, str] = field(default_factory=dict)
    model_failure_count: int = 0
    exports: list[str] = field(default_factory=list)

    def build_command(self) -> str:
        return f"cordon {self.arguments} --out runs/{self.name} -j 1"


HISTORY = Run("history", f"eval row.jsonl {MODEL} agent -k 2")
RUNS = [
    Run(
        "rows-script",
        "eval rows.jsonl --agent script:agent.sh -k 2",
        not_started=["pro/2", "rebench/2"],
        interrupted={"swe-bench/2": "work.json"},
    ),
    Run(
        "rows-bash",
        f"eval row.jsonl {MODEL} agent -k 4 --retries 1 --max-cost 5 --param top_p=0.5",
        not_started=["swe-bench/4"],
        interrupted={"swe-bench/3": "work.json"},
        model_failure_count=2,
        exports=["chat"],
    ),
    Run(
        "harbor-script",
        "eval harbor --agent script:agent.sh -k 2",
        not_started=["cloned-tool/2", "embedded-patch/2", "git-init/2"],
        interrupted={"patch-graded/2": "work.json"},
    ),
    Run(
        "together",
        f"eval together {MODEL} agent -k 3 --simulate-user --user-model user"
        " --judge --judge-model judge --rubrics rubrics",
        not_started=["session/3"],
        interrupted={"session/2": "tested.json"},
        exports=["chat"],
    ),
    Run(
        "collect",
        f"collect row.jsonl {MODEL} collected -k 3 --history runs/history"
        " --collector-model collector --candidates 2",
        not_started=["swe-bench/3"],
        interrupted={"swe-bench/2": "work.json"},
        exports=["chat", "preferences"],
    ),
    Run("regrade", "grade row.jsonl --run runs/history", not_started=["swe-bench/2"]),
]


def execute(workspace: Workspace, run: Run) -> None:
    """Completes the run, then deletes what it would not have written before an interruption."""
    with workspace.run_model(run.model_failure_count) as url:
        workspace.run(run.build_command())
    directory = workspace.directory / "runs" / run.name
    for path in directory.rglob("*.json"):
        path.write_text(path.read_text().replace(url, URL_PLACEHOLDER))
    for trial in run.not_started:
        shutil.rmtree(directory / "trials" / trial)
    for trial, marker in run.interrupted.items():
        if not (directory / "trials" / trial / marker).exists():
            raise RuntimeError(f"trial {trial} of {run.name} wrote no {marker}")
        for name in FILES_AFTER_MARKER[marker]:
            (directory / "trials" / trial / name).unlink()


def build_read_commands(run: Run) -> list[str]:
    path = f"runs/{run.name}"
    export = f"cordon export {path} --format"
    page_keys = ["steps", "patch", "verdict", "log", "turns", "tags", "occasions", "judgement"]
    page_paths = [f"trials.{key}" for key in page_keys] + ["overview.runs.trials"]
    commands = [
        f"cordon report {path} --json",
        f"cordon report {path} --analysis --json",
        f"cordon audit {path} --json",
        f"{export} csv | to_json.py csv",
        f"{export} predictions --attempt 1 --benchmark swe-bench | to_json.py jsonl",
        f"{export} report --attempt 1",
        f"{export} tests --attempt 1",
        f"cordon report {path} --html page; to_json.py page {' '.join(page_paths)} <page",
    ]
    return commands + [f"{export} {name} | to_json.py jsonl" for name in run.exports]


def build_resume_command(run: Run) -> str:
    keys = ["task", "attempt", "status", "resolved", "score", "rubric", "retried"]
    paths = [f"trials.{key}" for key in keys] + ["summary.complete"]
    return f"{run.build_command()} --json | to_json.py json {' '.join(paths)}"


def build_digest_commands() -> list[str]:
    def plan(arguments: str, paths: str) -> str:
        return f"cordon {arguments} --dry-run --json | to_json.py json {paths}"

    sources = ["rows.jsonl", "row-variants.jsonl", "harbor", "harbor-variants", "together"]
    task_paths = "tasks.id tasks.digest tasks.image tasks.limits unsupported"
    policies = ["sealed", "denylist", "offline", "open", "state/policy.toml"]
    model_agents = ["bash", "claude-code", "codex", "mini-swe-agent", "opencode"]
    model = f"--model agent --base-url {URL_PLACEHOLDER}"
    agents = ["script:agent.sh"] + [f"{agent} {model}" for agent in model_agents]
    agent_paths = "agent agent_digest tasks.agent_policy"
    return [
        *(plan(f"eval {source} --agent nop", task_paths) for source in sources),
        *(plan(f"eval row.jsonl --agent nop --policy {it}", agent_paths) for it in policies),
        *(plan(f"eval row.jsonl --agent {agent}", agent_paths) for agent in agents),
        plan("grade row.jsonl --predictions predictions.jsonl", agent_paths),
    ]


def record_run_checks(workspace: Workspace, run: Run, checks: Path) -> None:
    workspace.record_checks(build_read_commands(run), checks / f"read-{run.name}.jsonl")
    with workspace.run_model() as url:
        if "$MODEL_URL" in run.arguments:
            manifest = workspace.directory / "runs" / run.name / "run.json"
            manifest.write_text(manifest.read_text().replace(URL_PLACEHOLDER, url))
        workspace.record_checks([build_resume_command(run)], checks / f"resume-{run.name}.jsonl")


def generate(output_directory: Path) -> None:
    checks = output_directory / "checks"
    with create_workspace() as workspace, workspace.run_daemon():
        workspace.import_base()
        workspace.run(f"cordon image build -t {inputs.IMAGE} image").check_returncode()
        workspace.record_checks(build_digest_commands(), checks / "digests.jsonl")
        for run in [HISTORY, *RUNS]:
            execute(workspace, run)
        for name in ["runs", "rubrics"]:
            shutil.copytree(workspace.directory / name, output_directory / name, dirs_exist_ok=True)
        images = json.loads(workspace.run("cordon image ls --json").stdout)
        image_ids = json.dumps({image["name"]: image["id"] for image in images}, indent=2)
        (output_directory / "image-ids.json").write_text(image_ids + "\n")
        for run in RUNS:
            record_run_checks(workspace, run, checks)
