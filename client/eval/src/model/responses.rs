//! OpenAI's Responses, the only API through which its models keep their reasoning between steps.

use cordon_report::Step;
use serde_json::{Value, json};

use super::api::{Dialect, OPENAI, Said, Wire, text_of, well_formed};
use super::{Request, Tool};

pub const DIALECT: Dialect =
    Dialect { route: "/responses", wire: Wire::Responses, maker: &OPENAI, request, read };

fn request(model: &str, Request { trajectory, tools, .. }: &Request) -> Value {
    let mut input = Vec::new();
    for step in &trajectory.steps {
        match step {
            Step::System(text) => input.push(json!({"role": "system", "content": text})),
            Step::User(text) => input.push(json!({"role": "user", "content": text})),
            Step::Agent { reply, actions } => {
                let items = reply.iter().filter_map(|reply| reply.message.as_array());
                input.extend(items.flatten().cloned());
                input.extend(actions.iter().map(|action| {
                    json!({"type": "function_call_output", "call_id": action.call_id, "output": action.observation})
                }));
            }
        }
    }
    // Left unsaid, `strict` would make every optional argument a required one.
    let tools = tools.iter().map(|Tool { name, description, parameters }| {
        json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false})
    });
    // With nothing stored at the server, the trajectory alone is enough to carry on from.
    let mut request = json!({"model": model, "tools": tools.collect::<Value>(), "store": false});
    request["input"] = input.into();
    request
}

fn read(response: &Value, step: usize) -> Option<Said> {
    let has_ended = matches!(response["status"].as_str(), None | Some("completed" | "incomplete"));
    if !has_ended || !response["error"].is_null() {
        return None;
    }
    let mut items = response["output"].as_array()?.clone();
    let text_in = |kind: &str, fields: &[&str]| {
        let items = items.iter().filter(|item| item["type"] == kind);
        let parts = items.flat_map(|item| fields.iter().map(|field| &item[field]));
        let texts = parts.map(|parts| match text_of(parts, "text") {
            text if text.is_empty() => text_of(parts, "refusal"),
            text => text,
        });
        texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    };
    let text = text_in("message", &["content"]);
    let reasoning = text_in("reasoning", &["summary", "content"]);
    // Reasoning is refused without the item that it led to.
    while items.pop_if(|last| last["type"] == "reasoning").is_some() {}

    let mut calls = Vec::new();
    for item in items.iter_mut().filter(|item| item["type"] == "function_call") {
        let (call, arguments) =
            well_formed([&item["call_id"], &item["name"], &item["arguments"]], step, calls.len());
        item["call_id"] = json!(call.id);
        item["name"] = json!(call.name);
        item["arguments"] = json!(arguments);
        calls.push(call);
    }
    let is_cut_off = response["incomplete_details"]["reason"] == "max_output_tokens";
    Some(Said { text, reasoning, calls, is_cut_off, message: items.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_that_was_cancelled_is_no_reply_and_a_refusal_is_one() {
        let output = json!([{"type": "message", "content": [{"refusal": "No."}]}]);
        let ending = |status| read(&json!({"status": status, "output": output}), 0);
        assert!(ending("cancelled").is_none() && ending("failed").is_none());
        assert_eq!(ending("completed").unwrap().text, "No.");
    }
}
