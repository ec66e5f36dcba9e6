# shellcheck shell=bash
# Runs SWE-bench Pro's parser, and prints its output. It runs without common.sh.
python /workspace/{parser.py,stdout.log,stderr.log,output.json} >&2 && cat /workspace/output.json
