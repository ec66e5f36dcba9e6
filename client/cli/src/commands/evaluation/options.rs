//! The groups of options that several subcommands share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use cordon_api::policy::PolicyChoice;
use cordon_eval::refine::Overlay;
use cordon_eval::{Api, Model, ModelChoice, Settings};
use cordon_report::Price;
use cordon_task::kind::TaskKind;
use cordon_task::{LoadOptions, Task};
use serde_json::Value;

use crate::{print, values};

// Where tasks come from.
#[derive(clap::Args)]
pub struct SourceArgs {
    /// A file of rows, a folder of them or of Harbor tasks, or hf:OWNER/NAME
    pub tasks: String,
    /// The dataset's split, in place of test
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// SWE-bench Pro's run_scripts directory, or V2's v2/tasks, if it is not beside the rows
    #[arg(long, value_name = "DIR")]
    scripts: Option<PathBuf>,
}

impl SourceArgs {
    pub async fn load(&self, options: LoadOptions) -> Result<Vec<Task>> {
        let (split, scripts) = (self.split.clone(), self.scripts.clone());
        Ok(cordon_task::load(&self.tasks, &LoadOptions { split, scripts, ..options }).await?)
    }
}

// Which tasks to run, and in what form.
#[derive(clap::Args)]
pub struct TaskArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// Run only this task; may be repeated
    #[arg(long, value_name = "ID")]
    pub only: Vec<String>,
    /// Apply the edits that were accepted in `cordon refine`
    #[arg(long, value_name = "FILE")]
    overlay: Option<PathBuf>,
    /// Treat each Harbor task as a repository task or a terminal task [default: by its data]
    #[arg(long, value_name = "KIND", value_parser = parse_kind)]
    kind: Option<TaskKind>,
    /// Build each Harbor task's Dockerfile, even if the task names a docker_image
    #[arg(long)]
    build: bool,
}

impl TaskArgs {
    /// The tasks, and the ids of those that the overlay has changed.
    pub async fn load(&self) -> Result<(Vec<Task>, BTreeSet<String>)> {
        let (mut tasks, edited) = self.load_with_overlay().await?;
        for machine in tasks.iter_mut().map(|task| &mut task.machine) {
            machine.harbor.chosen_kind = self.kind.or(machine.harbor.chosen_kind);
            if self.build {
                machine.use_dockerfile();
            }
        }
        Ok((tasks, edited))
    }

    async fn load_with_overlay(&self) -> Result<(Vec<Task>, BTreeSet<String>)> {
        let options = LoadOptions { only: self.only.clone(), ..LoadOptions::default() };
        let tasks = self.source.load(options.clone()).await?;
        let Some(path) = &self.overlay else { return Ok((tasks, BTreeSet::new())) };
        let missing = || anyhow!("there is no {}; `cordon refine` writes it", path.display());
        let edits = Overlay::read(path)?.ok_or_else(missing)?.edits(&tasks)?;
        if edits.is_empty() {
            print::note(format_args!("{} has no accepted edit for these tasks", path.display()));
        }
        let edited = edits.keys().cloned().collect();
        Ok((self.source.load(LoadOptions { edits, ..options }).await?, edited))
    }
}

// What holds in the sandboxes, whoever works in them.
#[derive(clap::Args)]
#[command(next_help_heading = "Sandboxes")]
pub struct SandboxArgs {
    /// Leave the answers in the images and the network open, to see what sealing changes
    #[arg(long)]
    baseline: bool,
    /// The tests' network policy [default: sealed for a repository task, or else denylist]
    #[arg(long, value_name = "NAME|FILE")]
    test_policy: Option<String>,
    /// The time for a task's tests [default: the task's, or 1800]
    #[arg(long, value_name = "SECS", value_parser = whole_seconds)]
    test_timeout: Option<u64>,
    /// Do not check the results against a test that must fail
    #[arg(long)]
    no_canary: bool,
    /// Do not grade each task's reference solution, and so make no adjustment that it would show
    #[arg(long)]
    no_reference_check: bool,
    /// Run and score a task whose reference solution fails, instead of giving it an error
    #[arg(long)]
    run_invalid_tasks: bool,
    /// Each sandbox's memory [default: the task's, or 4G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<u64>,
    /// Each sandbox's processor time, in cores [default: the task's, or 2]
    #[arg(long, value_name = "N", value_parser = values::cores)]
    cpus: Option<f64>,
}

