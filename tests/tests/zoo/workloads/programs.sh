#!/usr/bin/env bash
# Usage: programs.sh start|step NAME
# `start` leaves a workload running. Each `step` makes it check its state and count, and prints the count.
# shellcheck disable=SC2016,SC2317 # Other shells expand what is quoted, and the last line calls these.
set -euo pipefail
here=$(dirname "$0")
mkdir -p /work && cd /work

await() { until "$@" &>/dev/null; do sleep 0.02; done; }

serve() {
    "$@" &>server.log &
    await bash -c '</dev/tcp/127.0.0.1/8000'
}

# Keeps an interactive program running between two named pipes, for `say` to talk to.
converse() {
    mkfifo in out
    "$@" <>in 1<>out 2>&1 &
}
say() { echo "$1" >in && head -n 1 out; }

start_bash() {
    converse bash
    say 'exec 2>/dev/null; set -m; cd /usr; declare -A map=([key]=value); next() { echo $((++count)); }
        sleep 1000 & sleep 1001 & kill -STOP %2; echo'
}
step_bash() {
    say 'echo "$PWD ${map[key]} $(ps -o state= -p "$(jobs -p | xargs)" | xargs)"' >state
    grep -qx '/usr value S T' state || cat state
    say next
}

screen_shows() { tmux capture-pane -p | grep -q "$1"; }
start_tmux() {
    tmux new-session -d bash
    tmux send-keys 'vim.tiny -N count' Enter
    await screen_shows '^~'
    tmux send-keys i0 Escape
    await screen_shows '^0$'
}
step_tmux() {
    # The count is in vim's unsaved buffer. Ctrl-Z and fg need the terminal's job control.
    rm -f copy
    tmux send-keys C-z
    await screen_shows Stopped
    tmux send-keys 'clear; fg' Enter
    await screen_shows '^~'
    tmux send-keys C-a ':write copy' Enter
    await test -s copy
    cat copy
}

start_node() { serve node "$here/server.js"; }
start_go() { go build -o server "$here/server.go" && serve ./server; }
start_jvm() { serve java -XX:TieredStopAtLevel=1 "$here/Server.java"; }

start_postgresql() {
    pg_ctlcluster 15 main start
    runuser -u postgres -- psql -qc "create role root superuser login password 'zoo'"
    converse env PGPASSWORD=zoo psql -qAt 'host=127.0.0.1 dbname=postgres sslmode=disable'
    say 'create table steps (); begin; select 1;'
}
step_postgresql() {
    # A new session, over the Unix socket, must not see the open transaction's rows.
    [[ $(psql -qAt postgres -c checkpoint -c 'select count(*) from steps') == 0 ]]
    say 'insert into steps default values; select count(*) from steps;'
}

start_redis() {
    redis-server --daemonize yes --bind 127.0.0.1 --appendonly yes
    await redis-cli ping
    converse redis-cli
    # The client would hide a lost connection by making another, which has another id.
    say 'client id' >client
}
step_redis() {
    [[ $(say 'client id') == "$(<client)" ]]
    redis-cli bgsave schedule >/dev/null
    say 'incr count'
}

start_sudo() {
    useradd --create-home dev
    echo 'dev ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/dev
    converse su dev -c 'sudo -u nobody bash'
    say echo
}
step_sudo() { say '[[ $(id -un) == nobody && ! -r /etc/shadow ]] && echo $((++count)) || id'; }

# These two run to an end. `step` waits for it, and prints the result.
start_cargo() {
    local part
    cargo init --quiet --vcs none --name zoo
    for part in {1..12}; do
        cargo new --quiet --vcs none --lib "part$part"
        echo "part$part = { path = \"part$part\" }" >>Cargo.toml
    done
    echo "fn main() { println!(\"{}\", 0 $(printf '+ part%s::add(1, 2) ' {1..12})); }" >src/main.rs
    # However slow the forks are, the last crate is yet to be built.
    install /dev/stdin held <<'END'
#!/bin/bash
until [[ $* != *src/main.rs* || -e go ]]; do sleep 0.05; done
exec "$@"
END
    (RUSTC_WRAPPER=$PWD/held cargo build --offline && target/debug/zoo || echo failed) &>log && touch ended &
    await grep Compiling log
}
step_cargo() { touch go && await test -e ended && tail -n 1 log; }

start_pytest() {
    cp "$here/suite.py" test_suite.py
    (pytest-3 --quiet || true) &>log && touch ended &
    await test -e begun
}
step_pytest() { touch go && await test -e ended && tail -n 1 log | cut -d ' ' -f 1,2; }

# Any other name is one of features.py's. A server is stepped by a request.
if declare -F "$1_$2" >/dev/null; then
    "$1_$2"
elif [[ $1 == start ]]; then
    serve python3 "$here/features.py" "$2"
else
    curl --silent --show-error 127.0.0.1:8000
fi
