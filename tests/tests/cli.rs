//! The `cordon` command, used from a shell as people use it.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use cordon_api::SOCKET_VARIABLE;
use cordon_tests::{built, cordon, stdout_of};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A shell in an empty directory, with `cordon` on its PATH and a sandbox's id in `$ID`.
struct Terminal {
    directory: TempDir,
    id: String,
}

struct Finished {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Terminal {
    fn new() -> Self {
        Self::with_options("")
    }

    fn with_options(options: &str) -> Self {
        let id = stdout_of(cordon().args(["create", "base"]).args(options.split_whitespace()));
        Self { directory: tempfile::tempdir().expect("make a directory"), id }
    }

    fn command(&self, script: &str) -> Command {
        let mut bash = Command::new("bash");
        let script = format!("PATH=${{0%/*}}:$PATH\n{script}");
        bash.args(["-euo", "pipefail", "-c", &script]).arg(built("cordon"));
        bash.env("ID", &self.id).current_dir(&self.directory).stdin(Stdio::null());
        bash
    }

    fn run(&self, script: &str) -> Finished {
        let output = self.command(script).output().expect("run bash");
        let text = |bytes| String::from_utf8(bytes).expect("the output is text");
        let status = output.status.code().expect("bash exits");
        Finished { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        stdout_of(&mut self.command(script))
    }

    #[track_caller]
    fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(script)).expect("the output is JSON")
    }

    /// The script must end with `status`, print no result, and say all of `words` in one line.
    #[track_caller]
    fn refuses(&self, script: &str, status: i32, words: &[&str]) {
        let Finished { status: actual, stdout, stderr } = self.run(script);
        let seen = format!("`{script}` printed {stdout:?} and {stderr:?}");
        assert_eq!((actual, stdout.as_str(), stderr.lines().count()), (status, "", 1), "{seen}");
        assert!(stderr.starts_with("cordon: "), "{seen}");
        assert!(words.iter().all(|word| stderr.contains(word)), "expected {words:?}: {seen}");
    }

    /// Starts a script, and waits for the first line that it prints.
    fn start(&self, script: &str) -> (Child, BufReader<impl Read + use<>>) {
        let mut command = self.command(script);
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect(script);
        let mut stdout = BufReader::new(child.stdout.take().expect("a pipe"));
        assert!(stdout.read_line(&mut String::new()).expect(script) > 0, "`{script}` is silent");
        (child, stdout)
    }

