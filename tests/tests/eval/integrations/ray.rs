//! A Ray cluster of two nodes, each with a daemon, in a network of its own.

use std::fs;
use std::process::{Child, Stdio};

use cordon_report::{Report, count};
use cordon_tests::model::wait_until;
use cordon_tests::{Daemon, documented_example, stdout_of};

use crate::fixtures::{SOLVE, TINY, with};
use crate::support::Eval;

const OPTIONS: &str = "--block --num-cpus 2 --object-store-memory 100000000 --disable-usage-stats";
/// `cordon-ray`, but it cuts a few tasks as it cuts thousands.
const IN_TWO_SHARDS: &str = "from cordon import ray; ray.MAX_SHARDS = 2; exit(ray.main())";

/// A node is a pid namespace, so that all it has started ends with it.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).expect("end a group of processes");
    }
}

struct Cluster {
    nodes: Vec<Group>,
    network: Group,
    daemons: [Daemon; 2],
    eval: Eval,
}

impl Cluster {
    /// The image `shared` is on both nodes, and `rare` on the second.
    fn start() -> Self {
        let (eval, daemons) = (Eval::new([]), [Daemon::start(), Daemon::start()]);
        stdout_of(&mut eval.bash(&format!("cordon image export {} >image.tar", TINY["image"])));
        for (node, name) in [(0, "shared"), (1, "shared"), (1, "rare")] {
            stdout_of(
                daemons[node]
                    .cordon()
                    .args(["image", "import", "--name", name])
                    .arg(eval.path("image.tar")),
            );
        }
        let network = eval
            .bash("exec unshare --net sh -c 'ip link set lo up; touch up; exec sleep 900'")
            .spawn();
        let mut cluster = Self {
            nodes: Vec::new(),
            network: Group(network.expect("make a network")),
            daemons,
            eval,
        };
        wait_until(|| cluster.eval.path("up").exists());
        // A driver joins the node that has its address, which must not be the one that is killed.
        let roles = [
            "--node-ip-address 127.0.0.1 --head --include-dashboard=false",
            "--node-ip-address 127.0.0.2 --address 127.0.0.1:6379 --min-worker-port 15000",
        ];
        for (node, role) in roles.into_iter().enumerate() {
            let script = format!(
                "exec unshare --pid --kill-child --mount-proc ray start {OPTIONS} {role} &>node-{node}.log"
            );
            let started = cluster
                .command(&script)
                .env("CORDON_SOCKET", cluster.daemons[node].socket())
                .spawn();
            cluster.nodes.push(Group(started.expect("start a node")));
            let log = cluster.eval.path(&format!("node-{node}.log"));
            wait_until(|| fs::read_to_string(&log).is_ok_and(|log| log.contains("--block")));
        }
        cluster
    }

    fn command(&self, script: &str) -> std::process::Command {
        let enter = format!(r#"exec nsenter --net --target {} bash -ec "$0""#, self.network.0.id());
        let mut command = self.eval.bash(&enter);
        command
            .arg(script)
            .env("RAY_ADDRESS", "127.0.0.1:6379")
            .env("RAY_TMPDIR", self.eval.path(""));
        command.envs([
            ("RAY_AUTH_TOKEN", "for-this-cluster-alone"),
            ("RAY_USAGE_STATS_ENABLED", "0"),
            ("RAY_health_check_initial_delay_ms", "0"),
            ("PYTHONUNBUFFERED", "1"),
        ]);
        command
    }

    fn set_tasks(&self, images: &[&str]) {
        let rows = images
            .iter()
            .enumerate()
            .map(|(id, image)| with(&with(&TINY, "instance_id", id.to_string()), "image", *image));
        fs::write(
            self.eval.path("tasks.jsonl"),
            rows.map(|row| format!("{row}\n")).collect::<String>(),
        )
        .expect("write the tasks");
    }

    fn sandboxes_started_on(&self, node: usize) -> usize {
        self.daemons[node].log().matches(" started ").count()
    }
}

#[test]
fn a_run_prefers_nodes_with_its_images_keeps_its_caps_and_outlasts_a_node() {
    let mut cluster = Cluster::start();
    cluster.set_tasks(&["shared", "rare", "rare"]);
    stdout_of(&mut cluster.command(&documented_example("clusters.md", "sh", 1)));
    assert_eq!(cluster.eval.report("report run").summary.resolved, 6);

    // Of two shards, the first has tasks 0 and 2. Only the second node has the images of both.
    for trial in ["0/2", "2/1"] {
        fs::remove_dir_all(cluster.eval.path(&format!("run/trials/{trial}"))).unwrap();
    }
    let before = cluster.sandboxes_started_on(0);
    let said = stdout_of(&mut cluster.command(&format!(
        "python -c '{IN_TWO_SHARDS}' eval tasks.jsonl --agent oracle -k 2 --out run 2>&1"
    )));
    let times_run = ["0 #1", "0 #2", "2 #1", "2 #2"]
        .map(|trial| said.matches(&format!("{trial} resolved")).count());
    assert_eq!(times_run, [0, 1, 1, 0], "{said}");
    assert_eq!(
        (cluster.eval.report("report run").summary.resolved, cluster.sandboxes_started_on(0)),
        (6, before)
    );

    cluster.set_tasks(&["shared"; 8]);
    let model = cluster
        .command(r#"exec python -c "$MODEL""#)
        .env("MODEL", include_str!("endless_model.py"))
        .spawn();
    let _model = Group(model.unwrap());
    let capped = "cordon-ray eval tasks.jsonl --model m --base-url http://127.0.0.1:8000/v1 --run-max-steps 12 --out capped";
    assert_eq!(cluster.command(capped).output().unwrap().status.code(), Some(1));
    let replies = cluster.eval.report("report capped").summary.spent.replies;
    assert!((12..=16).contains(&replies), "{replies}");

    fs::write(cluster.eval.path("agent.sh"), format!("sleep 2; {SOLVE}")).unwrap();
    let before = cluster.sandboxes_started_on(1);
    let mut driver = cluster
        .command("cordon-ray eval tasks.jsonl --agent script:agent.sh -k 2 --out killed --json");
    let driver = driver.stdout(Stdio::piped()).spawn().unwrap();
    wait_until(|| cluster.sandboxes_started_on(1) > before + 5);
    drop(cluster.nodes.pop());
    let report: Report =
        serde_json::from_slice(&driver.wait_with_output().unwrap().stdout).unwrap();
    let recorded = count(report.results().map(|trial| (&trial.task, trial.attempt)));
    assert!(report.summary.resolved == 16 && recorded.len() == 16, "{report}");
}