impl SandboxArgs {
    pub fn settings(&self, edited: BTreeSet<String>) -> Result<Settings> {
        Ok(Settings {
            baseline: self.baseline,
            canary: !self.no_canary,
            checks_reference: !self.no_reference_check,
            runs_invalid_tasks: self.run_invalid_tasks,
            test_policy: policy(&self.test_policy)?,
            memory_bytes: self.memory,
            cpus: self.cpus,
            test_timeout_secs: self.test_timeout,
            edited,
            ..Settings::default()
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// The model. Its key is read from OPENAI_API_KEY or ANTHROPIC_API_KEY
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Its endpoint [default: OPENAI_BASE_URL, ANTHROPIC_BASE_URL, or the maker's]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// chat, responses or anthropic [default: the maker's own, and chat anywhere else]
    #[arg(long, value_name = "NAME")]
    api: Option<Api>,
    /// A field for each request, such as temperature=0.2; may be repeated
    #[arg(long = "param", value_name = "NAME=JSON", value_parser = parameter)]
    parameters: Vec<(String, Value)>,
    /// Dollars for a million tokens, as input=3,output=15[,cached=0.3][,cache-write=3.75]
    #[arg(long, value_name = "RATES", value_parser = price)]
    price: Option<Price>,
}

impl ModelArgs {
    /// `None` if no model is named.
    pub fn model(&self) -> Result<Option<Model>> {
        Ok(self.choice().as_ref().map(Model::from_env).transpose()?)
    }

    pub fn choice(&self) -> Option<ModelChoice> {
        let name = self.model.clone().filter(|name| !name.is_empty())?;
        let (base_url, parameters) =
            (self.base_url.clone(), self.parameters.iter().cloned().collect());
        Some(ModelChoice { name, base_url, api: self.api, parameters, price: self.price })
    }
}

pub fn policy(argument: &Option<String>) -> Result<Option<PolicyChoice>> {
    Ok(argument.as_deref().map(PolicyChoice::from_argument).transpose()?)
}

fn parse_kind(text: &str) -> Result<TaskKind> {
    serde_json::from_value(text.to_lowercase().into()).ok().context("write repository or terminal")
}

pub fn whole_seconds(text: &str) -> Result<u64> {
    let duration = values::duration(text)?;
    Ok(duration.as_secs().saturating_add((duration.subsec_nanos() > 0).into()))
}

/// A positive number, which may end in k, M or G for powers of 1000.
pub fn amount(text: &str) -> Result<u64> {
    let amount = parse_size::parse_size(text).ok().filter(|amount| *amount > 0);
    amount.context("write a positive number such as 250, 500k or 2M")
}

pub fn dollars(text: &str) -> Result<f64> {
    let dollars = text.trim().trim_start_matches('$').parse().ok();
    dollars.filter(|dollars| (0.0..1e12).contains(dollars)).context("write dollars, such as 2.50")
}

/// A value that is not JSON is text, unless it looks like JSON with a mistake in it.
pub fn parameter(text: &str) -> Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE, as in temperature=0.2")?;
    let value = match serde_json::from_str(value) {
        Err(_) if !value.starts_with(['{', '[', '"']) => value.into(),
        parsed => parsed.map_err(|error| anyhow!("{error}; put the JSON in single quotes"))?,
    };
    Ok((name.to_owned(), value))
}

pub fn price(text: &str) -> Result<Price> {
    const REMEDY: &str = "write input=3,output=15, and if you know them cached= and cache-write=";
    /// What Anthropic adds for a write, and no provider adds more for by default.
    const WRITE_SURCHARGE: f64 = 1.25;
    let rate = |rate: &str| {
        let (name, amount) = rate.split_once('=').context(REMEDY)?;
        Ok((name.trim().to_lowercase().replace('_', "-"), dollars(amount)?))
    };
    let mut rates: BTreeMap<_, _> = text.split(',').map(rate).collect::<Result<_>>()?;
    let (input, output) = rates.remove("input").zip(rates.remove("output")).context(REMEDY)?;
    let cached = rates.remove("cached").unwrap_or(input);
    let cache_write = rates.remove("cache-write").unwrap_or(input * WRITE_SURCHARGE);
    ensure!(rates.is_empty(), REMEDY);
    Ok(Price { input, output, cached, cache_write })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rate_that_is_left_out_errs_on_the_high_side() {
        let expected = Price { input: 4.0, output: 15.0, cached: 4.0, cache_write: 5.0 };
        assert_eq!(price("Output=$15, input=4").unwrap(), expected);
        for text in ["", "3,15", "input=3", "input=3,output=-1", "input=3,output=1,cache=1"] {
            assert!(price(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_parameter_is_json_or_plain_text() {
        for (text, value) in
            [("a=0.2", json!(0.2)), ("a=high", json!("high")), ("a=[1]", json!([1]))]
        {
            assert_eq!(parameter(text).unwrap(), ("a".to_owned(), value));
        }
        assert!(parameter("a={type:adaptive}").is_err() && parameter("a").is_err());
    }
}
