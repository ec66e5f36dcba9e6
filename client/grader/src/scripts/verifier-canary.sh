#!/bin/bash
# Replaces a Harbor task's test.sh. It awards nothing, and uses the tools that verifiers use.
echo 0 >/logs/verifier/reward.txt
for tool in apt-get bash cat chmod curl env git grep make mkdir node npm pip pytest python python3 \
    rm sed sh tee uv uvx wget; do
    "$tool" --version </dev/null &>/dev/null &
done
wait
sleep 0.2
