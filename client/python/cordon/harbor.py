"""A Harbor environment: `harbor run -e cordon.harbor:CordonEnvironment`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from pydantic import Field

from cordon import AsyncSandbox, CordonError, aio, sealed_name
from cordon._calls import call

_ROOT = "0"
_DEFAULT_DISK_MB = 32 << 10
# Docker reports each of these as the command's own failure, with this status.
_CANNOT_START = {
    "command_not_found": 127,
    "file_not_found": 127,
    "not_executable": 126,
    "permission_denied": 126,
    "unknown_user": 126,
}


class RuntimeRequestError(Exception):
    """Harbor goes by this name. It tries the trial again, and counts no reward for it."""


@contextmanager
def _failing_as(kind: type[Exception]) -> Iterator[None]:
    """Harbor takes an error that it does not know for the agent's own failure."""
    try:
        yield
    except CordonError as error:
        if isinstance(error, OSError) and kind is RuntimeRequestError:
            raise
        raise kind(str(error)) from error


class CordonOptions(EnvironmentOptions):
    """What `--ek` may set."""

    policy: str = Field(default="denylist", description="The policy for a public network.")
    sealed: bool = Field(default=False, description="Use the images that `cordon seal` made.")


class CordonEnvironment(BaseEnvironment):
    options_model = CordonOptions
    options: CordonOptions
    _started: AsyncSandbox | None = None

    @staticmethod
    def type() -> str:
        return "cordon"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            dynamic_network_policy=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def sandbox(self) -> AsyncSandbox:
        if self._started is None:
            raise RuntimeRequestError("the sandbox is not running")
        return self._started

    def _validate_definition(self) -> None:
        if (self.environment_dir / "docker-compose.yaml").exists():
            raise ValueError("the task needs Docker Compose, and a sandbox is one machine")
        if not (
            self.task_env_config.docker_image or (self.environment_dir / "Dockerfile").exists()
        ):
            raise FileNotFoundError(
                f"{self.environment_dir} has no Dockerfile, and no image is named"
            )
        if self._host_mounts:
            raise ValueError("a sandbox cannot mount the host's directories")

    async def start(self, force_build: bool) -> None:
        with _failing_as(SandboxBuildFailedError):
            image = await self._image(force_build)
            memory_mb, disk_mb = self._effective_memory_mb, self._effective_storage_mb or 0
            self._started = await AsyncSandbox.create(
                image,
                policy=self._policy_for(self.network_policy),
                allow=self.network_policy.allowed_hosts,
                cpus=self._effective_cpus,
                memory_bytes=memory_mb << 20 if memory_mb else None,
                # Docker holds a task to no such limit, so it is only ever raised.
                disk_bytes=disk_mb << 20 if disk_mb > _DEFAULT_DISK_MB else None,
            )
            await self._start_entrypoint(image)
            if workdir := self.task_env_config.workdir:
                await self._make_directory(workdir)
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        if not self.options.sealed:
            await self._upload_environment_dir_after_start()

    async def _start_entrypoint(self, image: str) -> None:
        """Tasks start their services in it. Its arguments are those that Docker would be given."""
        if entrypoint := (await call(None, {"entrypoint": {"image": image}})).value:
            in_background = ["bash", "-c", '"$@" &>/dev/null &', "bash"]
            command = [*in_background, *entrypoint, "sh", "-c", "sleep infinity"]
            await self.sandbox.exec(command, env=self._startup_env())

    async def _image(self, force_build: bool) -> str:
        if self.options.sealed:
            return sealed_name(self.environment_dir.resolve().parent.name)
        prebuilt = self.task_env_config.docker_image
        if prebuilt and not (force_build and (self.environment_dir / "Dockerfile").exists()):
            return await aio.pull(prebuilt)
        return await aio.build(
            f"harbor/{self.environment_id}", self.environment_dir, no_cache=force_build
        )

    def _policy_for(self, network: NetworkPolicy) -> str:
        return self.options.policy if network.network_mode == NetworkMode.PUBLIC else "offline"

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        with _failing_as(RuntimeRequestError):
            await self.sandbox.set_policy(
                self._policy_for(network_policy), allow=network_policy.allowed_hosts
            )

    async def stop(self, delete: bool) -> None:
        sandbox, self._started = self._started, None
        if sandbox:
            with _failing_as(RuntimeRequestError):
                await sandbox.remove()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """As in Harbor's Docker environment, the output is one stream and a timeout an error."""
        user = self._resolve_user(user)
        with _failing_as(RuntimeRequestError):
            try:
                result = await self.sandbox.exec(
                    ["bash", "-c", command],
                    cwd=cwd or self.task_env_config.workdir,
                    env=self._merge_env(env),
                    timeout=timeout_sec or None,
                    user=None if user is None else str(user),
                    merge_stderr=True,
                )
            except CordonError as error:
                if error.kind not in _CANNOT_START:
                    raise
                return ExecResult(stdout=str(error), return_code=_CANNOT_START[error.kind])
        if (log := self._output_callback()) and result.stdout:
            await log(result.stdout, "stdout")
        if result.outcome == "timed_out":
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        return ExecResult(stdout=result.stdout, return_code=result.status)

    async def _make_directory(self, path: str) -> None:
        await self.sandbox.exec(["mkdir", "-p", "--", path], user=_ROOT, cwd="/")

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        with _failing_as(RuntimeRequestError):
            await self._make_directory(str(PurePosixPath(target_path).parent))
            await self.sandbox.upload(Path(source_path).resolve(), target_path, user=_ROOT)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        with _failing_as(RuntimeRequestError):
            await self._make_directory(target_dir)
            await self.sandbox.upload(f"{source_dir}/.", target_dir, user=_ROOT)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        with _failing_as(RuntimeRequestError):
            contents = await self.sandbox.read(source_path, user=_ROOT)
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        Path(target_path).write_bytes(contents)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        target = Path(target_dir).resolve()
        target.mkdir(parents=True, exist_ok=True)
        with _failing_as(RuntimeRequestError):
            await self.sandbox.download(f"{source_dir}/.", target, user=_ROOT)
        # Harbor reads and writes these files, and a link could lead it to any of the host's.
        for path in target.rglob("*"):
            if path.is_symlink() and not path.resolve().is_relative_to(target):
                path.unlink()
