//! One run of an agent's program. Each of its requests waits until those before it are accounted for,
//! so it is held to the same caps as the built-in agent.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use cordon_api::Sandbox;
use cordon_gateway::model::{self, Exchange, Provider};
use cordon_report::{Action, Step, Stop, Trajectory};
use cordon_task::excerpt;
use tokio::sync::Notify;

use super::{Cli, HOME, quote};
use crate::agent::stop_after;
use crate::model::{Kind, Miss};
use crate::{Allowance, Fault, Shell};

const MAX_OUTPUT_BYTES: usize = 16 << 10;
/// The most that a provider's faults can add to a turn.
const MAX_EXCUSED: Duration = Duration::from_hours(1);

struct Turn<'a> {
    agent: &'a Cli,
    allowance: Allowance<'a>,
    trajectory: &'a mut Trajectory,
    /// Since when time has gone uncounted.
    counted_until: Instant,
    /// What was left then. Waiting out a provider's faults takes none of it.
    time_left: Duration,
    /// The last request's failure, and how many have failed in a row.
    miss: Option<(Miss, u32)>,
    has_asked: bool,
}

impl Cli {
    /// Gives the program a message, and lets it work until it exits. If `trajectory` has a reply, it
    /// resumes the conversation that it keeps in the sandbox, so a fork resumes it too.
    pub async fn turn(
        &self,
        message: &str,
        shell: Shell<'_>,
        allowance: Allowance<'_>,
        trajectory: &mut Trajectory,
    ) -> Result<Stop, Fault> {
        let time_left =
            allowance.time.saturating_sub(Duration::from_secs_f64(trajectory.seconds()));
        if time_left.is_zero() {
            return Ok(Stop::TimeLimit);
        }
        let is_resumed = trajectory.replies().next().is_some();
        let provider = self.model.provider()?;
        let environment = self.environment(shell.environment, &provider, allowance, is_resumed);
        let (gateway, mut requests) = model::serve_with_consent(shell.sandbox, &provider).await?;
        let script = format!(
            "PATH=$PATH:{HOME}/bin; exec < <(printf %s {})\n{}",
            quote(message),
            self.description.run
        );
        let counted_until = Instant::now();
        let mut turn = Turn {
            agent: self,
            allowance,
            trajectory,
            counted_until,
            time_left,
            miss: None,
            has_asked: false,
        };
        let ending = {
            let shell = Shell { environment: &environment, ..shell };
            let (longest, time_is_up) = (time_left.saturating_add(MAX_EXCUSED), Notify::new());
            // Dropping this kills the program, with all that it has started.
            let mut running =
                pin!(shell.run_until(&script, longest, time_is_up.notified(), MAX_OUTPUT_BYTES));
            loop {
                let left = turn.time_left.saturating_sub(turn.counted_until.elapsed());
                let consent = tokio::select! {
                    ran = &mut running => break Ok(ran),
                    () = tokio::time::sleep(left) => {
                        time_is_up.notify_one();
                        break Ok(running.await);
                    }
                    Some(consent) = requests.recv() => consent,
                };
                turn.account(gateway.take());
                turn.keep_snapshot(shell.sandbox).await;
                match turn.objection() {
                    Some(ending) => break Err(ending),
                    None => consent.give(),
                }
            }
        };
        turn.account(gateway.close().await);
        match ending {
            Ok(ran) => turn.conclude(ran?, is_resumed),
            Err(ending) => ending,
        }
    }

    fn environment(
        &self,
        usual: &BTreeMap<String, String>,
        provider: &Provider,
        allowance: Allowance,
        is_resumed: bool,
    ) -> BTreeMap<String, String> {
        let own = [
            ("AGENT_API", self.model.api().name().to_owned()),
            ("AGENT_COMMAND_TIMEOUT", allowance.limits.command_timeout_secs.to_string()),
            ("AGENT_MODEL", self.model.info().name.clone()),
            ("AGENT_RESUME", if is_resumed { "1" } else { "" }.to_owned()),
            ("AGENT_STATE", format!("{HOME}/state")),
        ];
        let added = own.into_iter().chain(provider.environment());
        usual.clone().into_iter().chain(added.map(|(name, value)| (name.into(), value))).collect()
    }
}

