//! What the user is shown of a turn. Each part is bounded, whatever the agent has done.

use cordon_report::{Step, Trajectory, Turn};
use cordon_task::{Task, abridged, excerpt};
use minijinja::context;

use super::terminal::{keep_tail, render_action};
use crate::prompt;

const MAX_INSTRUCTION_BYTES: usize = 16_000;
const MAX_ACTIVITY_BYTES: usize = 6000;
const MAX_LAST_WORDS_BYTES: usize = 3000;

pub fn instruction(task: &Task) -> String {
    abridged(&task.brief.instruction, MAX_INSTRUCTION_BYTES)
}

/// The last of `turns`.
pub fn describe(turns: &[Turn], trajectory: &Trajectory) -> String {
    let Some(turn) = turns.last() else { return String::new() };
    let (mut activity, mut last_words) = (Vec::new(), "");
    for step in &trajectory.steps[turn.first_step..] {
        let Step::Agent { reply: Some(reply), actions } = step else { continue };
        if !reply.text.trim().is_empty() {
            let earlier = std::mem::replace(&mut last_words, reply.text.trim());
            activity.extend((!earlier.is_empty()).then(|| format!("said: {}", excerpt(earlier))));
        }
        if !reply.calls.is_empty() && !last_words.is_empty() {
            activity.push(format!("said: {}", excerpt(std::mem::take(&mut last_words))));
        }
        let calls = reply.calls.iter().zip(actions);
        activity.extend(calls.map(|(call, action)| render_action(call, action)));
    }
    prompt::CHECKPOINT.render(context!(
        number => turns.len(),
        seconds => format!("{:.0}", turn.seconds),
        total_seconds => format!("{:.0}", turns.iter().map(|turn| turn.seconds).sum::<f64>()),
        has_asked => last_words.lines().last().is_some_and(|line| line.contains(['?', '？'])),
        activity => keep_tail(&activity.join("\n"), MAX_ACTIVITY_BYTES),
        last_words => abridged(last_words, MAX_LAST_WORDS_BYTES),
        diff => &turn.diff,
    ))
}
