"""Usage: cordon-ray eval|collect TASKS --out RUN [OPTION...]

Spreads a run over the Ray cluster that RAY_ADDRESS names. A node's own `cordon` runs each shard,
and this one merges it into RUN. The same command resumes the run.
"""

import argparse
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

POLL_SECONDS = 0.2
# Each shard reads every task, so their number must not grow with the tasks' for ever.
MAX_SHARDS = 1000
Usage = dict[str, Any]


def cordon(*arguments: str, accepted: tuple[int, ...] = (0,)) -> Any:
    done = subprocess.run(
        ["cordon", *arguments, "--json"], capture_output=True, text=True, check=False
    )
    if done.returncode not in accepted:
        raise SystemExit(done.stderr.strip())
    return json.loads(done.stdout)


class Ledger:
    """What every shard has spent, those on lost nodes too."""

    def __init__(self, caps: dict[str, float | None], earlier: Usage) -> None:
        self.caps = caps
        self.earlier = earlier
        self.spent: dict[str, Usage] = {}
        self.started = time.monotonic()
        self.is_halted = False

    def halt(self) -> None:
        self.is_halted = True

    def note_provider_error(self) -> None:
        """A bad key would fail every task in turn."""
        if not any(usage.get("replies") for usage in self.spent.values()):
            self.halt()

    def may_go_on(self, shard: str, spent: Usage) -> bool:
        self.spent[shard] = spent
        totals: Counter[str] = Counter()
        for usage in [self.earlier, *self.spent.values()]:
            totals.update({name: count or 0 for name, count in usage.items()})
        used = {
            "steps": totals["replies"],
            "tokens": totals["input_tokens"] + totals["output_tokens"],
            "dollars": totals["dollars"],
            "seconds": time.monotonic() - self.started,
        }
        is_within = all(cap is None or used[name] < cap for name, cap in self.caps.items())
        return is_within and not self.is_halted