impl Turn<'_> {
    fn account(&mut self, exchanges: Vec<Exchange>) {
        let Cli { model, commands, .. } = self.agent;
        let elapsed = std::mem::replace(&mut self.counted_until, Instant::now()).elapsed();
        let mut seconds = elapsed.as_secs_f64();
        for exchange in exchanges.iter().filter(|exchange| exchange.request.is_some()) {
            self.has_asked = true;
            let reply = model.overhear(exchange, self.trajectory.steps.len(), self.allowance.meter);
            seconds -= exchange.seconds;
            let misses = self.miss.as_ref().map_or(0, |(_, count)| *count);
            let reply = match reply {
                Ok(reply) => reply.inspect(|_| self.miss = None),
                Err(miss) => self.miss.replace((miss, misses + 1)).and(None),
            };
            commands.transcribe(exchange, reply, self.trajectory);
        }
        let is_providers =
            |kind| matches!(kind, Kind::Throttled | Kind::Transient | Kind::Unanswered);
        if !exchanges.is_empty()
            && self.miss.as_ref().is_some_and(|(miss, _)| is_providers(miss.kind))
        {
            return;
        }
        self.time_left = self.time_left.saturating_sub(elapsed);
        // The rest went on the last calls. The program does not say how much on each.
        if let Some(Step::Agent { actions, .. }) = self.trajectory.steps.last_mut() {
            let share = seconds.max(0.0) / actions.len() as f64;
            actions.iter_mut().for_each(|action| action.seconds += share);
        }
    }

    /// The program waits for its next reply, so the last one's commands have run.
    async fn keep_snapshot(&mut self, sandbox: &Sandbox) {
        if let Some(Step::Agent { actions, .. }) = self.trajectory.steps.last_mut()
            && let Some(Action { snapshot: snapshot @ None, .. }) = actions.last_mut()
        {
            *snapshot = self.allowance.keep(sandbox).await;
        }
    }

    /// How the turn ends, if the program may make no further request.
    fn objection(&self) -> Option<Result<Stop, Fault>> {
        if let Some(limit) = self.allowance.limits.caps.reached(self.trajectory.usage()) {
            return Some(Ok(limit));
        }
        // Some programs try again for ever. Any may get over a full context or a refused request.
        let is_hopeless = |(miss, count): &&(Miss, u32)| match miss.kind {
            Kind::ContextFull | Kind::Refused => *count > 3,
            _ => miss.pause(*count).is_none(),
        };
        let given_up =
            self.miss.as_ref().filter(is_hopeless).map(|(miss, count)| self.fail(miss, *count));
        given_up.or_else(|| self.allowance.meter.admit().err().map(Err))
    }

    fn fail(&self, miss: &Miss, tries: u32) -> Result<Stop, Fault> {
        self.agent
            .model
            .give_up(miss, tries, self.allowance.meter)
            .map_or(Ok(Stop::ContextLimit), Err)
    }

    fn conclude(self, ran: Action, is_resumed: bool) -> Result<Stop, Fault> {
        let ending = match (ran.outcome, &self.miss) {
            (_, Some((miss, tries))) => self.fail(miss, *tries),
            // Before the first request, nothing that went wrong can be the agent's doing.
            (outcome, None) if !self.has_asked && !is_resumed => {
                let outcome = outcome.map_or("did not start".into(), |outcome| outcome.to_string());
                let said = excerpt(ran.observation.trim_end().lines().last().unwrap_or_default());
                let name = &self.agent.name;
                Err(Fault::task(format!("{name} {outcome} and never asked its model: {said}")))
            }
            (outcome, None) => Ok(match stop_after(outcome) {
                Stop::Finished if !self.has_asked => Stop::WreckedSandbox,
                stop => stop,
            }),
        };
        if !ran.outcome.is_some_and(|outcome| outcome.is_success()) {
            let last_words = Action { command: None, seconds: 0.0, ..ran };
            self.trajectory.steps.push(Step::Agent { reply: None, actions: vec![last_words] });
        }
        ending
    }
}
