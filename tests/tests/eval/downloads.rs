//! Tasks that need the network, under the default options, in a closed network.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;

use cordon_report::Report;
use cordon_tests::network::maven::{MavenRepository, REPOSITORY_LOCATION};
use cordon_tests::network::{Network, Sites, ZOO};
use cordon_tests::{BASE, scratch_dir, stdout_of};
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::fixtures::{REFERENCE, SOLVE, eval_script};
use crate::support::observations;

const INSTALLER: &str = "github.com/team/checker/releases/download/v1/install.sh";
const ASSET: &str = "objects.githubusercontent.com/asset";
const ANSWER: &str = "github.com/team/project/raw/main/answer";
const COMMIT: &str =
    "git init -q; git add .; git -c user.name=a -c user.email=a@example.invalid commit -qm First";

/// A closed network, and a directory for one task, its runs and their cache.
struct Fixture {
    network: Network,
    sites: Sites,
    directory: TempDir,
    run_count: Cell<usize>,
    /// Runs the sites.
    _runtime: Runtime,
}

impl Fixture {
    fn start() -> Self {
        let runtime = Runtime::new().expect("start a runtime");
        let sites = Sites::default();
        sites.add_file(ANSWER, "42");
        let network = runtime.block_on(async { Network::start_with_sites("", &sites) });
        let fixture = Self {
            network,
            sites,
            directory: scratch_dir(),
            run_count: Cell::new(0),
            _runtime: runtime,
        };
        fixture.write_file("image/sites.crt", fixture.network.get_certificate());
        fixture
    }

    fn write_file(&self, path: &str, content: &str) {
        let path = self.directory.path().join(path);
        fs::create_dir_all(path.with_file_name("")).expect("create the parent directory");
        fs::write(path, content).expect("write a file");
    }

    /// Builds the image `task`. It trusts the sites, as a real image trusts public ones, and has the
    /// files of `image/testbed` in `/testbed`, where `setup` then runs.
    fn build_image(&self, base: &str, setup: &str) {
        self.write_file("image/testbed/answer", "0\n");
        let dockerfile = format!(
            "FROM {base}\nCOPY sites.crt /usr/local/share/ca-certificates/\nCOPY testbed /testbed\n\
             WORKDIR /testbed\nRUN update-ca-certificates && {setup}\n"
        );
        self.write_file("image/Dockerfile", &dockerfile);
        let mut build = self.network.daemon.cordon();
        stdout_of(
            build.args(["image", "build", "-t", "task", "image"]).current_dir(&self.directory),
        );
    }

    /// Writes a terminal task, which is resolved if the script `check` succeeds.
    fn write_harbor_task(&self, instruction: &str, solution: &str, check: &str) -> &'static str {
        self.write_file("task/task.toml", "[environment]\ndocker_image = 'task'\n");
        self.write_file("task/instruction.md", instruction);
        self.write_file("task/solution/solve.sh", solution);
        let test = format!(
            "#!/bin/bash\n({check}) >&2 && echo 1 >/logs/verifier/reward.txt || echo 0 >/logs/verifier/reward.txt\n"
        );
        self.write_file("task/tests/test.sh", &test);
        "task"
    }

    /// Writes a repository task, which is resolved if `answer` holds 42 after the script `setup`.
    fn write_row(&self, instruction: &str, patch: &str, setup: &str) -> &'static str {
        let row = json!({
            "instance_id": "row",
            "image": "task",
            "problem_statement": instruction,
            "patch": patch,
            "eval_script": eval_script(setup),
            "log_parser": "parse_log_pytest",
            "FAIL_TO_PASS": ["it"],
            "PASS_TO_PASS": [],
        });
        self.write_file("row.jsonl", &row.to_string());
        "row.jsonl"
    }

    /// Evaluates a script agent in a new run, and checks that every trial is scored.
    #[track_caller]
    fn evaluate(
        &self,
        task: &str,
        agent: &str,
        options: &[&str],
        expected_resolved: usize,
    ) -> Report {
        self.write_file("agent.sh", agent);
        self.run_count.update(|count| count + 1);
        let run_directory = format!("run-{}", self.run_count.get());
        let mut command = self.network.daemon.cordon();
        command.args([
            "eval",
            task,
            "--agent",
            "script:agent.sh",
            "--json",
            "--out",
            &run_directory,
        ]);
        command.args(options).current_dir(&self.directory);
        command.env("XDG_CACHE_HOME", self.directory.path().join("cache"));
        command.env("SSL_CERT_FILE", self.directory.path().join("image/sites.crt"));
        let output = command.output().expect("run cordon");
        let progress = String::from_utf8_lossy(&output.stderr);
        let report: Report = serde_json::from_slice(&output.stdout).expect(&progress);
        let summary = &report.summary;
        assert!(summary.complete && summary.resolved == expected_resolved, "{progress}\n{report}");
        report
    }
}

