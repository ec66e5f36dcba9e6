#!/usr/bin/env python3
"""Generates the golden fixture of one release. Run it as root."""

import argparse
import json
import os
import sys
from pathlib import Path

sys.dont_write_bytecode = True

import harness
import inputs
import run_fixture
import state_fixture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="holds runtimed, cordon and cordon-full")
    parser.add_argument("release", help="the name of the new directory in releases/")
    arguments = parser.parse_args()

    # The modes of a build's context are part of its cache keys.
    os.umask(0o022)
    os.environ["PATH"] = f"{arguments.programs.resolve()}:{harness.SCRIPTS}:{os.environ['PATH']}"
    output_directory = harness.SCRIPTS.parent / "releases" / arguments.release
    output_directory.mkdir(parents=True)
    (output_directory / "inputs.json").write_text(json.dumps(inputs.FILES, indent=2) + "\n")
    state_fixture.generate(output_directory)
    run_fixture.generate(output_directory)


if __name__ == "__main__":
    main()
