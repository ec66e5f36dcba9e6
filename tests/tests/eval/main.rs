//! `cordon eval` and the commands that read its runs, on the example tasks and on small ones made for a purpose.

mod apis;
mod attempt;
mod audit;
mod bash_agent;
mod cli_agents;
mod collect;
mod downloads;
mod faults;
mod fixtures;
mod formats;
mod grade;
mod harbor_task;
mod input;
#[cfg(feature = "python")]
mod integrations;
mod kinds;
#[cfg(feature = "llama-cpp")]
mod llama_cpp;
mod packages;
mod patches;
mod predictions;
#[cfg(feature = "shared-data")]
mod real;
mod reference_check;
mod refine;
mod resume;
mod runs;
mod sealed_git;
mod sealing;
mod shards;
mod support;
mod terminal_tasks;
mod time_travel;
mod together;
mod validate;
