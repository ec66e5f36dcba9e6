//! The person's part of `cordon refine`.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use cordon_eval::refine::{Decision, Edit, Overlay, Proposal, Triage, apply};
use cordon_task::{LoadOptions, Task, read_text};

use super::options::SourceArgs;
use crate::print;

const MAX_FIELD_MEBIBYTES: u64 = 64;
/// What a person may edit when the model has proposed nothing.
const INSTRUCTION: &str = "problem_statement";

pub struct Review<'a> {
    pub overlay: Overlay,
    pub path: &'a Path,
    pub source: &'a SourceArgs,
    pub tasks: HashMap<&'a str, &'a Task>,
}

impl<'a> Review<'a> {
    /// Goes through the pending proposals, until the answers on standard input run out.
    pub async fn ask(&mut self) -> Result<()> {
        for index in 0..self.overlay.proposals.len() {
            if self.overlay.proposals[index].decision == Decision::Pending {
                print::lines(self.describe(index))?;
            }
            while self.overlay.proposals[index].decision == Decision::Pending {
                print::bytes(io::stdout(), b"Accept, edit, reject, skip or quit? [a/e/r/s/q] ")?;
                let answer =
                    io::stdin().lines().next().transpose().context("cannot read the answer")?;
                let decided = match &*answer.unwrap_or("q".into()).trim().to_lowercase() {
                    "a" | "accept" => self.decide(&[index], Decision::Accepted, None).await,
                    "r" | "reject" => self.decide(&[index], Decision::Rejected, None).await,
                    "e" | "edit" => match self.edit(index) {
                        Ok(edits) => self.decide(&[index], Decision::Edited, Some(edits)).await,
                        Err(error) => Err(error),
                    },
                    "s" | "skip" => break,
                    "q" | "quit" => return print::lines([""]),
                    _ => continue,
                };
                decided.unwrap_or_else(|error| print::note(format_args!("{error:#}")));
            }
        }
        Ok(())
    }

    /// Saves a decision on some proposals, unless it would leave a task unusable. To find that out
    /// takes a pass over the whole dataset, which they share.
    pub async fn decide(
        &mut self,
        indices: &[usize],
        decision: Decision,
        edits: Option<Vec<Edit>>,
    ) -> Result<()> {
        let mut overlay = self.overlay.clone();
        let mut ids = BTreeSet::new();
        for &index in indices {
            let (number, count) = (index + 1, overlay.proposals.len());
            let proposal = overlay.proposals.get_mut(index);
            let proposal =
                proposal.with_context(|| format!("there is no proposal {number}, only {count}"))?;
            proposal.decision = decision;
            if let Some(edits) = &edits {
                proposal.triage.edits.clone_from(edits);
            }
            ids.insert(self.task(index).id());
        }
        if decision != Decision::Rejected {
            let mut options = LoadOptions::default();
            for id in ids {
                options.only.push(id.to_owned());
                options.edits.extend(overlay.edits(std::slice::from_ref(self.tasks[id]))?);
            }
            self.source.load(options).await?;
        }
        overlay.write(self.path)?;
        self.overlay = overlay;
        Ok(())
    }

    pub fn list(&self) -> Result<()> {
        let rows = (1..).zip(&self.overlay.proposals).map(|(number, proposal): (usize, _)| {
            let fields = Vec::from_iter(edited_fields(&proposal.triage)).join(",");
            let Proposal { task, triage, decision, .. } = proposal;
            [number.to_string(), task.clone(), finding(triage), decision.to_string(), fields]
        });
        let heading = ["N", "TASK", "FINDING", "DECISION", "FIELDS"].map(String::from);
        print::table([heading].into_iter().chain(rows))
    }

    fn task(&self, index: usize) -> &'a Task {
        self.tasks[self.overlay.proposals[index].task.as_str()]
    }

    fn describe(&self, index: usize) -> Vec<String> {
        let proposal @ Proposal { task, report, triage, .. } = &self.overlay.proposals[index];
        let mut lines =
            vec![String::new(), format!("Proposal {}: {task}, {}", index + 1, finding(triage))];
        let mut quote =
            |mark: &str, text: &str| lines.extend(text.lines().map(|line| format!("{mark}{line}")));
        quote("  report: ", report);
        quote("  model:  ", &triage.reasoning);
        quote("  tests:  ", triage.why_tests.as_deref().unwrap_or_default());
        for Edit { field, old, new } in &triage.edits {
            quote("  in ", field);
            quote("    - ", old);
            quote("    + ", new);
        }
        quote("  WARNING: ", &proposal.warning(self.task(index)).unwrap_or_default());
        lines
    }

    /// Opens each field in the person's editor, as the proposal would leave it.
    fn edit(&self, index: usize) -> Result<Vec<Edit>> {
        let triage = &self.overlay.proposals[index].triage;
        let before = self.overlay.fields(self.task(index))?;
        let proposed = apply(&triage.edits, before.clone()).unwrap_or_else(|_| before.clone());
        let mut fields = edited_fields(triage);
        fields.extend(fields.is_empty().then_some(INSTRUCTION));
        let edit = |field| {
            let text = proposed.get(field).with_context(|| format!("the task has no `{field}`"))?;
            Ok(Edit::between(field, &before[field], &in_editor(field, text)?))
        };
        fields.into_iter().map(edit).collect()
    }
}

fn edited_fields(triage: &Triage) -> BTreeSet<&str> {
    triage.edits.iter().map(|edit| edit.field.as_str()).collect()
}

fn finding(triage: &Triage) -> String {
    triage.category.filter(|_| triage.valid).map_or("not valid".to_owned(), |kind| kind.to_string())
}

fn in_editor(field: &str, text: &str) -> Result<String> {
    let file = tempfile::Builder::new().prefix(&format!("{field}.")).tempfile();
    let file = file.and_then(|file| std::fs::write(&file, text).map(|()| file));
    let file = file.context("cannot make a temporary file")?;
    // The variables may hold arguments too, as `code --wait` does.
    let mut editor = Command::new("sh");
    editor.args(["-c", r#"eval "${VISUAL:-${EDITOR:-vi}}" '"$0"'"#]).arg(file.path());
    let status = editor.status().map_err(|error| anyhow!("cannot start the editor: {error}"))?;
    ensure!(status.success(), "the editor ended with {status}; nothing was changed");
    Ok(read_text(file.path(), MAX_FIELD_MEBIBYTES, "save it as UTF-8")?)
}
