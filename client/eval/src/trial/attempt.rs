//! The agent's part of a trial: alone, with a simulated user, or under the collector.

use std::time::Duration;

use cordon_grader::{Submission, Workspace};
use cordon_report::{
    Artifacts, Reach, Role, Scene, Session, Status, Step, Stop, TrialPhase, TrialResult,
};
use cordon_task::Format;

use super::{Break, Trial, timed};
use crate::agent::{Assignment, stop_after};
use crate::collect::Rollout;
use crate::stage::{Ready, clues};
use crate::user::Partner;
use crate::{Agent, Allowance, Conversation, Fault, Solver};

impl Trial<'_> {
    pub(super) async fn run_agent(
        &self,
        result: &mut TrialResult,
        artifacts: &mut Artifacts,
    ) -> Result<Submission, Break> {
        let set_up = timed(&mut result.seconds.setup, self.set_up()).await;
        let (mut workspace, ready) =
            set_up.map_err(|fault| self.break_off(fault, Status::Provider))?;
        let task = &self.stage.task;
        self.run.folder.write_clues(task.id(), &clues(task, &workspace.directory))?;
        result.flags.clone_from(&workspace.flags);

        let mut seconds = 0.0;
        let stop = timed(&mut seconds, self.solve(&ready, &mut workspace, result, artifacts)).await;
        result.seconds.agent = seconds;
        record_events(&workspace, result, artifacts).await?;
        result.stop = Some(stop.map_err(|fault| self.break_off(fault, Status::Provider))?);
        let extract = async {
            let output_directory = self.folder.task_artifacts_path();
            result.flags.extend(ready.grader.save_artifacts(&workspace, &output_directory).await?);
            ready.grader.extract_submission(workspace).await
        };
        let mut submission = timed(&mut result.seconds.patch, extract).await?;
        result.flags.append(&mut submission.flags);
        Ok(submission)
    }

    async fn set_up(&self) -> Result<(Workspace, std::sync::Arc<Ready>), Fault> {
        let (run, ready) = (self.run, self.stage.ready(self.run).await?);
        if let Some(collector) = &run.helpers.collector {
            let compile =
                || collector.acquisition(&self.stage.task, &ready.grader, &run.folder, &run.meter);
            Box::pin(ready.acquisition.get_or_try_init(compile)).await?;
        }
        Ok((Box::pin(ready.grader.create_workspace()).await?, ready))
    }

    async fn solve(
        &self,
        ready: &Ready,
        workspace: &mut Workspace,
        result: &mut TrialResult,
        Artifacts { trajectory, traffic, .. }: &mut Artifacts,
    ) -> Result<Stop, Fault> {
        let (task, helpers) = (&self.stage.task, &self.run.helpers);
        let is_issue = task.format() != Format::Harbor;
        let assignment =
            Assignment { brief: &task.brief, is_issue, has_user: helpers.user.is_some() };
        let allowance = Allowance {
            limits: self.run.settings.agent_limits,
            time: Duration::from_secs(self.stage.limits.timeout_secs),
            meter: &self.run.meter,
            album: self.run.settings.keep_snapshots.then_some(&self.run.folder),
        };
        if allowance.album.is_some() {
            let Workspace { sandbox, directory, user, environment, .. } = &*workspace;
            let (directory, user, environment) =
                (directory.clone(), user.clone(), environment.clone());
            self.folder.write(&Scene {
                start: allowance.keep(sandbox).await,
                directory,
                user,
                environment,
            })?;
        }
        let Solver::Agent(agent) = &self.run.solver else {
            let Some(mut action) = ready.grader.run_reference_solution(workspace).await? else {
                return Ok(Stop::Finished);
            };
            action.snapshot = allowance.keep(&workspace.sandbox).await;
            let stop = stop_after(action.outcome);
            trajectory.steps.push(Step::Agent { reply: None, actions: vec![action] });
            return Ok(stop);
        };
        let (message, shell) =
            (assignment.first_message(&workspace.directory), (&*workspace).into());
        result.reach = helpers.collector.as_ref().map(|_| Reach::Began);
        let mut rollout = None;
        if let Agent::Bash(model) = agent {
            *trajectory = assignment.preamble(Conversation { model, shell, allowance });
            let guide =
                helpers.collector.as_ref().zip(ready.acquisition.get().and_then(Option::as_ref));
            let task = (task.id(), &*task.brief.instruction);
            rollout =
                guide.and_then(|guide| Rollout::new(guide, task, self.attempt, model, allowance));
        }

        if let Some(mut rollout) = rollout {
            trajectory.steps.push(Step::User(message));
            let stop = rollout.run(workspace, trajectory).await;
            result.reach = Some(rollout.reach());
            result
                .overhead
                .extend([Role::Collector, Role::Discarded].into_iter().zip(rollout.usage));
            traffic.egress = rollout.earlier_egress;
            self.folder.write(&rollout.log)?;
            stop
        } else if let Some(user) = &helpers.user {
            let partner = Partner { agent, shell, allowance, files: ready.grader.track_diffs() };
            let mut session = Session::default();
            let stop = user.converse(task, message, partner, trajectory, &mut session).await;
            result.overhead.insert(Role::User, session.simulator.usage());
            self.folder.write(&session)?;
            stop
        } else {
            agent.turn(message, shell, allowance, trajectory).await
        }
    }
}

/// Records what the agent requested from the network, and what was refused or killed.
async fn record_events(
    workspace: &Workspace,
    result: &mut TrialResult,
    Artifacts { traffic, .. }: &mut Artifacts,
) -> Result<(), cordon_grader::Error> {
    let mut activity = workspace.take_network_activity().await?;
    traffic.packages = activity.packages.iter().map(|request| serde_json::json!(request)).collect();
    traffic.downloads =
        activity.downloads.iter().map(|request| serde_json::json!(request)).collect();
    if let Some(log) = activity.egress.take() {
        traffic.add(log);
    }
    activity.egress.clone_from(&traffic.egress);
    result.refusals = activity.list_refusals(TrialPhase::Agent);
    result.kills = workspace.count_kills().await?;
    Ok(())
}
