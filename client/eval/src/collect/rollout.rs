//! One rollout: the agent loop, until a state is reached at which two branches are run and compared.

use std::collections::HashSet;
use std::time::Duration;

use cordon_api::{Command, EgressLog, Sandbox};
use cordon_grader::Workspace;
use cordon_report::{
    Branching, Comparison, Occasion, Reach, Reply, Side, Stop, Trajectory, Trigger, Usage,
};
use futures::future::join_all;

use super::advisor::{Advisor, summary};
use super::{Acquisition, Act, Collector, Detector};
use crate::inquiry::Inquiry;
use crate::{Allowance, Conversation, Fault, Model, Shell};

/// How long a rollout is taken to be, for a random trigger with no history to go by.
const USUAL_STEPS: usize = 40;
const RANDOM_STATE: (&str, &str) = ("random", "Make sound progress on the task.");
const PARSE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Rollout<'a> {
    collector: &'a Collector,
    inquiry: Inquiry<'a>,
    acquisition: &'a Acquisition,
    /// The task's id and its instruction.
    task: (&'a str, &'a str),
    agent: &'a Model,
    allowance: Allowance<'a>,
    random: fastrand::Rng,
    pub log: Branching,
    /// Of the collector's model, and of the agent's replies that were not kept.
    pub usage: [Usage; 2],
    /// That of the sandbox which was forked.
    pub earlier_egress: Option<EgressLog>,
}

/// A trajectory that has gone on from a state, and whether that ended the work.
type Branch = (Trajectory, Result<Option<Stop>, Fault>);

impl<'a> Rollout<'a> {
    pub fn new(
        (collector, acquisition): (&'a Collector, &'a Acquisition),
        task: (&'a str, &'a str),
        attempt: u32,
        agent: &'a Model,
        allowance: Allowance<'a>,
    ) -> Option<Self> {
        let seed = crate::solver::digest(&format!("{} {attempt} {}", collector.plan.seed, task.0))?;
        Some(Self {
            collector,
            inquiry: Inquiry::of(collector.model.as_ref()?, allowance.meter),
            acquisition,
            task,
            agent,
            allowance,
            random: fastrand::Rng::with_seed(u64::from_le_bytes(*seed.0.first_chunk()?)),
            log: Branching::default(),
            usage: Default::default(),
            earlier_egress: None,
        })
    }

    pub fn reach(&self) -> Reach {
        let is_watched =
            self.collector.plan.trigger == Trigger::Random || !self.acquisition.states.is_empty();
        let least = if is_watched { Reach::Watched } else { Reach::Began };
        self.log.occasions.iter().map(Occasion::reach).max().unwrap_or(least)
    }

    /// The workspace ends with the sandbox of the branch that was kept.
    pub async fn run(
        &mut self,
        workspace: &mut Workspace,
        trajectory: &mut Trajectory,
    ) -> Result<Stop, Fault> {
        let acquisition = self.acquisition;
        let mut detector = Detector::new(&acquisition.states).map_err(Fault::task)?;
        let random_step =
            (self.collector.plan.trigger == Trigger::Random).then(|| self.random_step());
        let mut state = None;
        while self.reach() < Reach::Branched {
            let known = trajectory.steps.len();
            let stop = match (self.talk(workspace).limit_reached(trajectory), state) {
                (None, Some(state)) => Box::pin(self.explore(state, workspace, trajectory)).await?,
                _ => self.talk(workspace).step(trajectory).await?,
            };
            if let Some(stop) = stop {
                return Ok(stop);
            }
            state = match random_step {
                Some(step) => (trajectory.turns().count() == step).then_some(RANDOM_STATE),
                None => detector.observe(&Act::all_in(&trajectory.steps[known..])).first().map(
                    |&place| {
                        (&*acquisition.states[place].name, &*acquisition.states[place].objective)
                    },
                ),
            };
        }
        self.talk(workspace).carry_on(trajectory).await
    }

    fn random_step(&mut self) -> usize {
        let attempts = self.collector.history.of(self.task.0);
        let usual =
            attempts.iter().map(|one| one.acts.len()).sum::<usize>().checked_div(attempts.len());
        self.random.usize(1..usual.unwrap_or(USUAL_STEPS).max(2))
    }

