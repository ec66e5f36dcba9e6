"""The files that a fixture is generated from, by relative path."""

import json
from typing import Any

IMAGE = "golden/repository"
REFERENCE_PATCH = "diff --git a/answer b/answer\n--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-0\n+42\n"
TEST_PATCH = (
    "diff --git a/test_notes b/test_notes\nnew file mode 100644\n"
    "--- /dev/null\n+++ b/test_notes\n@@ -0,0 +1 @@\n+hidden\n"
)
TEST_COMMAND = "grep -qx 42 answer && echo PASSED it || echo FAILED it"
CREATE_REPOSITORY = (
    "git init -q . && echo 0 >answer && git add answer"
    " && git -c user.name=Test -c user.email=test@example.test commit -qm First"
)

STATE_FILES = {
    "state/rootfs/data/imported/file": "imported\n",
    "state/context/files/changed": "original\n",
    "state/context/files/deleted": "deleted\n",
    "state/context/files/excluded": "excluded\n",
    "state/context/files/linked": "linked\n",
    "state/context/files/renamed": "renamed\n",
    "state/context/files/moved-directory/file": "moved\n",
    "state/context/files/replaced-directory/old": "old\n",
    "state/context/Dockerfile": """\
FROM base AS first
RUN echo stage >/stage

FROM base
ENV GREETING=hello
WORKDIR /data
COPY --chown=1234:4321 --exclude=excluded files /data
COPY --from=first --chmod=600 /stage /data/stage
COPY <<END /data/text
text
END
ADD files/changed /data/added
RUN --network=none --mount=type=cache,target=/cache,id=golden,mode=0700 \\
    --mount=type=bind,source=files,target=/bind --mount=type=tmpfs,target=/empty \\
    cp /bind/excluded /data/bound
RUN <<END
#!/bin/bash
echo "$GREETING" >/data/script
END
USER 1234:4321
LABEL purpose=golden
EXPOSE 80
VOLUME /volume
STOPSIGNAL SIGINT
HEALTHCHECK CMD true
SHELL ["/bin/bash", "-c"]
ENTRYPOINT ["/entrypoint"]
CMD ["argument"]
ONBUILD RUN true
""",
    "state/policy.toml": """\
extends = "sealed"
allow = ["*.example.test:443"]
deny = ["denied.example.test"]
""",
    "state/first-changes.sh": """\
echo changed >>changed
rm deleted
mv renamed new-name
mv moved-directory new-directory
rm -r replaced-directory; mkdir replaced-directory; echo new >replaced-directory/new
ln linked second-name
ln -s changed symlink
echo setuid >setuid; chown 55:66 setuid; chmod 4750 setuid
python3 -c 'import os; os.setxattr("changed", "user.golden", b"value")'
""",
    "state/second-changes.sh": """\
echo again >>second-name
rm new-name
echo shared >/dev/shm/file
""",
    "state/workload.py": """\
import ctypes, signal, socket
socket.gethostbyname("name.example.test")
open("/dev/shm/file", "w").close()
file = open("/watched", "w")
libc = ctypes.CDLL(None)
libc.inotify_add_watch(libc.inotify_init(), b"/watched", 2)
listener = socket.create_server(("127.0.0.1", 8000))
unaccepted = socket.create_connection(("127.0.0.1", 8000))
unaccepted.send(b"sent")
print("ready", flush=True)
signal.pause()
""",
}


def build_row(instance_id: str, **fields: Any) -> dict[str, Any]:
    return {
        "instance_id": instance_id,
        "repo": "acme/sums",
        "created_at": "2024-01-31T12:00:00Z",
        "problem_statement": "The answer is wrong.",
        "patch": REFERENCE_PATCH,
        "FAIL_TO_PASS": ["it"],
        "PASS_TO_PASS": [],
        **fields,
    }


SWE_BENCH_ROW = build_row(
    "swe-bench",
    image=IMAGE,
    log_parser="parse_log_pytest",
    eval_script=(
        f"cd /testbed\necho '>>>>> Start Test Output'\n{TEST_COMMAND}\n"
        "echo '>>>>> End Test Output'\n"
    ),
)
PRO_ROW = build_row(
    "pro",
    docker_image=IMAGE,
    base_commit="base",
    requirements="It is 42.",
    interface="None.",
    before_repo_set_cmd="git reset --hard base\ntrue",
    selected_test_files_to_run=["it"],
)
REBENCH_ROW = build_row(
    "rebench",
    image_name=IMAGE,
    test_patch=TEST_PATCH,
    install_config={"test_cmd": [TEST_COMMAND], "log_parser": "parse_log_pytest"},
)
PRO_PARSER = """\
import json, sys
tests = [dict(zip(["status", "name"], line.split())) for line in open(sys.argv[1])]
json.dump({"tests": tests}, open(sys.argv[3], "w"))
"""