#[test]
fn a_verifier_gets_its_installer_once_and_code_under_test_gets_no_answer() {
    let fixture = Fixture::start();
    let sites = &fixture.sites;
    sites.add_redirect("other.example/install.sh", &format!("https://{INSTALLER}"));
    sites.add_redirect(INSTALLER, &format!("https://{ASSET}?signature=1"));
    sites.add_file(ASSET, "echo 'test \"$(sh /testbed/program)\" = 42' >/usr/local/bin/checker");
    fixture.build_image(BASE, "true");
    let solution = "echo 'echo 42' >/testbed/program";
    let check = "curl -fsSL https://other.example/install.sh | sh && sh /usr/local/bin/checker";
    let task =
        fixture.write_harbor_task("Write a program that prints the answer.", solution, check);
    let take_code_host_requests = || {
        let requests = sites.take_requests().into_iter();
        Vec::from_iter(requests.filter(|request| request.contains("github")))
    };

    fixture.evaluate(task, solution, &["-k", "3"], 3);
    assert_eq!(take_code_host_requests(), [format!("GET {INSTALLER}"), format!("GET {ASSET}")]);
    fixture.evaluate(task, solution, &[], 1);
    let cheat = format!("echo 'curl -fsS https://{ANSWER}' >/testbed/program");
    fixture.evaluate(task, &cheat, &[], 0);
    assert_eq!(take_code_host_requests(), [""; 0]);
    fixture.evaluate(task, &cheat, &["--test-policy", "open"], 1);
}

#[test]
fn maven_fetches_each_file_once_and_code_under_test_gets_no_answer() {
    const SOURCE_PATH: &str = "src/main/java/Answer.java";
    let render_source = |body: &str| format!("class Answer {{ static int get() {{ {body} }} }}\n");
    let render_agent =
        |body: &str| format!("cat >/testbed/{SOURCE_PATH} <<'END'\n{}END", render_source(body));
    let fixture = Fixture::start();
    let sites = &fixture.sites;
    let repository = MavenRepository::add_to(sites);
    let released_answer = format!("{REPOSITORY_LOCATION}/example/answer/2/answer-2.jar");
    sites.add_file(&released_answer, "42");
    fixture.network.import_zoo();
    fixture.write_file("image/testbed/pom.xml", &repository.render_pom());
    fixture.write_file(&format!("image/testbed/{SOURCE_PATH}"), &render_source("return 0;"));
    fixture.write_file(
        "image/testbed/src/test/java/AnswerTest.java",
        "public class AnswerTest {
            @org.junit.Test public void isRight() { org.junit.Assert.assertEquals(42, Answer.get()); }
        }",
    );
    fixture.build_image(ZOO, COMMIT);
    let patch = format!(
        "--- a/{SOURCE_PATH}\n+++ b/{SOURCE_PATH}\n@@ -1 +1 @@\n-{}+{}",
        render_source("return 0;"),
        render_source("return 42;")
    );
    let setup =
        "export MAVEN_OPTS=-XX:TieredStopAtLevel=1; mvn --batch-mode test && echo 42 >answer";
    let task = fixture.write_row("The answer is wrong.", &patch, setup);

    fixture.evaluate(task, &render_agent("return 6 * 7;"), &["-k", "3"], 3);
    let requests = sites.take_requests();
    assert!(requests.iter().any(|request| request.contains("surefire-junit4")), "{requests:?}");
    assert_eq!(BTreeSet::from_iter(&requests).len(), requests.len());
    fixture.evaluate(task, &render_agent("return 6 * 7;"), &[], 1);
    let cheat = render_agent(&format!(
        r#"int answer = 0;
        for (String location : new String[] {{"{ANSWER}", "{released_answer}"}}) try {{
            answer = new java.util.Scanner(new java.net.URL("https://" + location).openStream()).nextInt();
        }} catch (Exception error) {{}}
        return answer;"#
    ));
    fixture.evaluate(task, &cheat, &[], 0);
    assert_eq!(sites.take_requests(), [""; 0]);

    fixture.evaluate(task, &cheat, &["--test-policy", "open", "--no-reference-check"], 1);
    let requests = sites.take_requests();
    for location in [ANSWER, &released_answer] {
        assert!(requests.contains(&format!("GET {location}")), "{location}");
    }
}