    #[track_caller]
    fn eventually(&self, script: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.run(script).status != 0 {
            assert!(Instant::now() < deadline, "`{script}` never succeeded");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.run("cordon rm $ID");
    }
}

fn interrupt(mut child: Child) {
    kill_process(Pid::from_child(&child), Signal::INT).expect("send SIGINT");
    assert_eq!(child.wait().expect("wait for cordon").signal(), Some(Signal::INT.as_raw()));
}

#[test]
fn a_created_sandbox_is_listed_with_its_limits_until_it_is_removed() {
    let terminal = Terminal::with_options("--memory 512M --cpus 0.5 --pids 99 --policy offline");
    let row = terminal.ok("cordon ls | grep $ID | tr -s ' '");
    assert!(row.contains(" offline 512.0 MiB 0.5 99 "), "{row}");
    let listed = terminal.json("cordon ls --json");
    let ours = listed.as_array().unwrap().iter().find(|info| info["id"] == terminal.id).unwrap();
    assert_eq!(
        ours["limits"],
        json!({ "memory_bytes": 512 << 20, "cpus": 0.5, "pids": 99, "disk_bytes": 32_u64 << 30 })
    );

    assert_eq!(terminal.ok("cordon ls -q | grep -x $ID"), terminal.id);
    assert_eq!(terminal.ok("cordon rm $ID"), "");
    assert!(!terminal.ok("cordon ls -q").contains(&terminal.id));
}

#[test]
fn a_sandbox_goes_when_its_ttl_ends() {
    let terminal = Terminal::new();
    let brief = terminal.json("cordon create base --ttl 3s --json");
    terminal.eventually(&format!("cordon ls -q >ids; ! grep {} ids", brief["id"]));
    terminal.ok("cordon exec $ID -- true");
}

#[test]
fn exec_keeps_the_streams_apart_and_exits_as_the_command_did() {
    let terminal = Terminal::new();
    let run = terminal.run("cordon exec $ID -- sh -c 'echo out; echo err >&2; exit 7'");
    assert_eq!((run.status, &*run.stdout, &*run.stderr), (7, "out\n", "err\n"));
    let killed = terminal.run("cordon exec $ID -- sh -c 'kill -TERM $$'");
    assert_eq!((killed.status, &*killed.stderr), (143, ""));
    let merged =
        terminal.ok("cordon exec $ID --merge-stderr -- sh -c 'echo 1; echo 2 >&2; echo 3'");
    assert_eq!(merged, "1\n2\n3");
}

#[test]
fn exec_passes_arguments_user_directory_and_variables_as_they_are() {
    let terminal = Terminal::new();
    let arguments = terminal.ok("cordon exec $ID printf '[%s]' --json -u '' '$HOME; x' é");
    assert_eq!(arguments, "[--json][-u][][$HOME; x][é]");
    let report = terminal
        .ok("HERE=mine SECRET=kept cordon exec $ID -u nobody -w /etc -e A=b=c -e HERE \
         -- sh -c 'echo $(id -un) $PWD $A $HERE ${SECRET-unset}'");
    assert_eq!(report, "nobody /etc b=c mine unset");
}

#[test]
fn input_reaches_the_command_only_when_asked_for() {
    let terminal = Terminal::new();
    terminal.ok("head -c 5M /dev/urandom >data; cordon exec $ID -i -- cat <data | cmp - data");
    assert_eq!(terminal.ok("cordon exec $ID -- wc -c <data"), "0");
    // The FIFO never ends, and must not keep `cordon` waiting once the command is done.
    terminal.ok("mkfifo open; timeout 60 cordon exec $ID -i -- true <>open");
}

#[test]
fn a_timeout_and_a_lack_of_memory_are_told_apart_from_the_same_statuses() {
    let terminal = Terminal::with_options("--memory 64M");
    terminal.refuses(
        "cordon exec $ID --timeout 0.2 -- sleep 600",
        124,
        &["timed out", "--timeout"],
    );
    let greedy = "cordon exec $ID -- python3 -c 'b\"x\" * (256 << 20)'";
    terminal.refuses(greedy, 137, &["out of memory", "--memory"]);
    let run = terminal.run(r#"cordon exec $ID -- sh -c 'python3 -c "b\"x\" * (256 << 20)"; true'"#);
    assert!(run.status == 0 && run.stderr.contains("killed 1 process;"), "{}", run.stderr);
    for status in [124, 137] {
        let run = terminal.run(&format!("cordon exec $ID --timeout 1h -- sh -c 'exit {status}'"));
        assert_eq!((run.status, &*run.stderr), (status, ""));
    }
}

#[test]
fn exec_prints_its_outcome_as_json() {
    let terminal = Terminal::new();
    let run = terminal.run("cordon exec $ID --json -- sh -c 'echo out; echo err >&2; exit 3'");
    let outcome = json!({ "kind": "exited", "code": 3 });
    let expected = json!({ "outcome": outcome, "stdout": "out\n", "stderr": "err\n", "omitted_bytes": 0, "memory_kill_count": 0 });
    assert_eq!((run.status, serde_json::from_str::<Value>(&run.stdout).unwrap()), (3, expected));

    let capped = terminal.json("cordon exec $ID --json --max-output 1K -- head -c 4096 /dev/zero");
    assert_eq!(capped["omitted_bytes"], 3072);
}

#[test]
fn ctrl_c_kills_the_command_and_spares_the_sandbox() {
    let terminal = Terminal::new();
    let (child, _stdout) = terminal.start("exec cordon exec $ID -- sh -c 'echo; sleep 600; true'");
    terminal.eventually("cordon exec $ID -- pgrep sleep");
    interrupt(child);
    terminal.eventually("cordon exec $ID -- sh -c '! pgrep sleep'");
}

#[test]
fn run_leaves_no_sandbox_however_it_ends() {
    let terminal = Terminal::new();
    // A limit that no other test chooses picks these sandboxes out of the list.
    let (run, listed) = ("cordon run base --pids 4321", "cordon ls >list; grep ' 4321 ' list");
    let finished = terminal.run(&format!("{run} -- sh -c 'hostname; exit 3'"));
    assert_eq!((finished.status, &*finished.stdout), (3, "sandbox\n"));
    terminal.refuses(&format!("{run} -- no-such-program"), 127, &["no-such-program"]);
    assert_eq!(terminal.run(listed).status, 1);

    let (child, _stdout) = terminal.start(&format!("exec {run} -- sh -c 'echo; sleep 600'"));
    terminal.ok(listed);
    interrupt(child);
    terminal.eventually("cordon ls >list; ! grep ' 4321 ' list");
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let terminal = Terminal::new();
    let (child, stdout) = terminal.start("exec cordon exec $ID -- yes");
    drop(stdout);
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(141), &b""[..]));
    terminal.eventually("cordon exec $ID -- sh -c '! pgrep yes'");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = cordon().arg("ls").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(141), &b""[..]));
    terminal.refuses("cordon ls >/dev/full", 2, &["cannot write the output", "No space"]);
}

