//! Anthropic's Messages.

use cordon_report::Step;
use serde_json::{Value, json};

use super::api::{ANTHROPIC, Dialect, Said, Wire, text_of, well_formed};
use super::{Request, Tool};

pub const DIALECT: Dialect =
    Dialect { route: "/v1/messages", wire: Wire::Messages, maker: &ANTHROPIC, request, read };

/// The API has no default of its own.
const MAX_TOKENS: u32 = 32_000;

fn request(model: &str, Request { trajectory, tools, .. }: &Request) -> Value {
    let text = |text| json!({"type": "text", "text": text});
    let (mut system, mut turns) = (Vec::new(), Turns::default());
    for step in &trajectory.steps {
        match step {
            Step::System(said) => system.push(text(said)),
            Step::User(said) => turns.add("user", [text(said)]),
            Step::Agent { reply, actions } => {
                let blocks = reply.iter().filter_map(|reply| reply.message["content"].as_array());
                turns.add("assistant", blocks.flatten().cloned());
                turns.add("user", actions.iter().map(|action| {
                    json!({"type": "tool_result", "tool_use_id": action.call_id, "content": action.observation})
                }));
            }
        }
    }
    // The last mark writes the cache. The one before reads it, however many blocks lie between.
    let of_user = turns.0.iter_mut().rev().filter(|(role, _)| *role == "user").take(2);
    let ends = of_user.filter_map(|(_, blocks)| blocks.last_mut());
    ends.chain(system.last_mut()).for_each(cache_up_to);

    let tools = tools.iter().map(|Tool { name, description, parameters }| {
        json!({"name": name, "description": description, "input_schema": parameters})
    });
    let tools: Value = tools.collect();
    let mut request =
        json!({"model": model, "max_tokens": MAX_TOKENS, "system": system, "tools": tools});
    // Anthropic asks for a stream wherever a reply may take over ten minutes, as this one may.
    request["stream"] = true.into();
    let turns = turns.0.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks}));
    request["messages"] = turns.collect();
    request
}

pub fn cache_up_to(block: &mut Value) {
    block["cache_control"] = json!({"type": "ephemeral"});
}

/// Roles must alternate, and no turn may be empty.
#[derive(Default)]
struct Turns(Vec<(&'static str, Vec<Value>)>);

impl Turns {
    fn add(&mut self, role: &'static str, blocks: impl IntoIterator<Item = Value>) {
        for block in blocks {
            match self.0.last_mut() {
                Some((last, blocks)) if *last == role => blocks.push(block),
                _ => self.0.push((role, vec![block])),
            }
        }
    }
}

fn read(response: &Value, step: usize) -> Option<Said> {
    let content = &response["content"];
    let mut blocks = content.as_array()?.clone();
    let stop = response["stop_reason"].as_str();
    let is_cut_off = matches!(stop, Some("max_tokens" | "model_context_window_exceeded"));
    // Half a command must not run.
    if is_cut_off || stop == Some("refusal") {
        blocks.pop_if(|last| last["type"] == "tool_use");
    }
    // A history is refused if it has blank text, or a turn that ends in thought.
    blocks.retain(|block| !block["text"].as_str().is_some_and(|text| text.trim().is_empty()));
    let is_thought = |block: &mut Value| {
        matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking"))
    };
    while blocks.pop_if(is_thought).is_some() {}

    let mut calls = Vec::new();
    for block in blocks.iter_mut().filter(|block| block["type"] == "tool_use") {
        let (call, _) =
            well_formed([&block["id"], &block["name"], &block["input"]], step, calls.len());
        block["id"] = json!(call.id);
        block["name"] = json!(call.name);
        block["input"] = call.arguments.clone();
        calls.push(call);
    }
    Some(Said {
        text: text_of(content, "text"),
        reasoning: text_of(content, "thinking"),
        calls,
        is_cut_off,
        message: json!({"role": "assistant", "content": blocks}),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_was_cut_off_runs_only_its_whole_calls() {
        let thought = json!({"type": "thinking", "thinking": "Hm.", "signature": "s"});
        let call =
            json!({"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "rm /"}});
        let kept = |content: Value| {
            let said = read(&json!({"content": content, "stop_reason": "max_tokens"}), 0).unwrap();
            (said.message["content"].clone(), said.calls.len())
        };
        assert_eq!(kept(json!([thought, call])), (json!([]), 0));
        assert_eq!(kept(json!([thought, call, call])), (json!([thought, call]), 1));
        assert_eq!(kept(json!([call, thought])), (json!([call]), 1));
    }

    #[test]
    fn no_turn_goes_back_ending_in_thought_or_in_a_call_that_was_refused() {
        let text = |text| json!({"type": "text", "text": text});
        for (end, stop) in [
            (json!({"type": "thinking", "thinking": "Hm."}), "end_turn"),
            (json!({"type": "redacted_thinking", "data": "x"}), "max_tokens"),
            (json!({"type": "tool_use", "input": {"command": "rm"}}), "refusal"),
        ] {
            let response = json!({"content": [text("So."), text(" "), end], "stop_reason": stop});
            assert_eq!(read(&response, 0).unwrap().message["content"], json!([text("So.")]));
        }
    }
}
