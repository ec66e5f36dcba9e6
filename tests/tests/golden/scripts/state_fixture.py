"""Generates state.tar.gz and checks/state.jsonl."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from harness import Workspace, create_workspace

BOOT_ID_PLACEHOLDER = "BOOT_ID"
# The time to live of the sandbox that create_state.sh calls `expired`.
TTL_SECS = 30
TAR = ["tar", "--xattrs", "--xattrs-include=*", "--numeric-owner", "--gzip"]
SEND_DATA = json.dumps({"Send": {"pattern": "/data", "exclude": []}})


def remove_host_specific_trees(state: Path) -> None:
    """Empties the layer of the base image, and CRIU's images."""
    images = [json.loads(path.read_text()) for path in state.glob("images/*.json")]
    snapshots = [json.loads(path.read_text()) for path in state.glob("snapshots/*.json")]
    checkpoints = [snapshot["seed"]["checkpoint"] for snapshot in snapshots]
    trees = [it["layers"][0]["tree"] for it in images if it["name"].startswith("base")]
    trees += [checkpoint["images"]["tree"] for checkpoint in checkpoints if checkpoint]
    for tree in trees:
        shutil.rmtree(state / "trees" / tree)
        (state / "trees" / tree).mkdir()


def rename_sandbox_records(state: Path, suffix: str) -> None:
    for record in list(state.glob("sandboxes/*")):
        record.rename(record.with_suffix(f".{suffix}"))


def create_archive(workspace: Workspace, archive: Path) -> dict[str, str]:
    """Returns the ids of the sandboxes and snapshots in the archive, by their role."""
    state = workspace.state_directory
    with workspace.run_daemon("--keep-sandboxes"):
        workspace.import_base()
        process = workspace.run(f"create_state.sh {state}")
        if process.returncode:
            raise RuntimeError(f"create_state.sh failed: {process.stderr}")
    ids: dict[str, str] = json.loads((workspace.directory / "ids.json").read_text())
    shutil.copy(workspace.directory / "running-sandbox.json", state / "sandboxes" / ids["running"])
    rename_sandbox_records(state, BOOT_ID_PLACEHOLDER)
    remove_host_specific_trees(state)
    subprocess.run([*TAR, "--sort=name", "-cf", archive, "-C", state, "."], check=True)
    # Only a daemon that exits without --keep-sandboxes removes its cgroup.
    with workspace.run_daemon():
        return ids


def list_files(sandbox: str) -> str:
    return f"cordon exec -u 0 {sandbox} -- /dev/cordon-init '{SEND_DATA}' | to_json.py tar"


def in_new_sandbox(creation: str, command: str) -> str:
    return f"id=$(cordon {creation}); {command}; cordon rm $id >&2"


def build_commands(ids: dict[str, str]) -> list[str]:
    changed = ids["changed"]
    snapshots = [ids["first_snapshot"], ids["second_snapshot"]]
    images = ["imported", "built", "committed"]
    creations = [f"create {image}" for image in images] + [f"fork {it}" for it in snapshots]
    show_settings = "cordon inspect $id | to_json.py json image policy limits owner"
    return [
        (
            f"timeout 60 bash -c 'while cordon ls -q | grep -q {ids['expired']}; do sleep 0.1; done'"
            "; cordon ls --json"
        ),
        "cordon snapshot ls --json",
        "cordon image ls --json | to_json.py json name id layers config",
        list_files(changed),
        f"cordon cp {changed}:/dev/shm/file shm-file; to_json.py lines <shm-file",
        in_new_sandbox(f"fork {changed}", list_files("$id")),
        *(in_new_sandbox(creation, list_files("$id")) for creation in creations),
        in_new_sandbox(f"fork {snapshots[0]}", show_settings),
        in_new_sandbox(f"fork --files-only {ids['live_snapshot']}", show_settings),
        # The base layer has no shell, so the build succeeds only if each step is in the cache.
        "cordon image build -t rebuilt state/context --json | to_json.py json id layers config",
        (
            f"cordon rm {changed} {' '.join(snapshots)} {ids['live_snapshot']} >&2"
            f"; cordon image rm base rebuilt {' '.join(images)} >&2; cordon image prune >&2"
            "; (cordon ls -q; cordon snapshot ls -q; cordon image ls -q) | to_json.py lines"
        ),
    ]


def generate(output_directory: Path) -> None:
    archive = output_directory / "state.tar.gz"
    with create_workspace() as workspace:
        ids = create_archive(workspace, archive)
    time.sleep(TTL_SECS)
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with create_workspace() as workspace:
        subprocess.run([*TAR, "-xf", archive, "-C", workspace.state_directory], check=True)
        rename_sandbox_records(workspace.state_directory, boot_id)
        with workspace.run_daemon():
            workspace.record_checks(build_commands(ids), output_directory / "checks/state.jsonl")
