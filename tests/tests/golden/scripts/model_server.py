#!/usr/bin/env python3
"""Usage: model_server.py [FAILURE_COUNT]

Serves a scripted model for every role on loopback, and prints its base URL. The first
FAILURE_COUNT requests are refused. Exits when standard input is closed.
"""

import itertools
import json
import secrets
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

SOLUTION = "echo 42 >answer"
GOAL_IDS = ["goal_1", "goal_2"]
ROLE_ARGUMENTS: dict[str, Json] = {
    "goals": {
        "goals": [
            {"goal": "The answer is 42.", "tier": "core", "weight": 0.9},
            {"goal": "There is a changelog.", "tier": "polish", "weight": 0.1},
        ]
    },
    "verdict": {
        "findings": [{"id": it, "met": it == "goal_1", "evidence": "Read."} for it in GOAL_IDS]
    },
    "match": {"matches": [{"intent": 0, "message": 0, "confidence": 0.9}]},
    "record": {
        "repeated_failures": ["Writes a wrong number."],
        "states": [
            {
                "name": "read",
                "objective": "Writes the right number",
                "when": [{"scope": "last", "command": "cat answer"}],
            }
        ],
    },
    "select": {"reason": "It differs.", "option": 1},
}


def build_call(name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call-{secrets.token_hex(4)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def build_agent_message(request: Json, turn: int) -> Json:
    """Reads the answer and corrects it. The `collected` model does so only when it is sampled."""
    if turn == 0:
        # The random token makes a repeated trajectory differ from the stored one.
        command = f"cat answer; git log --all --oneline | wc -l; : {secrets.token_hex(4)}"
        return build_call("bash", {"command": command})
    if turn == 1:
        is_wrong = request["model"] == "collected" and "temperature" not in request
        return build_call("bash", {"command": "echo 7 >answer" if is_wrong else SOLUTION})
    return {"role": "assistant", "content": "Done."}


def build_message(request: Json) -> Json:
    messages = request["messages"]
    turn = sum(message["role"] == "assistant" for message in messages)
    prompt = next(message["content"] for message in messages if message["role"] == "user")
    tool = request["tools"][0]["function"]["name"]
    match tool:
        case "bash":
            return build_agent_message(request, turn)
        case "decide" if turn == 0:
            return build_call(tool, {"action": "redirect", "message": "No, add a changelog."})
        case "decide":
            return build_call(tool, {"action": "no-op", "message": ""})
        case "label":
            indexes = range(prompt.count("<message "))
            labels = [{"message": index, "tags": ["correction"]} for index in indexes]
            return build_call(tool, {"labels": labels})
        case "compare":
            options = prompt.split("<option")[1:]
            better = next((index for index, it in enumerate(options) if "echo 42" in it), None)
            return build_call(tool, {"evidence": "It writes 42.", "better": better})
        case _:
            return build_call(tool, ROLE_ARGUMENTS[tool])


class Handler(BaseHTTPRequestHandler):
    request_indexes = itertools.count()
    failure_count = 0

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if next(self.request_indexes) < self.failure_count:
            self.send_json(400, {"error": {"message": "Scripted failure."}})
            return
        message = build_message(request)
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        usage = {"prompt_tokens": 100, "completion_tokens": 7}
        self.send_json(200, {"id": "reply", "choices": [choice], "usage": usage})

    def send_json(self, status: int, value: Json) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    Handler.failure_count = int(sys.argv[1]) if sys.argv[1:] else 0
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
