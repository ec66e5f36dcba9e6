#!/usr/bin/env bash
# Usage: create_state.sh STATE_DIRECTORY
# Makes the daemon at CORDON_SOCKET, which has the `base` image, write every type of record.
# Runs in a directory with the fixture's inputs. Writes the ids that it creates to ids.json, and
# the record of a running sandbox to running-sandbox.json.
set -euo pipefail
state_directory=$1

# The archive has no entry for `data` or `data/imported`, so the layer has implied directories.
tar -cf imported.tar -C state/rootfs --owner 1234 --group 4321 data/imported/file
cordon image import -q imported.tar --name imported
cordon image build -q -t built state/context

changed=$(cordon create built --policy state/policy.toml \
    --memory 300M --cpus 0.5 --pids 77 --disk 1G --ttl 876000h)
cordon exec -i -u 0 "$changed" -- bash -e <state/first-changes.sh
first_snapshot=$(cordon snapshot "$changed")
cordon exec -i -u 0 "$changed" -- bash -e <state/second-changes.sh
second_snapshot=$(cordon snapshot "$changed")
cordon image commit -q "$second_snapshot" committed

cordon run base -i --policy state/policy.toml -- python3 <state/workload.py >workload.log &
client_pid=$!
trap 'kill "$client_pid"; wait' EXIT
timeout 120 bash -c 'until [[ -s workload.log ]]; do sleep 0.05; done'
running=$(cordon ls -q | grep -v "$changed")
live_snapshot=$(cordon snapshot "$running")
cp "$state_directory/sandboxes/$running".* running-sandbox.json
cordon rm "$running"
trap - EXIT
wait

# A snapshot of an idle sandbox with changes ends its init, which leaves a record with no processes.
expired=$(cordon create imported --policy offline --ttl 30s)
cordon cp state/policy.toml "$expired:/changed"
cordon rm "$(cordon snapshot "$expired")"

cat >ids.json <<END
{"changed": "$changed", "expired": "$expired", "running": "$running",
 "first_snapshot": "$first_snapshot", "second_snapshot": "$second_snapshot",
 "live_snapshot": "$live_snapshot"}
END
