"""These need a daemon in the tests' own network, where a code host's name answers too."""

import pytest
from cordon.harbor import CordonEnvironment, RuntimeRequestError
from harbor.models.task.config import EnvironmentConfig, NetworkMode, NetworkPolicy
from harbor.models.trial.error_policy import policy_for
from harbor.models.trial.paths import TrialPaths


@pytest.fixture
async def environment(tmp_path):
    config = EnvironmentConfig(docker_image="base")
    environment = CordonEnvironment(
        tmp_path / "none", "task", "session", TrialPaths(tmp_path), config
    )
    await environment.start(force_build=False)
    yield environment
    await environment.stop(delete=True)


async def test_each_phase_has_its_own_network(environment):
    async def reached():
        result = await environment.exec("curl -sf allowed.example; curl -sf github.com")
        return result.stdout

    assert await reached() == "this is allowed.example"
    await environment.set_network_policy(
        NetworkPolicy(network_mode=NetworkMode.ALLOWLIST, allowed_hosts=["github.com"])
    )
    assert await reached() == "this is github.com"
    await environment.set_network_policy(NetworkPolicy(network_mode=NetworkMode.NO_NETWORK))
    assert not await reached()


async def test_commands_end_as_they_do_in_docker(environment):
    logged = []

    async def log(text, stream):
        logged.append(text)

    with environment.scoped_output_callback(log):
        result = await environment.exec("echo out; echo error >&2; exit 3")
    assert (result.stdout, result.return_code, logged) == ("out\nerror\n", 3, [result.stdout])
    assert (await environment.exec("true", cwd="/absent")).return_code == 127
    assert (await environment.exec("true", user="absent")).return_code == 126


def test_a_misspelled_option_is_refused():
    CordonEnvironment.preflight({"sealed": True})
    with pytest.raises(ValueError, match="seald"):
        CordonEnvironment.preflight({"seald": True})


async def test_the_entrypoint_is_started(tmp_path):
    entrypoint = """["bash", "-c", "echo $NAME $* >/started", "bash"]"""
    (tmp_path / "Dockerfile").write_text(f"FROM base\nENTRYPOINT {entrypoint}\n")
    config = EnvironmentConfig(env={"NAME": "service"})
    environment = CordonEnvironment(tmp_path, "task", "session", TrialPaths(tmp_path), config)
    await environment.start(force_build=False)
    wait = "until [[ -s /started ]]; do sleep 0.01; done; cat /started"
    result = await environment.exec(wait, timeout_sec=30)
    await environment.stop(delete=True)
    assert result.stdout == "service sh -c sleep infinity\n"


async def test_a_download_brings_no_link_to_the_host(environment, tmp_path):
    await environment.exec(
        "mkdir /out; cd /out; echo 1 >file; ln -s file near; ln -s /etc/passwd far"
    )
    await environment.download_dir("/out", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["file", "near"]


async def test_a_lost_sandbox_gives_no_reward(environment):
    await environment.sandbox.remove()
    with pytest.raises(RuntimeRequestError) as caught:
        await environment.exec("true")
    policy = policy_for(caught.typename)
    assert policy.should_retry and not policy.has_valid_reward
