use super::recipe::Action;
use super::*;

fn planned(text: &str) -> Result<Recipe, Fault> {
    let args = [("GIVEN".to_owned(), "by caller".to_owned())].into();
    let base =
        ImageConfig { env: vec!["OF_BASE=b".into()], cmd: vec!["sh".into()], ..Default::default() };
    plan(text, &args, None, &[("base".to_owned(), base)].into())
}

fn commands(text: &str) -> Vec<recipe::Run> {
    let steps = planned(text).unwrap().stages.pop().unwrap().steps.into_iter();
    steps
        .filter_map(|step| if let Action::Run(run) = step.action { Some(run) } else { None })
        .collect()
}

#[test]
fn a_command_sees_arguments_and_the_image_keeps_only_its_environment() {
    let text = "ARG GLOBAL=g HIDDEN=h\nFROM base\nARG GLOBAL GIVEN=default OF_BASE # it's a comment
        ENV A=1\nENV A=2 B=$A\nENV OLD the \"old\" form\nRUN true";
    let mut env = commands(text).remove(0).env;
    env.remove("PATH");
    let seen: Vec<_> = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(
        seen,
        ["A=2", "B=1", "GIVEN=by caller", "GLOBAL=g", "OF_BASE=b", "OLD=the old form"]
    );
    assert_eq!(
        planned(text).unwrap().stages[0].config.env[2..],
        ["A=2", "B=1", "OLD=the old form"]
    );
}

#[test]
fn an_argument_hides_the_environment_until_its_stage_ends() {
    let first = "FROM base AS first\nARG OF_BASE=argument\nRUN true";
    assert_eq!(commands(first)[0].env["OF_BASE"], "argument");
    assert_eq!(planned(first).unwrap().stages[0].config.env[0], "OF_BASE=b");
    assert_eq!(commands(&format!("{first}\nFROM first\nRUN true"))[0].env["OF_BASE"], "b");
}

#[test]
fn a_name_that_is_used_again_means_the_later_stage() {
    let text = "FROM base AS app\nFROM app AS app\nENV A=later\nFROM app\nRUN true";
    assert_eq!(commands(text)[0].env["A"], "later");
}

#[test]
fn a_port_may_come_from_a_base_that_is_not_pulled_yet() {
    let images = planned("FROM unknown\nEXPOSE $PORT/tcp").unwrap().images;
    assert_eq!(Vec::from_iter(images), ["unknown"]);
}

#[test]
fn a_secret_that_is_not_required_is_left_out() {
    let text = "FROM base\nRUN --mount=type=secret,id=a --mount=type=ssh,required=false \
        --mount=type=tmpfs,target=/t true";
    let run = commands(text).remove(0);
    assert_eq!(Vec::from_iter(run.mounts.iter().map(recipe::Mount::target)), ["/t"]);
}

#[test]
fn a_mount_with_no_target_covers_the_working_directory() {
    let run = commands("FROM base\nWORKDIR /src\nRUN --mount=type=bind true").remove(0);
    assert_eq!(run.mounts[0].target(), "/src");
}

#[test]
fn an_empty_entry_point_clears_the_inherited_one() {
    let entrypoint = |last: &str| {
        let text = format!("FROM base AS a\nENTRYPOINT [\"a\"]\nFROM a\n{last}");
        planned(&text).unwrap().stages.pop().unwrap().config.entrypoint
    };
    assert_eq!(entrypoint("CMD []"), ["a"]);
    for last in ["ENTRYPOINT []", "entrypoint [ ]", "ENTRYPOINT [\"\"]"] {
        assert!(entrypoint(last).is_empty(), "{last}");
    }
}

#[test]
fn commands_reach_the_shell_as_they_were_meant() {
    for (written, script) in [
        ("RUN a \\\n  # comment\n\n  b", "a   b"),
        ("run echo $((1 << 2)) '<<NOT' <<<word", "echo $((1 << 2)) '<<NOT' <<<word"),
        ("RUN <<EOF\n# kept\none \\\nEOF", "# kept\none \\\n"),
        (
            "RUN cat << 'A' >a && cat <<-B\n$x\nA\n\ty\n\tB",
            "cat << 'A' >a && cat <<-B\n$x\nA\ny\nB",
        ),
    ] {
        assert_eq!(
            commands(&format!("FROM base\n{written}\nUSER x"))[0].argv,
            ["/bin/sh", "-c", script]
        );
    }
    assert_eq!(commands("# escape=`\nFROM base\nRUN a\\ `\nb")[0].argv[2], "a\\ b");
    assert_eq!(commands("FROM base\nRUN <<E\n#!/bin/env a b\nE")[0].argv, ["/bin/env", "a b"]);
}

#[test]
fn only_what_the_target_needs_is_planned() {
    let text = "FROM tools AS Tools\nFROM unused\nRUN --security=insecure x
        FROM base\nCOPY --from=tools a b\nRUN --mount=from=other:1,target=/o true";
    let recipe = planned(text).unwrap();
    assert_eq!(recipe.stages.len(), 2);
    assert_eq!(Vec::from_iter(recipe.images), ["base", "other:1", "tools"]);
}

#[test]
fn an_entry_point_drops_only_an_inherited_command() {
    let cmd = |text| planned(text).unwrap().stages.pop().unwrap().config.cmd;
    assert!(cmd("FROM base\nENTRYPOINT [\"a\"]").is_empty());
    assert_eq!(cmd("FROM base\nCMD [\"own\"]\nENTRYPOINT [\"a\"]"), ["own"]);
}

#[test]
fn a_carriage_return_in_a_line_stays() {
    for script in ["tr -d '\r' <a", "echo a\rRUN b"] {
        assert_eq!(commands(&format!("FROM base\nRUN {script}"))[0].argv[2], script);
    }
}

#[test]
fn a_fault_names_its_line() {
    let doubling = "ENV A=x\n".to_owned() + &"ENV A=$A$A\n".repeat(40);
    for (body, line, cause) in [
        (
            "RUN a \\\n b\nRUN --mount=type=secret,required b",
            4,
            "--mount=type=secret is not supported",
        ),
        ("RUN --network=host a", 2, "--network=host is not"),
        ("RUN --security=insecure a", 2, "--security is not"),
        ("COPY --parents a b", 2, "--parents is not"),
        ("COPY --chmod=u+x a b", 2, "the mode u+x"),
        ("ADD git@example.invalid:a/b.git /b", 2, "git repository"),
        ("\nRUN <<EOF\nnever ended", 3, "no line ends <<EOF"),
        ("RUN <<EOF \na \nEOF \nUSER x", 2, "remove the white space from \"EOF \""),
        ("\nRUN echo a\0b", 3, "a NUL character"),
        ("FROM base AS a # note", 2, "IMAGE AS NAME, and not \"base AS a # note\""),
        ("FORM x", 2, "unknown instruction"),
        ("ENV ALONE", 2, "write NAME=value"),
        ("COPY --from=0 a b", 1, "needs itself"),
        ("FROM --platform=linux/s390x base", 2, "not for linux/s390x"),
        ("EXPOSE $UNSET/tcp", 2, "is not a port"),
        ("RUN --mount=type=bind a", 2, "a target other than /"),
        ("FROM $UNSET", 2, "names no image"),
        (&doubling, 20, "more than 128 KiB"),
    ] {
        let fault = planned(&format!("FROM base\n{body}")).err().expect(body);
        assert!(fault.line == line && fault.cause.contains(cause), "{body}: {fault:?}");
    }
}
