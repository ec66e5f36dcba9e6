//! A run in parts, and sealed images for other harnesses.

use cordon_report::Status;
use cordon_tests::{documented_example, stdout_of};

use crate::fixtures::{SOLVE, TINY, tiny_with, with};
use crate::support::Eval;
use crate::support::model::{Answer, ScriptedModel};

pub fn tasks(count: usize) -> Eval {
    Eval::new(&Vec::from_iter(
        (0..count).map(|number| with(&TINY, "instance_id", format!("={number}"))),
    ))
}

#[test]
fn the_documented_shards_make_one_run() {
    let eval = tasks(3);
    stdout_of(&mut eval.bash(&documented_example("clusters.md", "sh", 0)));
    assert_eq!(
        ["shard-1", "shard-2", "run"]
            .map(|run| eval.report(&format!("report {run}")).summary.resolved),
        [2, 1, 3]
    );
    let csv = stdout_of(&mut eval.beside("export run --format csv"));
    assert!(csv.lines().count() == 4 && csv.contains("\nrun,'=2,1,scored,true,1.0,"), "{csv}");
}

#[test]
fn merging_counts_nothing_twice_and_hides_no_missing_shard() {
    let (eval, model) =
        (tasks(2), ScriptedModel::for_each_trial([Answer::bash(SOLVE), Answer::text("Done.")]));
    for options in ["1/2 --out a", "2/2 --out b", "2/2 --out other --max-steps 9"] {
        stdout_of(&mut eval.beside(&format!(
            "eval tasks.jsonl --model m --base-url {} --shard {options}",
            model.base_url()
        )));
    }
    let half = eval.report("merge a --out run").summary;
    assert_eq!((half.complete, half.unfinished, half.resolve_rate), (false, 1, 0.5));
    assert!(eval.refusal("merge other --out run").contains("steps was 250, and is now 9"));
    let whole = eval.report("merge a b a b --out run").summary;
    assert_eq!((whole.complete, whole.spent.replies), (true, 4));
    assert!(eval.refusal("eval tasks.jsonl --out c --shard 0/2").contains("from 1 to N"));
}

#[test]
fn a_task_that_lacks_its_image_is_an_error_in_the_merged_run() {
    let row = |id: &str| with(&TINY, "instance_id", id);
    // No shard can run the first, so it is in no plan, and takes no shard's turn.
    let unplanned = with(&row("unplanned"), "log_parser", "unknown");
    let eval = Eval::new(&[unplanned, with(&row("a"), "image", "absent"), row("b"), row("c")]);
    let shard =
        |number| format!("eval tasks.jsonl --agent oracle --shard {number}/2 --out {number}");
    assert!(eval.refusal(&shard(1)).contains("Nor can 1 more (a)"));
    let statuses = [1, 2].map(|number| {
        let mut run = eval.beside(&format!("{} --skip-unsupported", shard(number)));
        run.output().unwrap().status.code()
    });
    assert_eq!(statuses, [Some(1), Some(0)]);

    let report = eval.report("merge 1 2 --out run");
    let ended = Vec::from_iter(report.results().map(|trial| (&*trial.task, trial.status)));
    assert_eq!(ended, [("a", Status::Task), ("b", Status::Scored), ("c", Status::Scored)]);
    assert_eq!((report.summary.complete, report.summary.resolve_rate), (false, 2.0 / 3.0));
    assert!(report.to_string().contains("absent"), "{report}");
}

#[test]
fn a_sealed_image_has_no_future_in_the_daemon_or_in_its_file() {
    let task = tiny_with(
        "to-seal",
        "echo FUTURE >answer; git commit -qam Fix; git tag fix; git reset -q --hard HEAD~",
    );
    let eval = Eval::new([&task]);
    let sealed = eval.json("seal tasks.jsonl --out images --json");
    stdout_of(&mut eval.beside("image import images/to-seal.tar --name tests/loaded"));
    let history = |image: &str| {
        stdout_of(&mut eval.beside(&format!("run {image} git -C /testbed log --all -p")))
    };
    assert!(history(task["image"].as_str().unwrap()).contains("FUTURE"));
    for image in [sealed[0]["image"].as_str().unwrap(), "tests/loaded"] {
        assert!(history(image).contains("+0") && !history(image).contains("FUTURE"));
        assert_eq!(stdout_of(&mut eval.beside(&format!("run {image} pwd"))), "/testbed");
    }
    assert_eq!(
        stdout_of(&mut eval.bash(
            "tar -xOf images/to-seal.tar layer.tar | tar -t | grep -c 'refs/tags/fix' || true"
        )),
        "0"
    );
}
