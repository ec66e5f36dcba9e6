//! Chat Completions, as OpenAI and its many imitators speak it.

use cordon_report::Step;
use serde_json::{Value, json};

use super::api::{Dialect, OPENAI, Said, Wire, text_of, well_formed};
use super::{Request, Tool};

pub const DIALECT: Dialect = Dialect {
    route: "/chat/completions",
    wire: Wire::ChatCompletions,
    maker: &OPENAI,
    request,
    read,
};

/// The reasons for which a server, and not its model, ends a reply whose status is still 200.
const BROKEN_OFF: [&str; 4] = ["abort", "aborted", "error", "insufficient_system_resource"];

fn request(model: &str, Request { trajectory, tools, .. }: &Request) -> Value {
    let mut messages = Vec::new();
    for step in &trajectory.steps {
        match step {
            Step::System(text) => messages.push(json!({"role": "system", "content": text})),
            Step::User(text) => messages.push(json!({"role": "user", "content": text})),
            Step::Agent { reply, actions } => {
                messages.extend(reply.iter().map(|reply| reply.message.clone()));
                messages.extend(actions.iter().map(|action| {
                    json!({"role": "tool", "tool_call_id": action.call_id, "content": action.observation})
                }));
            }
        }
    }
    // Behind a router, as at home, Claude caches only what it is asked to.
    if let Some(last) = messages.last_mut().filter(|_| model.contains("claude")) {
        let mut part = json!({"type": "text", "text": last["content"]});
        super::messages::cache_up_to(&mut part);
        last["content"] = json!([part]);
    }
    let tools = tools.iter().map(Tool::definition);
    let mut request = json!({"model": model, "tools": tools.collect::<Value>()});
    request["messages"] = messages.into();
    request
}

fn read(response: &Value, step: usize) -> Option<Said> {
    let choice = &response["choices"][0];
    if BROKEN_OFF.iter().any(|&reason| choice["finish_reason"] == reason) {
        return None;
    }
    // Unknown fields go back to the server, since they carry reasoning. Some reject empty ones.
    let mut message = choice["message"].as_object()?.clone();
    message.retain(|_, value| !value.is_null() && *value != json!([]));
    message.insert("role".to_owned(), "assistant".into());

    let mut calls = Vec::new();
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        let parts = [&call["id"], &call["function"]["name"], &call["function"]["arguments"]];
        let (read, arguments) = well_formed(parts, step, calls.len());
        if !call.is_object() {
            *call = json!({});
        }
        call["id"] = json!(read.id);
        call["type"] = json!("function");
        call["function"] = json!({"name": read.name, "arguments": arguments});
        calls.push(read);
    }
    if calls.is_empty() {
        message.entry("content").or_insert("".into());
    }
    let message = Value::from(message);
    let reasoning = message["reasoning_content"].as_str().or(message["reasoning"].as_str());
    Some(Said {
        text: text_of(&message["content"], "text")
            + message["refusal"].as_str().unwrap_or_default(),
        reasoning: reasoning.unwrap_or_default().to_owned(),
        calls,
        is_cut_off: choice["finish_reason"] == "length",
        message,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(message: Value) -> Said {
        read(&json!({"choices": [{"message": message}]}), 2).unwrap()
    }

    #[test]
    fn reasoning_and_well_formed_calls_go_back_as_they_came() {
        let function = json!({"name": "bash", "arguments": "{ \"command\":  \"ls\" }"});
        let message = json!({
            "role": "assistant",
            "reasoning_content": "Look first.",
            "tool_calls": [{"id": "a", "type": "function", "function": function, "signature": "s"}],
        });
        let said = said(message.clone());
        assert_eq!((said.message, &*said.reasoning), (message, "Look first."));
    }

    #[test]
    fn a_reply_that_the_server_broke_off_is_none_and_a_refusal_is_one() {
        let ending = |reason| {
            read(&json!({"choices": [{"message": {"refusal": "No."}, "finish_reason": reason}]}), 0)
        };
        assert!(ending("abort").is_none() && ending("insufficient_system_resource").is_none());
        assert_eq!(ending("stop").unwrap().text, "No.");
    }

    #[test]
    fn any_call_is_well_formed_when_it_goes_back() {
        for (call, command) in [
            (json!({"function": {"name": "bash", "arguments": {"command": "ls"}}}), json!("ls")),
            (json!({"id": "", "function": {"name": "bash", "arguments": "{\"comm"}}), json!(null)),
            (json!({"function": {"arguments": "[]"}}), json!(null)),
            (json!({"function": 7}), json!(null)),
            (json!("ls"), json!(null)),
        ] {
            let Said { message, calls, .. } = said(json!({"tool_calls": [call]}));
            let sent = &message["tool_calls"][0];
            assert_eq!(calls[0].arguments["command"], command);
            assert_eq!(sent["id"], "call_2_0");
            assert_eq!(sent["function"]["arguments"], calls[0].arguments.to_string());
        }
    }
}