    fn talk<'b>(&self, workspace: &'b Workspace) -> Conversation<'b>
    where
        'a: 'b,
    {
        Conversation { model: self.agent, shell: workspace.into(), allowance: self.allowance }
    }

    /// Takes the next step, or several if it comes to branches.
    async fn explore(
        &mut self,
        (state, objective): (&str, &str),
        workspace: &mut Workspace,
        trajectory: &mut Trajectory,
    ) -> Result<Option<Stop>, Fault> {
        let Some(mut occasion) = self.sample(state, workspace, trajectory).await? else {
            return Ok(Some(Stop::ContextLimit));
        };
        let mut advice = Usage::NOTHING;
        let mut advisor = Advisor {
            inquiry: self.inquiry,
            instruction: self.task.1,
            acquisition: self.acquisition,
            objective,
            so_far: summary(&trajectory.steps),
            usage: &mut advice,
        };
        let forks = self.select_and_fork(&mut advisor, &mut occasion, &workspace.sandbox).await;
        let stop = match forks.unwrap_or_else(|fault| occasion.fail(fault.message)) {
            Some(forks) => {
                self.branch(forks, &mut advisor, &mut occasion, workspace, trajectory).await
            }
            None => self.talk(workspace).follow(occasion.candidates[0].clone(), trajectory).await,
        };
        self.usage[0] += advice;
        self.usage[1] += occasion.discarded();
        self.log.occasions.push(occasion);
        stop
    }

    /// `None` if the agent's context is full.
    async fn sample(
        &self,
        state: &str,
        workspace: &Workspace,
        trajectory: &Trajectory,
    ) -> Result<Option<Occasion>, Fault> {
        let talk = self.talk(workspace);
        // The default goes first, so that the others find its context in the server's cache.
        let Some(default) = talk.propose(trajectory, None).await? else { return Ok(None) };
        let mut occasion = Occasion::new(trajectory.steps.len(), state, default);
        let others = (1..self.collector.plan.candidates)
            .map(|_| talk.propose(trajectory, Some(self.acquisition.temperature)));
        for other in join_all(others).await {
            let other = other.unwrap_or_else(|fault| occasion.fail(fault.message));
            occasion.candidates.extend(other);
        }
        let mut groups = HashSet::from([commands(&occasion.candidates[0])]);
        for (place, candidate) in occasion.candidates.iter().enumerate() {
            if !candidate.is_cut_off
                && groups.insert(commands(candidate))
                && can_run(candidate, talk.shell).await
            {
                occasion.alternatives.push(place);
            }
        }
        Ok(Some(occasion))
    }

    async fn select_and_fork(
        &self,
        advisor: &mut Advisor<'_>,
        occasion: &mut Occasion,
        sandbox: &Sandbox,
    ) -> Result<Option<(usize, [Sandbox; 2])>, Fault> {
        if occasion.alternatives.is_empty() {
            return Ok(None);
        }
        let places: Vec<_> = [0].iter().chain(&occasion.alternatives).copied().collect();
        let options: Vec<_> = places.iter().map(|&place| &occasion.candidates[place]).collect();
        occasion.selected = advisor.select(&options).await?.map(|option| places[option]);
        let Some(selected) = occasion.selected else { return Ok(None) };
        Ok(sandbox.fork(2).await?.try_into().ok().map(|forks| (selected, forks)))
    }

    async fn branch(
        &mut self,
        (selected, [default, mut alternative]): (usize, [Sandbox; 2]),
        advisor: &mut Advisor<'_>,
        occasion: &mut Occasion,
        workspace: &mut Workspace,
        trajectory: &mut Trajectory,
    ) -> Result<Option<Stop>, Fault> {
        self.earlier_egress =
            std::mem::replace(&mut workspace.sandbox, default).egress().await.ok();
        let talk = self.talk(workspace);
        let beside = Conversation { shell: Shell { sandbox: &alternative, ..talk.shell }, ..talk };
        let (mut kept, other) = tokio::join!(
            self.go_on(talk, &occasion.candidates[0], trajectory),
            self.go_on(beside, &occasion.candidates[selected], trajectory),
        );
        let [default, alternative_steps] =
            [&kept, &other].map(|(whole, _)| whole.steps[occasion.step..].to_vec());
        let verdict = match (&kept.1, &other.1) {
            (Err(fault), _) | (_, Err(fault)) => Err(fault.clone()),
            _ if self.collector.plan.chooses_at_random => {
                Ok((self.random.choice([Side::Default, Side::Alternative]), String::new()))
            }
            _ => {
                let branches =
                    [(Side::Default, &default[..]), (Side::Alternative, &alternative_steps[..])];
                advisor.compare(branches, self.random.u64(..)).await
            }
        };
        let (preferred, evidence) =
            verdict.unwrap_or_else(|fault| (occasion.fail(fault.message), String::new()));
        occasion.comparison =
            Some(Comparison { default, alternative: alternative_steps, preferred, evidence });
        if preferred == Some(Side::Alternative) {
            std::mem::swap(&mut workspace.sandbox, &mut alternative);
            kept = other;
        }
        *trajectory = kept.0;
        kept.1
    }

    async fn go_on(&self, talk: Conversation<'_>, first: &Reply, so_far: &Trajectory) -> Branch {
        let mut trajectory = so_far.clone();
        let mut stop = talk.follow(first.clone(), &mut trajectory).await;
        for _ in 1..self.collector.plan.horizon {
            if let Ok(None) = stop {
                stop = talk.step(&mut trajectory).await;
            }
        }
        (trajectory, stop)
    }
}

/// The same for equivalent proposals. A malformed call is `None`.
fn commands(reply: &Reply) -> Vec<Option<String>> {
    reply
        .calls
        .iter()
        .map(|call| Conversation::command_in(call).map(cordon_audit::canonical))
        .collect()
}

/// Whether each call is a command that the sandbox's own bash can parse. Nothing is run.
async fn can_run(reply: &Reply, shell: Shell<'_>) -> bool {
    let parse = Command::new(["bash", "-n"]).user(shell.user).cwd("/").timeout(PARSE_TIMEOUT);
    for call in &reply.calls {
        let Some(script) = Conversation::command_in(call) else { return false };
        let parsed = shell.sandbox.exec_with_input(&parse, script.as_bytes()).await;
        if !parsed.is_ok_and(|output| output.outcome.is_success()) {
            return false;
        }
    }
    true
}