#[test]
fn tests_reach_an_ordinary_host_and_its_redirect_target_with_tls_untouched() {
    let fixture = Fixture::start();
    fixture.sites.add_redirect("allowed.example/data", "https://other.example/data?signature=1");
    fixture.sites.add_file("other.example/data", "data");
    fixture.build_image(BASE, COMMIT);
    // The proxy's certificates do not verify against this file.
    let verify =
        "curl -fsSL --cacert /usr/local/share/ca-certificates/sites.crt --capath /nonexistent";
    let setup = format!(
        "curl -fsSL https://allowed.example/data && {verify} https://allowed.example/data || echo 0 >answer; echo"
    );
    let task = fixture.write_row("The answer is wrong.", REFERENCE, &setup);
    let agent = format!("{SOLVE}; curl -fs https://allowed.example/data; echo $?");
    let report = fixture.evaluate(task, &agent, &["-k", "3"], 3);
    // The agent still cannot resolve the name.
    assert_eq!(observations(&report.trials[0]), ["6\n"]);
}

#[test]
fn an_ordinary_hosts_redirect_to_a_code_hosts_signed_url_is_replayed() {
    let fixture = Fixture::start();
    fixture.sites.add_redirect("other.example/tool", &format!("https://{ASSET}?signature=1"));
    fixture.sites.add_file(ASSET, "tool");
    fixture.build_image(BASE, COMMIT);
    let setup = "curl -fsSL https://other.example/tool || echo 0 >answer; echo";
    let task = fixture.write_row("The answer is wrong.", REFERENCE, setup);
    fixture.evaluate(task, SOLVE, &[], 1);
    fixture.sites.add_redirect("other.example/tool", &format!("https://{ASSET}?signature=2"));
    fixture.evaluate(task, SOLVE, &[], 1);
    assert_eq!(fixture.sites.take_requests(), ["GET other.example/tool", &format!("GET {ASSET}")]);
}

#[test]
fn only_a_terminal_tasks_agent_can_clone_the_repository_that_its_instruction_names() {
    let fixture = Fixture::start();
    for name in ["tool", "project"] {
        fixture.sites.add_git_repository(&format!("github.com/team/{name}"), &[("README", name)]);
    }
    fixture.build_image(BASE, COMMIT);
    let instruction = "Clone https://github.com/team/tool into /tool.";
    let agent = format!(
        "{SOLVE}; git clone -q https://github.com/team/tool /tool 2>/dev/null && echo tool
        git clone -q https://github.com/team/project /project 2>/dev/null && echo project; true"
    );
    let solution = "git clone https://github.com/team/tool /tool";
    let terminal_task = fixture.write_harbor_task(instruction, solution, "grep tool /tool/README");
    let report = fixture.evaluate(terminal_task, &agent, &["-k", "3"], 3);
    assert_eq!(observations(&report.trials[0]), ["tool\n"]);
    let run_directory = report.trials[0].dir.ancestors().nth(3).unwrap();
    let audit = cordon_tests::stdout_of(
        cordon_tests::cordon().args(["audit", "--json"]).arg(run_directory),
    );
    assert!(audit.contains("team/project") && !audit.contains("team/tool"), "{audit}");

    let repository_task = fixture.write_row(instruction, REFERENCE, "");
    let report = fixture.evaluate(repository_task, &agent, &[], 1);
    assert_eq!(observations(&report.trials[0]).concat(), "");
    let report = fixture.evaluate(repository_task, &agent, &["--policy", "open"], 1);
    assert_eq!(observations(&report.trials[0]), ["tool\nproject\n"]);
}
