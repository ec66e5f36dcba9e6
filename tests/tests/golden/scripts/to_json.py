#!/usr/bin/env python3
"""Usage: to_json.py FORMAT [PATH...]

Converts standard input from FORMAT to JSON that is compact and easy to compare. With dotted
PATHs, such as `tasks.digest`, keeps only those keys. A path applies to each element of an array.
"""

import base64
import csv
import gzip
import hashlib
import io
import json
import re
import sys
import tarfile
from collections.abc import Callable
from typing import Any

MAX_STRING_LENGTH = 100


def parse_tar(data: bytes) -> dict[str, Any]:
    """Describes each member of a tar archive, by name."""
    members = {}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            file = archive.extractfile(member) if member.isfile() else None
            headers = member.pax_headers.items()
            members[member.name] = {
                "type": member.type.decode(),
                "mode": f"{member.mode:o}",
                "owner": f"{member.uid}:{member.gid}",
                "link": member.linkname,
                "xattrs": sorted(f"{key}={value}" for key, value in headers if "xattr" in key),
                "content": file.read().decode() if file else None,
            }
    # The comparison permits additional keys, so only a list detects a deleted file's return.
    return {"names": sorted(members), "members": members}


def parse_page(data: bytes) -> dict[str, Any]:
    """Extracts the data that `cordon report --html` embeds."""
    blocks = re.findall(rb'<script type="text/plain" id="[^"]+">([^<]+)</script>', data)
    overview, *trials = (json.loads(gzip.decompress(base64.b64decode(it))) for it in blocks)
    return {"overview": overview, "trials": trials}


PARSERS: dict[str, Callable[[bytes], Any]] = {
    "csv": lambda data: list(csv.DictReader(io.StringIO(data.decode()))),
    "json": json.loads,
    "jsonl": lambda data: [json.loads(line) for line in data.splitlines()],
    "lines": lambda data: data.decode().splitlines(),
    "page": parse_page,
    "tar": parse_tar,
}


def select_keys(value: Any, paths: list[list[str]]) -> Any:
    """Keeps the keys on `paths`. An empty path keeps the whole value."""
    if isinstance(value, list):
        return [select_keys(element, paths) for element in value]
    if not isinstance(value, dict) or [] in paths:
        return value
    suffixes = {key: [path[1:] for path in paths if path[0] == key] for key in value}
    return {key: select_keys(value[key], rest) for key, rest in suffixes.items() if rest}


def hash_long_strings(value: Any) -> Any:
    """Replaces each string over MAX_STRING_LENGTH by its start and its digest."""
    if isinstance(value, list):
        return [hash_long_strings(element) for element in value]
    if isinstance(value, dict):
        return {key: hash_long_strings(element) for key, element in value.items()}
    if isinstance(value, str) and len(value) > MAX_STRING_LENGTH:
        return f"{value[:20]}...{hashlib.sha256(value.encode()).hexdigest()[:12]}"
    return value


def main() -> None:
    value = PARSERS[sys.argv[1]](sys.stdin.buffer.read())
    paths = [path.split(".") for path in sys.argv[2:]] or [[]]
    json.dump(hash_long_strings(select_keys(value, paths)), sys.stdout)


if __name__ == "__main__":
    main()
