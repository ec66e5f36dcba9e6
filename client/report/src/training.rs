//! Trajectories in the forms that trainers and other harnesses load.

use serde_json::{Value, json};

use crate::{Action, Branching, Manifest, Reply, Side, Step, Trajectory, TrialResult};

/// One trial, to be exported.
pub struct Example<'a> {
    pub run: &'a Manifest,
    pub result: &'a TrialResult,
    pub trajectory: Trajectory,
}

impl Example<'_> {
    /// A row of a conversational dataset with tools, as TRL has it.
    pub fn chat(&self) -> Value {
        let mut row = self.labels();
        row["messages"] = messages(&self.trajectory.steps);
        row["tools"] = json!(self.trajectory.tools);
        row["token_data"] = self.trajectory.replies().map(token_data).collect();
        row
    }

    /// A row for each comparison. In a tie, the branch that was kept counts as chosen.
    pub fn preferences(&self, branching: &Branching, with_ties: bool) -> Vec<Value> {
        let pairs = branching.occasions.iter().filter_map(|occasion| {
            let compared =
                occasion.comparison.as_ref().filter(|one| with_ties || one.preferred.is_some())?;
            let (chosen, rejected) = match compared.preferred {
                Some(Side::Alternative) => (&compared.alternative, &compared.default),
                _ => (&compared.default, &compared.alternative),
            };
            let mut row = self.labels();
            row["prompt"] = messages(self.trajectory.steps.get(..occasion.step)?);
            (row["chosen"], row["rejected"]) = (messages(chosen), messages(rejected));
            row["tools"] = json!(self.trajectory.tools);
            row["is_tie"] = compared.preferred.is_none().into();
            Some(row)
        });
        pairs.collect()
    }

    /// Version 1.8, which Harbor reads.
    pub fn atif(&self) -> Value {
        let steps = self.trajectory.steps.iter().zip(1..).map(|(step, number)| {
            let mut step = match step {
                Step::System(text) => json!({"source": "system", "message": text}),
                Step::User(text) => json!({"source": "user", "message": text}),
                Step::Agent { reply, actions } => atif_step(reply.as_deref(), actions),
            };
            step["step_id"] = json!(number);
            step
        });
        let Self { run, result, trajectory } = self;
        let mut atif = json!({
            "schema_version": "ATIF-v1.8",
            "session_id": format!("{}-{}-{}", result.task, run.started_at, result.attempt),
            "agent": {
                "name": run.agent,
                "version": run.cordon_version,
                "model_name": run.model.as_ref().map(|model| &model.name),
                "tool_definitions": trajectory.tools,
            },
            "final_metrics": {
                "total_prompt_tokens": result.usage.input_tokens,
                "total_completion_tokens": result.usage.output_tokens,
                "total_cached_tokens": result.usage.cached_tokens,
                "total_cost_usd": result.usage.dollars,
                "total_steps": trajectory.steps.len(),
            },
            "extra": self.labels(),
        });
        // `json!` would copy them.
        atif["steps"] = steps.collect();
        atif
    }

    fn labels(&self) -> Value {
        let TrialResult { task, attempt, resolved, score, .. } = self.result;
        json!({"instance_id": task, "attempt": attempt, "resolved": resolved, "score": score})
    }
}

fn messages(steps: &[Step]) -> Value {
    let mut messages = Vec::new();
    for step in steps {
        match step {
            Step::System(text) => messages.push(json!({"role": "system", "content": text})),
            Step::User(text) => messages.push(json!({"role": "user", "content": text})),
            Step::Agent { reply: None, .. } => {}
            Step::Agent { reply: Some(reply), actions } => {
                let mut message = json!({"role": "assistant", "content": reply.text});
                if !reply.reasoning.is_empty() {
                    message["reasoning_content"] = json!(reply.reasoning);
                }
                if !reply.calls.is_empty() {
                    let calls = reply.calls.iter().map(|call| {
                        let function = json!({"name": call.name, "arguments": call.arguments});
                        json!({"id": call.id, "type": "function", "function": function})
                    });
                    message["tool_calls"] = calls.collect();
                }
                messages.push(message);
                messages.extend(reply.calls.iter().zip(actions).map(|(call, action)| {
                    let (name, content) = (&call.name, &action.observation);
                    json!({"role": "tool", "tool_call_id": call.id, "name": name, "content": content})
                }));
            }
        }
    }
    messages.into()
}

fn atif_step(reply: Option<&Reply>, actions: &[Action]) -> Value {
    let results = actions
        .iter()
        .map(|one| json!({"source_call_id": one.call_id, "content": one.observation}));
    let mut step = json!({"source": "agent", "message": reply.map_or("", |reply| &reply.text)});
    if !actions.is_empty() {
        step["observation"] = json!({"results": results.collect::<Value>()});
    }
    let Some(reply) = reply else { return step };
    let calls = reply.calls.iter().map(|call| {
        json!({"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments})
    });
    step["tool_calls"] = calls.collect();
    step["reasoning_content"] = json!(Some(&reply.reasoning).filter(|text| !text.is_empty()));
    step["metrics"] = token_data(reply);
    let metrics = &mut step["metrics"];
    metrics["prompt_tokens"] = reply.usage.input_tokens.into();
    metrics["completion_tokens"] = reply.usage.output_tokens.into();
    metrics["cached_tokens"] = reply.usage.cached_tokens.into();
    metrics["cost_usd"] = reply.usage.dollars.into();
    step
}

/// What vLLM gives for `return_token_ids`, and what any server gives for `logprobs`.
fn token_data(reply: &Reply) -> Value {
    let response: Value = serde_json::from_str(reply.raw.get()).unwrap_or_default();
    let choice = &response["choices"][0];
    let of_each_token = |field: &str| -> Option<Value> {
        let tokens = choice["logprobs"]["content"].as_array()?;
        tokens.iter().map(|token| token.get(field).cloned()).collect()
    };
    json!({
        "prompt_token_ids": response["prompt_token_ids"],
        "completion_token_ids": choice.get("token_ids").cloned().or_else(|| of_each_token("id")),
        "logprobs": of_each_token("logprob"),
    })
}
