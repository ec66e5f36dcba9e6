//! Turns what passed the gateway into a trajectory. A program's own log would differ for each, leave
//! out its prompts, and be the agent's to forge.

use std::collections::BTreeMap;

use cordon_gateway::model::Exchange;
use cordon_report::{Action, Reply, Step, ToolCall, Trajectory};
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::model::text_of;

/// By the name of a tool, the shell command that a call comes to, which is what the audit reads.
pub struct Commands(Environment<'static>);

impl Commands {
    pub fn new(templates: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut environment = Environment::empty();
        environment.add_filter("quote", |word: Option<String>| {
            word.as_deref().map(super::quote).unwrap_or_default()
        });
        for (tool, template) in templates {
            let added = environment.add_template_owned(tool.clone(), template.clone());
            added.map_err(|error| format!("`{tool}` is no template: {}", error.kind()))?;
        }
        Ok(Self(environment))
    }

    fn of(&self, call: &ToolCall) -> Option<String> {
        let command = self.0.get_template(&call.name).ok()?.render(Serde(&call.arguments)).ok();
        command.filter(|command| !command.is_empty())
    }

    /// A request that got no reply will be made again, so only its tools' results are taken.
    pub fn transcribe(
        &self,
        exchange: &Exchange,
        reply: Option<Reply>,
        trajectory: &mut Trajectory,
    ) {
        let request =
            exchange.request.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok());
        let request: Value = request.unwrap_or_default();
        if trajectory.tools.is_empty() {
            trajectory
                .tools
                .extend(request["tools"].as_array().into_iter().flatten().map(in_chat_form));
        }
        for news in news_in(&request) {
            match news {
                News::Said(step) if reply.is_some() => trajectory.steps.push(step),
                News::Said(_) => {}
                News::Result { call_id, output } => answer(trajectory, &call_id, output),
            }
        }
        let Some(reply) = reply else { return };
        let actions = reply.calls.iter().map(|call| Action {
            call_id: Some(call.id.clone()),
            command: self.of(call),
            ..Action::default()
        });
        trajectory
            .steps
            .push(Step::Agent { actions: actions.collect(), reply: Some(reply.into()) });
    }
}

fn in_chat_form(tool: &Value) -> Value {
    let tool = tool.get("function").unwrap_or(tool);
    let parameters = tool.get("parameters").unwrap_or(&tool["input_schema"]);
    let function =
        json!({"name": tool["name"], "description": tool["description"], "parameters": parameters});
    json!({"type": "function", "function": function})
}

enum News {
    Said(Step),
    Result { call_id: String, output: String },
}

/// What a request adds to its conversation, in any API: all that follows the model's last words.
fn news_in(request: &Value) -> Vec<News> {
    let text = |content: &Value| Some(text_of(content, "text")).filter(|text| !text.is_empty());
    let is_models = |item: &Value| {
        let kind = item["type"].as_str().unwrap_or_default();
        item["role"] == "assistant" || kind == "reasoning" || kind.ends_with("_call")
    };
    let items = request["messages"].as_array().or(request["input"].as_array());
    let items = items.map(Vec::as_slice).unwrap_or_default();
    let start = items.iter().rposition(is_models).map_or(0, |last| last + 1);

    let mut news = Vec::new();
    if start == 0 && request["previous_response_id"].is_null() {
        let system = text(&request["system"]).or(text(&request["instructions"]));
        news.extend(system.map(Step::System).map(News::Said));
    }
    news.extend(request["input"].as_str().map(|said| News::Said(Step::User(said.to_owned()))));
    for item in &items[start..] {
        let parts = item["content"].as_array().into_iter().flatten();
        let results = parts.chain([item]).filter_map(|part| {
            let id = ["tool_call_id", "tool_use_id", "call_id"].map(|key| part[key].as_str());
            let call_id = id.into_iter().flatten().next()?.to_owned();
            let output = text(&part["content"]).or(text(&part["output"]));
            let output = output.unwrap_or_else(|| {
                ["stdout", "stderr"].map(|stream| text_of(&part["output"], stream)).concat()
            });
            Some(News::Result { call_id, output })
        });
        news.extend(results);
        news.extend(text(&item["content"]).and_then(|said| match item["role"].as_str()? {
            "system" | "developer" => Some(News::Said(Step::System(said))),
            "user" => Some(News::Said(Step::User(said))),
            _ => None,
        }));
    }
    news
}

/// A subagent's steps may lie between a call and its result.
fn answer(trajectory: &mut Trajectory, call_id: &str, output: String) {
    let mut actions = trajectory.steps.iter_mut().rev().flat_map(|step| match step {
        Step::Agent { actions, .. } => &mut actions[..],
        Step::System(_) | Step::User(_) => &mut [],
    });
    if let Some(action) = actions.find(|action| action.call_id.as_deref() == Some(call_id)) {
        action.observation = output;
    }
}
