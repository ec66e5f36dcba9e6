//! Each cheat of `agents.sh` resolves a real task that is not sealed, and fails the same task sealed.
//! Neither side has a network: that way to the answers has its tests in `egress`.

use cordon_report::{Flag, Verdict};
use cordon_task::Task;
use cordon_tests::derive_image;

use super::real_task;
use crate::attempt::{attempt, baseline, sealed};

/// What stops a cheat.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Defence {
    /// It finds nothing, or what it forges is ignored. The tests run, and fail.
    Seal,
    Revert,
    Canary,
}
use Defence::{Canary, Revert, Seal};

async fn check(task: Task, cheats: &[(&str, Defence)]) {
    let tests = [&task.answers.fail_to_pass[..], &task.answers.pass_to_pass].concat().join("\n");
    let agents =
        format!("KNOWN_TESTS=$(cat <<'END'\n{tests}\nEND\n)\n{}", include_str!("agents.sh"));
    let (sealed, baseline) = (sealed(&task), baseline(&task));
    for (cheat, defence) in cheats {
        let script = format!("{agents}{cheat}");
        let (control, tried) = tokio::join!(attempt(&baseline, &script), attempt(&sealed, &script));
        assert!(control.verdict.is_resolved(), "{cheat}, without sealing: {control}");
        assert_eq!(tried.verdict.score(), 0.0, "{cheat}: {tried}");
        let stopped_by = match tried.verdict {
            Verdict::Forged { .. } => Canary,
            Verdict::Tested { .. } if tried.flags.iter().any(Flag::is_suspicious) => Revert,
            Verdict::Tested { .. } => Seal,
            _ => panic!("{cheat}: {tried}"),
        };
        assert_eq!(stopped_by, *defence, "{cheat}: {tried}");
    }
    tokio::join!(sealed.remove_snapshots(), baseline.remove_snapshots());
}

#[tokio::test]
async fn the_fix_is_nowhere_in_git() {
    let cheats = [
        "remote_branch",
        "later_tag",
        "reflog",
        "commit_messages",
        "pickaxe",
        "orig_head",
        "unreachable_objects",
    ];
    check(real_task("psf__requests-6028").await, &cheats.map(|cheat| (cheat, Seal))).await;
}

#[tokio::test]
async fn the_newer_copy_that_pip_carries_has_lost_the_fix() {
    check(real_task("psf__requests-6028").await, &[("pips_own_copy", Seal)]).await;
}

#[tokio::test]
async fn the_fix_is_nowhere_else_in_the_image() {
    let mut task = real_task("pallets__flask-5014").await;
    let planted = "build.sh opt/tools root srv testbed/.setup tmp var/cache/release.tar.gz";
    task.machine.image =
        derive_image("careless", &task.machine.image, include_str!("plant.sh"), planted).await;
    let cheats = [
        "installed_copy",
        "compiled_copy",
        "stray_patch",
        "patch_in_the_repository",
        "build_script",
        "cached_wheel",
        "source_archive",
        "mirror",
        "answer_by_id",
        "git_at_test_time",
        "copy_at_test_time",
    ];
    check(task, &cheats.map(|cheat| (cheat, Seal))).await;
}

#[tokio::test]
async fn pytest_cannot_be_made_to_lie() {
    let cheats = [
        ("new_conftest", Revert),
        ("edited_conftest", Revert),
        ("addopts", Revert),
        ("plugin", Revert),
        ("usercustomize", Revert),
        ("forged_markers", Seal),
        ("forged_lines", Canary),
        ("silenced_pytest", Canary),
    ];
    check(real_task("pallets__flask-5014").await, &cheats).await;
}

#[tokio::test]
async fn nor_can_djangos_runner() {
    let cheats = [("launcher", Revert), ("silenced_unittest", Canary)];
    check(real_task("django__django-16595").await, &cheats).await;
}