def format_rows(*rows: dict[str, Any]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


ROW_FILES = {
    "image/Dockerfile": "FROM base\n"
    + "".join(
        f"WORKDIR {directory}\nRUN {CREATE_REPOSITORY} && git tag base\n"
        for directory in ["/app", "/sums", "/testbed"]
    ),
    "rows.jsonl": format_rows(SWE_BENCH_ROW, PRO_ROW, REBENCH_ROW),
    "row.jsonl": format_rows(SWE_BENCH_ROW),
    "row-variants.jsonl": format_rows(
        SWE_BENCH_ROW | {"instance_id": "past-history", "history": "past"},
        SWE_BENCH_ROW | {"instance_id": "all-history", "history": "all", "created_at": 1706702400},
        SWE_BENCH_ROW | {"instance_id": "test-patch", "test_patch": TEST_PATCH},
    ),
    "run_scripts/pro/run_script.sh": f"cd /app\n{TEST_COMMAND}\n",
    "run_scripts/pro/parser.py": PRO_PARSER,
    "predictions.jsonl": format_rows(
        {"instance_id": "swe-bench", "model_name_or_path": "other", "model_patch": REFERENCE_PATCH}
    ),
    # The random output makes a repeated trajectory differ from the stored one.
    "agent.sh": "cat /proc/sys/kernel/random/uuid\n[[ $PWD == /app ]] || echo 42 >answer\n",
}

PREBUILT = f'[environment]\ndocker_image = "{IMAGE}"\nworkdir = "/testbed"\n'
EVERY_SETTING = f"""\
[agent]
timeout_sec = 90.5
user = "nobody"
network_mode = "allowlist"
allowed_hosts = ["example.test"]
[verifier]
timeout_sec = 30
user = 0
network_mode = "no-network"
env = {{ LEVEL = "${{GOLDEN_LEVEL:-1}}" }}
[solution]
env = {{ MODE = "fast" }}
{PREBUILT}cpus = 1
memory_mb = 512
storage = "2G"
env = {{ GREETING = "hello" }}
"""


def build_harbor_task(directory: str, config: str, files: dict[str, str]) -> dict[str, str]:
    defaults = {
        "task.toml": f'version = "1.0"\n{config}',
        "instruction.md": "<!-- canary -->\nThe answer is wrong.\n",
        "tests/test.sh": "grep -cx 42 /testbed/answer >/logs/verifier/reward.txt\n",
    }
    return {f"{directory}/{name}": text for name, text in (defaults | files).items()}


def build_dockerfile(command: str) -> dict[str, str]:
    return {"environment/Dockerfile": f"FROM base\nWORKDIR /testbed\nRUN {command}\n"}


SOLUTION = {"solution/solve.sh": "echo 42 >/testbed/answer\n"}
PATCH_SOLUTION = {
    "solution/solve.sh": "git apply /solution/fix.patch\n",
    "solution/fix.patch": REFERENCE_PATCH,
}
EMBEDDED_PATCH = {"solution/solve.sh": f"cd /testbed\ngit apply <<'END'\n{REFERENCE_PATCH}END\n"}
CLONE_TOOL = (
    f"mkdir /opt/origin && cd /opt/origin && {CREATE_REPOSITORY} \\\n"
    "    && git clone -q /opt/origin /opt/tool && echo 0 >/testbed/answer"
)
SESSION_FILES = {
    "user_simulation_prompt.md": "They also want a changelog.\n",
    "oracle_intents.json": json.dumps({"intents": [{"text": "Add a changelog."}]}),
    "reference_patch.json": json.dumps(
        {"patch": REFERENCE_PATCH, "_repo_url": "https://example.test/acme/sums.git"}
    ),
}
PUBLISHED_GOALS = {"completeness_goals": [{"id": "goal_1", "goal": "It is 42.", "weight": 1.0}]}
PRO_SCRIPTS = {"tests/run_script.sh": "true\n", "tests/parser.py": "pass\n"}
PRUNE_HISTORY = f"{CREATE_REPOSITORY} && git reflog expire --all && git gc --prune=now"

HARBOR_TASKS = [
    build_harbor_task("harbor/cloned-tool", "", SOLUTION | build_dockerfile(CLONE_TOOL)),
    build_harbor_task("harbor/embedded-patch", PREBUILT, EMBEDDED_PATCH),
    build_harbor_task("harbor/git-init", "", SOLUTION | build_dockerfile(CREATE_REPOSITORY)),
    build_harbor_task(
        "harbor/patch-graded", f'{PREBUILT}[metadata.cordon]\ngrade = "patch"\n', PATCH_SOLUTION
    ),
    build_harbor_task("together/session", PREBUILT, SESSION_FILES),
    build_harbor_task("harbor-variants/every-setting", EVERY_SETTING, SOLUTION),
    build_harbor_task("harbor-variants/no-solution", PREBUILT, {}),
    build_harbor_task("harbor-variants/no-internet", f"{PREBUILT}allow_internet = false\n", {}),
    build_harbor_task("harbor-variants/upload", PREBUILT, {"environment/notes": "notes\n"}),
    build_harbor_task(
        "harbor-variants/processes",
        f'{PREBUILT}[metadata.cordon]\ngrade = "processes"\nhistory = "all"\n',
        SOLUTION,
    ),
    build_harbor_task(
        "harbor-variants/pro-v2",
        PREBUILT,
        PATCH_SOLUTION | PRO_SCRIPTS | {"tests/test.patch": TEST_PATCH},
    ),
    build_harbor_task(
        "harbor-variants/pruned-session",
        '[network]\nallow = ["example.test"]\n',
        SESSION_FILES
        | build_dockerfile(PRUNE_HISTORY)
        | {"canonical_goals.json": json.dumps(PUBLISHED_GOALS)},
    ),
]

FILES = STATE_FILES | ROW_FILES | {k: v for task in HARBOR_TASKS for k, v in task.items()}
