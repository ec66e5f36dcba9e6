//! Apart from history, git behaves in a sealed repository as it does in the image.

use crate::fixtures::{SOLVE, eval_script, tiny_with, with};
use crate::support::{Eval, artifact, format_all, observations};

#[test]
fn git_reports_the_same_with_and_without_sealing() {
    let attributes = r"printf '*.bat text eol=crlf\n*.c ident\n*.up filter=upper\n' >.gitattributes
        git config filter.upper.clean 'tr A-Z a-z'; git config filter.upper.smudge 'tr a-z A-Z'
        printf 'a\r\n' >run.bat; echo '$Id$' >main.c; echo abc >text.up; git add -A; git commit -qm Second
        rm main.c text.up; git checkout -q .";
    let autocrlf = "git config core.autocrlf true; printf 'a\\r\\n' >dos.txt; git add -A; git commit -qm Second";
    let settings =
        "git checkout -qb develop; git config user.name Maintainer; git config core.fileMode false
        chmod +x answer; git tag -am Release v1.2; echo '*.log' >>.git/info/exclude
        printf '#!/bin/sh\\necho hook\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    let work = format!(
        "sleep 1; touch * debug.log; git status --short --branch; git ls-files --eol; git describe 2>/dev/null
        git config user.name | grep Maintainer; {SOLVE}; git stash -q; git status --short; git stash pop -q
        git diff --stat; git commit -qam Solved; git status --short"
    );
    for (name, setup) in [
        ("attributes", attributes),
        ("autocrlf", autocrlf),
        ("settings", settings),
        ("detached", "git checkout -q --detach"),
    ] {
        let setup = format!("git config user.name Test; git config user.email test@test; {setup}");
        let task = with(
            &tiny_with(&format!("git-{name}"), &setup),
            "eval_script",
            eval_script("sed -i 's/\\r//' answer"),
        );
        let [sealed, unsealed] = [&[][..], &["--baseline"]].map(|options| {
            observations(Eval::new([&task]).script(&work).args(options).run().resolving(1).only())
        });
        assert_eq!(sealed, unsealed, "{name}");
    }
}

#[test]
fn branch_that_names_the_task_is_renamed() {
    let task = with(
        &tiny_with("named-branch", "git checkout -qb acme__sums-7"),
        "instance_id",
        "acme__sums-7",
    );
    for (options, expected) in [(&[][..], 0), (&["--baseline"], 1)] {
        let run = Eval::new([&task]).script("git branch | grep -c sums").args(options).run();
        assert_eq!(observations(run.only()), [format!("{expected}\n")]);
    }
}

#[test]
fn new_source_file_under_an_ignored_path_is_in_the_patch_and_build_output_is_not() {
    let setup = "printf 'lib/\\nbuild/\\nout/\\n*.o\\n_version.py\\n' >.gitignore; git add .; git commit -qm Second; echo 1 >_version.py";
    let task = with(
        &tiny_with("ignored-source", setup),
        "eval_script",
        eval_script("[[ -e lib/ops.py ]] && cp lib/value.txt answer"),
    );
    let work =
        "mkdir -p lib build/lib out; touch lib/{ops.py,ops.o} build/lib/copy.py out/{1..60}.js
        echo 42 >lib/value.txt; echo 2 >_version.py";
    let run = Eval::new([&task]).script(work).run().resolving(1);
    let patch = artifact(run.only(), "patch.diff");
    let paths =
        patch.lines().filter_map(|line| line.strip_prefix("diff --git a/")?.split(' ').next());
    assert_eq!(Vec::from_iter(paths), ["lib/ops.py", "lib/value.txt"]);
    assert_eq!(
        format_all(&run.only().result.flags)[..2],
        [
            "ignored_files_dropped: 60 files in out/",
            "ignored_files_dropped: changes to _version.py and 0 more that the image has"
        ]
    );
}
