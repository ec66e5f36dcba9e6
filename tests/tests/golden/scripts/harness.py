"""Runs a release's programs, and records what they print."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import inputs

SCRIPTS = Path(__file__).resolve().parent
REPOSITORY = SCRIPTS.parents[3]
DAEMON_SCRIPTS = REPOSITORY / "runtimed/scripts"
START_TIMEOUT_SECS = 120


class Workspace:
    """A directory with the inputs, and with the socket and the state of a private daemon."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.daemon_directory = directory / "daemon"
        self.state_directory = self.daemon_directory / "state"
        self.environment = os.environ | {
            "CORDON_SOCKET": str(self.daemon_directory / "socket"),
            "CORDON_OFFLINE": "1",
            "CORDON_IMAGE_SETTINGS": "/dev/null",
            "NO_PROXY": "127.0.0.1",
        }
        self.state_directory.mkdir(parents=True)
        (self.daemon_directory / "config.toml").touch()
        for name, text in inputs.FILES.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)

    def run(self, command: str) -> subprocess.CompletedProcess[str]:
        """Runs a bash command. Status 1, which means an incomplete run, is not a failure."""
        process = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command],
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode not in (0, 1):
            raise RuntimeError(f"`{command}` exited with {process.returncode}: {process.stderr}")
        return process

    def record_checks(self, commands: list[str], path: Path) -> None:
        """Writes each command with its exit status and its JSON output, as JSON Lines."""
        path.parent.mkdir(exist_ok=True)
        with path.open("w") as file:
            for command in commands:
                process = self.run(command)
                if not process.stdout:
                    raise RuntimeError(f"`{command}` printed nothing: {process.stderr}")
                output = json.loads(process.stdout.replace(str(self.directory), "$WORKSPACE"))
                check = {"command": command, "status": process.returncode, "output": output}
                print(json.dumps(check, separators=(",", ":")), file=file)

    def import_base(self) -> None:
        archive = REPOSITORY / "target/images/base.tar"
        self.run(f"cordon image import {archive} --name base").check_returncode()

    @contextmanager
    def run_daemon(self, *options: str) -> Iterator[None]:
        command = [DAEMON_SCRIPTS / "private-daemon", self.daemon_directory, "runtimed", *options]
        with subprocess.Popen([str(word) for word in command]) as daemon:
            try:
                self.wait_for_daemon()
                yield
            finally:
                daemon.terminate()

    def wait_for_daemon(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECS
        while time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as connection:
                if connection.connect_ex(self.environment["CORDON_SOCKET"]) == 0:
                    return
            time.sleep(0.05)
        raise TimeoutError((self.daemon_directory / "log").read_text())

    @contextmanager
    def run_model(self, failure_count: int = 0) -> Iterator[str]:
        """Serves the scripted model at the URL that it yields and sets as MODEL_URL."""
        command = [str(SCRIPTS / "model_server.py"), str(failure_count)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:
            assert server.stdout
            self.environment["MODEL_URL"] = server.stdout.readline().strip()
            yield self.environment["MODEL_URL"]


@contextmanager
def create_workspace() -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="cordon.", dir="/var/tmp") as directory:
        os.chmod(directory, 0o711)
        yield Workspace(Path(directory))
