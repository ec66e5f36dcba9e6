//! Renders a tool call as a user at the terminal sees it: a command with its exit status and the
//! end of its output, but not the contents of a file that the agent reads or writes.

use cordon_report::{Action, ToolCall};
use cordon_task::logs::strip_ansi_escapes;
use cordon_task::{excerpt, regex};

const MAX_OUTPUT_BYTES: usize = 600;
const SHELL_TOOLS: [&str; 5] = ["bash", "shell", "shell_command", "exec_command", "write_stdin"];
const READ_TOOLS: [&str; 4] = ["read", "read_file", "view", "notebookread"];
/// The arguments that name the target of a tool that is not a shell, in order of preference.
const TARGET_ARGUMENTS: [&str; 7] =
    ["pattern", "query", "file_path", "filePath", "path", "url", "description"];

pub fn render_action(call: &ToolCall, action: &Action) -> String {
    let tool = call.name.to_lowercase();
    let observation = strip_ansi_escapes(&action.observation);
    if let Some(command) = action.command.as_ref().filter(|_| SHELL_TOOLS.contains(&&*tool)) {
        let header = excerpt(&format!("{}: {command}", call.name));
        return join_indented(&header, &render_shell_result(action, &observation));
    }
    let target = TARGET_ARGUMENTS.iter().find_map(|name| call.arguments[name].as_str());
    let header = excerpt(&format!("{}: {}", call.name, target.unwrap_or_default()));
    let status_line = observation.trim().lines().next().filter(|_| !READ_TOOLS.contains(&&*tool));
    join_indented(&header, &excerpt(status_line.unwrap_or_default()))
}

/// The end of `observation`, followed by the exit status if it is known.
fn render_shell_result(action: &Action, observation: &str) -> String {
    let status = match action.outcome {
        Some(outcome) => Some(outcome.to_string()),
        None => find_exit_code(observation).map(|code| format!("exited with status {code}")),
    };
    let footer = status.map(|status| format!("[The command {status}.]")).unwrap_or_default();
    // The bash agent's observation already ends with this footer.
    let output = observation.trim_end().trim_suffix(&footer).trim_end();
    format!("{}\n{footer}", keep_tail(output, MAX_OUTPUT_BYTES)).trim().to_owned()
}

/// Claude Code, Codex and mini-swe-agent put the exit code at the start of a tool's result.
fn find_exit_code(observation: &str) -> Option<&str> {
    let header = regex!(
        r#"\A(?:Exit code:? |<returncode>|\{\s*"returncode": |(?:(?:Chunk ID|Wall time):.*\n)*Process exited with code )(-?\d+)"#
    );
    Some(header.captures(observation.trim_start())?.get(1)?.as_str())
}

/// The last `max_bytes` of `text`, after a note if the rest is omitted.
pub fn keep_tail(text: &str, max_bytes: usize) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(max_bytes)) {
        0 => text.to_owned(),
        start => format!("[{start} earlier bytes omitted]\n{}", &text[start..]),
    }
}

/// Indentation keeps a command's output from passing for another entry of the activity log.
fn join_indented(header: &str, body: &str) -> String {
    body.lines().fold(header.to_owned(), |text, line| format!("{text}\n  {line}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(tool: &str, command: Option<&str>, observation: &str) -> String {
        let arguments = json!({"file_path": "a.py", "content": "SOURCE"});
        let call = ToolCall { id: String::new(), name: tool.to_owned(), arguments };
        let action = Action {
            command: command.map(str::to_owned),
            observation: observation.to_owned(),
            ..Action::default()
        };
        render_action(&call, &action)
    }

    #[test]
    fn exit_code_in_an_external_agents_header_survives_truncation() {
        for (tool, header) in [
            ("Bash", "Exit code 3\n"),
            ("shell_command", "Exit code: 3\nWall time: 0.1 seconds\nOutput:\n"),
            ("exec_command", "Chunk ID: 1a\nWall time: 0.1 seconds\nProcess exited with code 3\n"),
            ("bash", "<returncode>3</returncode>\n<output>\n"),
            ("bash", "{\n  \"returncode\": 3,\n  \"output\": \""),
        ] {
            let observation = format!("{header}{}\x1b[31m1 failed\x1b[0m\n", "é\n".repeat(999));
            let rendered = render(tool, Some("make test"), &observation);
            assert!(rendered.starts_with(&format!("{tool}: make test\n  [2")), "{rendered}");
            assert!(rendered.ends_with("  1 failed\n  [The command exited with status 3.]"));
        }
    }

    #[test]
    fn exit_code_in_the_middle_of_an_output_is_not_the_commands() {
        assert_eq!(render("bash", Some("x"), "a\nExit code 3"), "bash: x\n  a\n  Exit code 3");
    }

    #[test]
    fn file_tools_show_their_target_and_no_contents() {
        assert_eq!(render("Read", Some("cat a.py"), "1 SOURCE"), "Read: a.py");
        assert_eq!(render("Write", None, "No such file\nSOURCE"), "Write: a.py\n  No such file");
    }
}
