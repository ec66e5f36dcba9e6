//! A run's trials as CSV.

use serde::Serialize;

use crate::{EventCategory, EventGroup, Report, Status, Stop, TrialResult, printable};

/// The names of the fields of [`Row`]. A run with no trials has them too.
const HEADINGS: &str = "run,task,attempt,status,resolved,score,correction,coverage,steps,\
    tokens_in,tokens_out,dollars,seconds,stop,detail,\
    possible_causes,flags,refusals,kills,adjustments";
/// Keeps a cell with every kind of event under a spreadsheet's limit of 32,767 characters.
const MAX_DETAILS_PER_EVENT: usize = 10;

#[derive(Serialize)]
struct Row {
    run: String,
    task: String,
    attempt: u32,
    status: Status,
    resolved: bool,
    score: Option<f64>,
    correction: Option<f64>,
    coverage: Option<f64>,
    steps: usize,
    tokens_in: u64,
    tokens_out: u64,
    dollars: Option<f64>,
    seconds: f64,
    stop: Option<Stop>,
    detail: Option<String>,
    possible_causes: String,
    flags: String,
    refusals: String,
    kills: String,
    adjustments: String,
}

impl Row {
    fn new(run: &str, trial: &TrialResult) -> Self {
        let groups = trial.group_events();
        let format_category =
            |category| format_events(groups.iter().filter(|group| group.category == category));
        Self {
            run: escape_cell(run),
            task: escape_cell(&trial.task),
            attempt: trial.attempt,
            status: trial.status,
            resolved: trial.resolved,
            score: trial.score,
            correction: trial.interaction.map(|interaction| interaction.correction),
            coverage: trial.interaction.and_then(|interaction| interaction.coverage),
            steps: trial.steps,
            tokens_in: trial.usage.input_tokens,
            tokens_out: trial.usage.output_tokens,
            dollars: trial.usage.dollars,
            seconds: trial.seconds.total(),
            stop: trial.stop,
            detail: trial.explanation().map(escape_cell),
            possible_causes: format_events(
                groups.iter().filter(|group| trial.is_possible_cause(group)),
            ),
            flags: format_category(EventCategory::Flag),
            refusals: format_category(EventCategory::Refusal),
            kills: format_category(EventCategory::Kill),
            adjustments: format_category(EventCategory::Adjustment),
        }
    }
}

impl Report {
    pub fn csv(reports: &[Self]) -> std::io::Result<Vec<u8>> {
        let mut table = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
        table.write_record(HEADINGS.split(','))?;
        for report in reports {
            let run = report.name();
            for trial in report.results() {
                table.serialize(Row::new(&run, trial))?;
            }
        }
        table.into_inner().map_err(|error| error.into_error())
    }
}

fn format_events<'a>(groups: impl Iterator<Item = &'a EventGroup>) -> String {
    let summaries: Vec<_> = groups.map(|group| group.summarize(MAX_DETAILS_PER_EVENT)).collect();
    escape_cell(&summaries.join("; "))
}

/// Escapes control characters, and quotes a cell that a spreadsheet would evaluate as a formula.
fn escape_cell(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, printable(cell))
}
