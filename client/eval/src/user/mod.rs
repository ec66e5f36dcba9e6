//! SWE-Together's simulated user, who looks in each time the agent stops.

mod checkpoint;
mod review;
mod terminal;

use std::time::{Duration, Instant};

use cordon_grader::DiffTracker;
use cordon_report::{Decision, Session, Step, Stop, Trajectory, Turn};
use cordon_task::Task;
use minijinja::context;

use crate::inquiry::Inquiry;
use crate::{Agent, Allowance, Fault, Meter, Model, Shell, Tool, prompt};

// The paper's limits.
const MAX_FOLLOW_UPS: usize = 15;
const MAX_SILENCES_IN_A_ROW: usize = 4;
const TURN_TIME: Duration = Duration::from_secs(1800);
pub const SESSION_SECS: u64 = 4800;
/// What the agent gets when the user has nothing to say.
const SILENCE: &str = "continue";

const MAX_DIFF_BYTES: usize = 20_000;
const ACTIVITY_INSTRUCTIONS: &str = include_str!("../../prompts/user/activity.txt");

pub struct User {
    pub model: Model,
    /// Labels the user's messages afterwards. By default, that is `model` too.
    pub tagger: Option<Model>,
    /// After this long in one turn, the agent is stopped and told to carry on.
    pub turn_time: Duration,
}

/// The agent's side of a session.
pub struct Partner<'a> {
    pub agent: &'a Agent,
    pub shell: Shell<'a>,
    pub allowance: Allowance<'a>,
    pub files: DiffTracker<'a>,
}

impl User {
    pub fn new(model: Model) -> Self {
        Self { model, tagger: None, turn_time: TURN_TIME }
    }

    pub(crate) fn tagger(&self) -> &Model {
        self.tagger.as_ref().unwrap_or(&self.model)
    }

    /// Takes turns with the agent, from `message` on. The agent learns only what the user says.
    pub(crate) async fn converse(
        &self,
        task: &Task,
        mut message: String,
        Partner { agent, shell, allowance, mut files }: Partner<'_>,
        trajectory: &mut Trajectory,
        session: &mut Session,
    ) -> Result<Stop, Fault> {
        session.prompt_revision = Session::PROMPT_REVISION;
        session.simulator.steps.push(Step::System(briefing(task)?));
        let mut silences = 0;
        loop {
            let (first_step, started) = (trajectory.steps.len(), Instant::now());
            let turn_ends = Duration::from_secs_f64(trajectory.seconds()) + self.turn_time;
            let time = allowance.time.min(turn_ends);
            let stop =
                agent.turn(message, shell, Allowance { time, ..allowance }, trajectory).await?;
            let seconds = started.elapsed().as_secs_f64();
            let diff = Box::pin(files.compute_turn_diff(shell.sandbox, MAX_DIFF_BYTES)).await?;
            session.turns.push(Turn { first_step, stop, seconds, diff, decision: None });
            message = match stop {
                _ if session.turns.len() > MAX_FOLLOW_UPS => return Ok(stop),
                Stop::TimeLimit if time < allowance.time => prompt::CARRY_ON.render(context!()),
                Stop::Finished => {
                    let spoken = self.decide(trajectory, session, allowance.meter).await?;
                    silences = if spoken.is_some() { 0 } else { silences + 1 };
                    if silences == MAX_SILENCES_IN_A_ROW {
                        return Ok(stop);
                    }
                    spoken.unwrap_or_else(|| SILENCE.to_owned())
                }
                _ => return Ok(stop),
            };
        }
    }

    async fn decide(
        &self,
        trajectory: &Trajectory,
        Session { turns, simulator, .. }: &mut Session,
        meter: &Meter,
    ) -> Result<Option<String>, Fault> {
        simulator.steps.push(Step::User(checkpoint::describe(turns, trajectory)));
        let check = |decision: Decision| match decision.spoken().map(str::trim) {
            Some("") => Err("that action needs a `message`".to_owned()),
            _ => Ok(decision),
        };
        let tool = Tool::taking::<Decision>("decide");
        let decision = Inquiry::of(&self.model, meter).ask(simulator, tool, check).await?;
        let spoken = decision.spoken().map(str::to_owned);
        if let Some(turn) = turns.last_mut() {
            turn.decision = Some(decision);
        }
        Ok(spoken)
    }
}

fn briefing(task: &Task) -> Result<String, Fault> {
    let anchors = task.answers.anchors()?;
    let usual = anchors.messages.map(|real| {
        let low = real.div_ceil(2).max(1);
        [low, (3 * real).div_ceil(2).max(low + 1)]
    });
    let instruction = checkpoint::instruction(task);
    let role = prompt::USER.render(context!(instruction, notes => anchors.notes, usual));
    Ok(format!("{role}\n\n{ACTIVITY_INSTRUCTIONS}"))
}