#[test]
fn cp_takes_files_and_trees_both_ways() {
    let terminal = Terminal::new();
    terminal.ok("mkdir -p 'a tree/sub'; echo one >'a tree/sub/at 12:30'; ln -s sub 'a tree/link'
         cordon cp 'a tree' $ID:/tmp
         cordon cp 'a tree/sub/at 12:30' $ID:/tmp/renamed");
    assert_eq!(
        terminal.ok("cordon exec $ID -- cat /tmp/renamed '/tmp/a tree/link/at 12:30'"),
        "one\none"
    );
    terminal.ok("cordon cp \"$ID:/tmp/a tree\" back; diff -r --no-dereference 'a tree' back");
}

#[test]
fn forks_and_snapshots_outlive_the_commands_that_made_them() {
    let terminal = Terminal::new();
    terminal.ok("cordon exec $ID -- sh -c 'echo saved >/note; sleep 600 >&- 2>&- &'");
    let snapshot = terminal.ok("cordon snapshot $ID");
    terminal.ok("cordon exec $ID -- sh -c 'echo later >/note'");
    assert!(terminal.ok("cordon snapshot ls | grep $ID").starts_with(&snapshot));

    let states = |fork: &str| {
        terminal.ok(&format!(
            "cordon fork {fork} >ids
             for id in $(<ids); do cordon exec $id -- sh -c 'echo $(cat /note) $(pgrep -c sleep)'; done
             cordon rm $(<ids)"
        ))
    };
    assert_eq!(states("$ID -n 2"), "later 1\nlater 1");
    assert_eq!(states("$ID --files-only"), "later 0");
    assert_eq!(states(&snapshot), "saved 1");

    terminal.ok(&format!("cordon snapshot rm {snapshot}"));
    assert!(!terminal.ok("cordon snapshot ls -q").contains(&snapshot));
    terminal.refuses(&format!("cordon fork {snapshot}"), 2, &[&snapshot, "cordon snapshot ls"]);
}

#[test]
fn snapshot_and_fork_describe_what_they_made_in_json() {
    let terminal = Terminal::with_options("--memory 256M");
    let snapshot = terminal.json("cordon snapshot $ID --files-only --json");
    assert_eq!((&snapshot["sandbox"], &snapshot["live"]), (&json!(terminal.id), &json!(false)));
    let forks = terminal.json(&format!("cordon fork {} --pids 50 --json", snapshot["id"]));
    let limits = &forks[0]["limits"];
    assert_eq!((&limits["memory_bytes"], &limits["pids"]), (&json!(256 << 20), &json!(50)));
    terminal.ok(&format!("cordon rm {} {}", snapshot["id"], forks[0]["id"]));
}

#[test]
fn rm_goes_on_past_a_sandbox_that_is_not_there() {
    let terminal = Terminal::new();
    terminal.refuses("cordon rm sb-000000000000 $ID", 2, &["sb-000000000000"]);
    assert!(!terminal.ok("cordon ls -q").contains(&terminal.id));
}

#[test]
fn an_image_is_imported_listed_and_removed() {
    let terminal = Terminal::new();
    fs::write(terminal.directory.path().join("file"), "contents").unwrap();
    let name = terminal.ok("cordon image import . --name from-the-cli");
    assert!(name.contains("from-the-cli"), "{name}");
    assert!(terminal.ok("cordon image ls").starts_with("NAME "));
    assert!(terminal.ok("cordon image ls -q").lines().any(|line| line == name));
    let images = terminal.json("cordon image ls --json");
    assert!(images.as_array().unwrap().iter().any(|image| image["name"] == name));

    terminal.ok("cordon image rm from-the-cli");
    terminal.refuses("cordon image rm from-the-cli", 2, &["from-the-cli"]);
}

#[test]
fn policy_check_answers_by_its_status_and_needs_no_daemon() {
    let terminal = Terminal::new();
    let check = |arguments| {
        let run = terminal.run(&format!("cordon --socket absent policy check {arguments}"));
        (run.status, run.stdout)
    };
    assert_eq!(check("denylist example.org").0, 0);
    assert_eq!(check("offline example.org").0, 1);
    let denied = "api.github.com:443 is denied by the rule github.com\n";
    assert_eq!(check("denylist https://API.GitHub.com/repos"), (1, denied.into()));
    let answer: Value = serde_json::from_str(&check("denylist github.com --json").1).unwrap();
    let digest = answer["digest"].as_str().filter(|digest| digest.starts_with("sha256:"));
    let expected = json!({ "host": "github.com", "port": null, "allowed": false, "rule": "github.com", "digest": digest.unwrap() });
    assert_eq!(answer, expected);
    terminal.refuses("cordon policy check denylst example.org", 2, &["denylst", "denylist"]);
}

#[test]
fn doctor_passes_on_a_host_that_runs_these_tests() {
    let terminal = Terminal::new();
    let report = terminal.ok("cordon doctor");
    assert!(report.lines().count() > 1 && report.lines().all(|line| line.starts_with("ok ")));
    assert_eq!(terminal.json("cordon doctor --json")["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_missing_daemon_is_one_line_with_a_remedy() {
    let terminal = Terminal::new();
    let words = ["absent.sock", "start `runtimed`", SOCKET_VARIABLE];
    for (arguments, status) in [
        ("ls", 2),
        ("doctor", 2),
        ("create base", 2),
        ("rm $ID $ID", 2),
        ("run base -- true", 125),
        ("exec $ID -- true", 125),
    ] {
        terminal.refuses(&format!("cordon --socket absent.sock {arguments}"), status, &words);
    }
    terminal.refuses("CORDON_SOCKET=absent.sock cordon ls", 2, &words);
    terminal.ok("socket=$CORDON_SOCKET; CORDON_SOCKET=absent.sock cordon ls --socket $socket");
}

#[test]
fn a_missing_image_sandbox_command_or_file_is_one_line_with_a_remedy() {
    let terminal = Terminal::new();
    let cases: &[(&str, i32, &[&str])] = &[
        ("create no-such-image", 2, &["no-such-image", "cordon image"]),
        ("run no-such-image -- true", 125, &["no-such-image", "cordon image"]),
        ("image import no-such.tar --name x", 2, &["no-such.tar"]),
        ("exec sb-000000000000 -- true", 125, &["sb-000000000000", "cordon ls"]),
        ("exec $ID -- no-such-program", 127, &["no-such-program", "install it"]),
        ("exec $ID -- /etc/passwd", 126, &["/etc/passwd"]),
        ("exec $ID -u no-such-user -- true", 125, &["no-such-user"]),
        ("exec $ID -w /no/such/directory -- true", 125, &["/no/such/directory"]),
        ("cp no-such-file $ID:/tmp", 2, &["no-such-file"]),
        ("cp $ID:/no-such-file .", 2, &["/no-such-file"]),
    ];
    for (arguments, status, words) in cases {
        terminal.refuses(&format!("cordon {arguments}"), *status, words);
    }
}

#[test]
fn a_missing_task_field_is_one_line_that_names_it() {
    let terminal = Terminal::new();
    terminal.ok(r#"echo '{"instance_id": "one", "image": "base"}' >tasks.jsonl"#);
    let words = ["tasks.jsonl", "problem_statement"];
    terminal.refuses("cordon eval tasks.jsonl --agent nop --out run", 2, &words);
}

#[test]
fn a_mistyped_argument_is_one_line_with_a_remedy() {
    let terminal = Terminal::new();
    let cases: &[(&str, i32, &[&str])] = &[
        ("creat base", 2, &["'creat'", "'create'"]),
        ("create", 2, &["<IMAGE>", "cordon create --help"]),
        ("create base --memory lots", 2, &["lots", "4G"]),
        ("create base --cpus nan", 2, &["nan", "0.5"]),
        ("create base --ttl soon", 2, &["soon", "2h"]),
        ("exec $ID", 125, &["<CMD>", "cordon exec --help"]),
        ("exec base -- true", 125, &["not a sandbox id"]),
        ("run base -e UNSET_HERE -- true", 125, &["UNSET_HERE", "NAME=value"]),
        ("fork $ID -n 0", 2, &["'0'"]),
        ("snapshot", 2, &["cordon ls"]),
        ("snapshot rm $ID", 2, &["not a snapshot id", "cordon snapshot rm --help"]),
        ("cp here there", 2, &["ID:PATH"]),
        ("cp $ID:/a $ID:/b", 2, &["local path"]),
    ];
    for (arguments, status, words) in cases {
        terminal.refuses(&format!("cordon {arguments}"), *status, words);
    }
}

#[test]
fn a_name_in_an_error_cannot_steer_the_terminal() {
    let terminal = Terminal::new();
    let script = r"cordon cp $'gone\e[2J\nnext' $ID:/tmp";
    terminal.refuses(script, 2, &["gone", "next"]);
    assert!(!terminal.run(script).stderr.contains('\x1b'));
}