def pack(folder: Path, names: list[Path]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        for name in names:
            archive.add(folder / name, name)
    return packed.getvalue()


def unpack(packed: bytes, folder: str) -> None:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")


def take_up(begun: bytes, out: str) -> None:
    """A merge counts spending by the shard's id, so each shard needs its own."""
    unpack(begun, out)
    manifest = Path(out, "run.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"id": uuid.uuid4().hex}))


def run_shard(
    arguments: list[str], directory: str, begun: bytes | None, ledger: Any
) -> tuple[bytes | None, str]:
    """Returns the shard's folder as a tar file, and what its `cordon` had to say."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as said:

        def may_go_on() -> bool:
            path = Path(out, "spent.json")
            spent = json.loads(path.read_text()) if path.exists() else {}
            return bool(ray.get(ledger.may_go_on.remote(out, spent)))

        if not may_go_on():
            return None, ""
        if begun:
            take_up(begun, out)
        # It goes when this worker does. Ray starts workers with SIGINT blocked.
        tied = ["env", "--default-signal=INT", "setpriv", "--pdeathsig", "INT"]
        command = [*tied, "cordon", *arguments, "--out", out]
        with subprocess.Popen(
            command, cwd=directory, stdout=subprocess.DEVNULL, stderr=said
        ) as process:
            while process.returncode is None:
                try:
                    process.wait(POLL_SECONDS)
                except subprocess.TimeoutExpired:
                    pass
                if not may_go_on():
                    process.send_signal(signal.SIGINT)
        said.seek(0)
        if not Path(out, "run.json").exists():
            return None, said.read()
        results = Path(out).glob("trials/*/*/result.json")
        if any(json.loads(path.read_bytes())["status"] == "provider" for path in results):
            ray.get(ledger.note_provider_error.remote())
        return pack(Path(out), [Path()]), said.read()


def list_images() -> list[str]:
    return [image["name"] for image in cordon("image", "ls")]


def images_by_node() -> dict[str, list[str]]:
    nodes = [
        node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
    ]
    listing = ray.remote(list_images)
    asked = [listing.options(num_cpus=0, scheduling_strategy=on(node)).remote() for node in nodes]
    return dict(zip(nodes, ray.get(asked), strict=True))


def best_stocked(images: dict[str, list[str]], wanted: set[str]) -> list[str]:
    """The nodes that have the most of a shard's images."""
    held = {node: len(wanted.intersection(names)) for node, names in images.items()}
    most = max(held.values(), default=0)
    return [node for node, count in held.items() if count == most]


def on(node: str) -> NodeAffinitySchedulingStrategy:
    """Any other will do once that node is lost."""
    return NodeAffinitySchedulingStrategy(node, soft=True)


def merge_as_they_end(pending: list[Any], out: str, ledger: Any) -> None:
    is_interrupted = False
    while pending:
        try:
            [ended], pending = ray.wait(pending)
        except KeyboardInterrupt:
            if is_interrupted:
                raise
            # The shards then stop, and send back the trials that they have finished.
            is_interrupted = True
            ledger.halt.remote()
            continue
        try:
            shard, said = ray.get(ended)
        except ray.exceptions.RayError as error:
            shard, said = None, f"cordon-ray: a shard was lost: {error}\n"
        print(said, end="", file=sys.stderr)
        if shard:
            with tempfile.TemporaryDirectory() as folder:
                unpack(shard, folder)
                cordon("merge", folder, "--out", out, accepted=(0, 1))


def spread(arguments: list[str], out: str) -> None:
    # Which images there are is for each node to find out.
    plan = cordon(*arguments, "--out", out, "--dry-run", "--socket", os.devnull)
    if plan["unsupported"] and "--skip-unsupported" not in arguments:
        raise SystemExit("cordon-ray: cannot run {id}: {reason}".format(**plan["unsupported"][0]))
    begun: dict[str, Any] = (
        cordon("report", out)
        if Path(out, "run.json").exists()
        else {"trials": [], "summary": {"spent": {}}}
    )
    scored = Counter(trial["task"] for trial in begun["trials"] if trial["status"] == "scored")
    folders = {trial["task"]: Path(trial["dir"]).parent.name for trial in begun["trials"]}

    ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), log_to_driver=False)
    # The head is the one node that a cluster cannot outlive.
    head = {"node:__internal_head__": 0.001}
    ledger = (
        ray.remote(Ledger)
        .options(num_cpus=0, resources=head)
        .remote(plan["caps"] | {"seconds": plan["timeout_secs"]}, begun["summary"]["spent"])
    )
    images, pending = images_by_node(), []
    count = min(len(plan["tasks"]), MAX_SHARDS)
    for place in range(count):
        tasks = plan["tasks"][place::count]
        if all(scored[task["id"]] >= task["attempts"] for task in tasks):
            continue
        holders = best_stocked(images, {task["image"] for task in tasks})
        strategy = on(holders[place % len(holders)]) if 0 < len(holders) < len(images) else "SPREAD"
        shard = [*arguments, "--shard", f"{place + 1}/{count}"]
        job = ray.remote(run_shard).options(scheduling_strategy=strategy)
        done = [Path("trials", folders[task["id"]]) for task in tasks if scored[task["id"]]]
        earlier = pack(Path(out), [Path("run.json"), *done]) if done else None
        pending.append(job.remote(shard, os.getcwd(), earlier, ledger))
    merge_as_they_end(pending, out, ledger)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--out", required=True)
    parser.add_argument("--json", action="store_true")
    known, arguments = parser.parse_known_args()
    if arguments[:1] not in (["eval"], ["collect"]):
        parser.error("name eval or collect first")
    # Ray prints the news of a lost node where the report belongs.
    stdout = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    spread(arguments, known.out)
    # Merging a run into itself only reports on it, and says whether it is complete.
    report = ["cordon", "merge", known.out, "--out", known.out, *(["--json"] if known.json else [])]
    return subprocess.run(report, stdout=stdout, check=False).returncode
