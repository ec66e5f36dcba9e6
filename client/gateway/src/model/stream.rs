//! Reads a reply that may have been streamed: its response, its counts and its error.

use cordon_report::Usage;
use serde_json::{Map, Value, json};

use super::Dialect;

pub fn event_in(line: &str) -> Option<Value> {
    serde_json::from_str(line.strip_prefix("data:")?).ok()
}

pub fn is_last_event(line: &str) -> bool {
    let last = ["message_stop", "response.completed", "response.incomplete", "response.failed"];
    line.strip_prefix("data:").is_some_and(|data| data.trim() == "[DONE]")
        || event_in(line).is_some_and(|event| {
            last.iter().any(|&kind| event["type"] == kind) || error_of(&event).is_some()
        })
}

/// What went wrong, apart from all that the model wrote. A stream fails after its status is sent.
pub fn error_in(reply: &str) -> Option<Value> {
    let whole = serde_json::from_str(reply).ok();
    let mut events = whole.into_iter().chain(reply.lines().rev().filter_map(event_in));
    events.find_map(|event| error_of(&event).cloned())
}

fn error_of(event: &Value) -> Option<&Value> {
    let holders = [event, &event["response"], &event["choices"][0]];
    let nested = holders.into_iter().map(|holder| &holder["error"]).find(|error| !error.is_null());
    nested.or((event["type"] == "error" || event["object"] == "error").then_some(event))
}

/// A stream may give its counts in several events, of which the later ones are the more complete.
pub fn usage_in(reply: &str) -> Usage {
    let whole = serde_json::from_str(reply).ok();
    let events = reply.lines().filter(|line| line.contains("\"usage\"")).filter_map(event_in);
    let mut counts = Map::new();
    for event in events.chain(whole) {
        let places = [&event, &event["message"], &event["response"]];
        let given = places.into_iter().filter_map(|place| place["usage"].as_object()).flatten();
        let given = given.filter(|(_, count)| !count.is_null());
        counts.extend(given.map(|(name, count)| (name.clone(), count.clone())));
    }
    if counts.is_empty() {
        Usage::default()
    } else {
        Usage::from_response(&json!({"usage": counts}))
    }
}

/// The one response that a stream stands for. `None` if it did not come to its end.
pub fn assemble(dialect: Dialect, stream: &str) -> Option<Value> {
    let events = stream.lines().filter_map(event_in);
    match dialect {
        Dialect::ChatCompletions => chat(events),
        Dialect::Responses => responses(events),
        Dialect::Messages => messages(events),
    }
}

fn chat(events: impl Iterator<Item = Value>) -> Option<Value> {
    let (mut message, mut finish_reason, mut usage) = (json!({}), Value::Null, Value::Null);
    for event in events {
        let choice = &event["choices"][0];
        add(&mut message, &choice["delta"]);
        for (kept, given) in
            [(&mut finish_reason, &choice["finish_reason"]), (&mut usage, &event["usage"])]
        {
            if !given.is_null() {
                kept.clone_from(given);
            }
        }
    }
    let is_whole = !finish_reason.is_null();
    let choice = json!({"message": message, "finish_reason": finish_reason});
    is_whole.then(|| json!({"choices": [choice], "usage": usage}))
}

fn responses(events: impl Iterator<Item = Value>) -> Option<Value> {
    let mut items = Vec::new();
    for event in events {
        match event["type"].as_str().unwrap_or_default() {
            "response.output_item.done" => items.push(event["item"].clone()),
            "response.completed" | "response.incomplete" => {
                let mut response = event["response"].as_object()?.clone();
                // Some servers do not repeat the items at the end.
                if !items.is_empty() {
                    response.insert("output".into(), items.into());
                }
                return Some(response.into());
            }
            _ => {}
        }
    }
    None
}

fn messages(events: impl Iterator<Item = Value>) -> Option<Value> {
    let (mut message, mut blocks) = (json!({}), Vec::new());
    for mut event in events {
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => add(&mut message, &event["message"]),
            "content_block_start" => {
                blocks.push(event["content_block"].as_object()?.clone().into())
            }
            "content_block_delta" => {
                event["delta"].as_object_mut()?.remove("type");
                // Several blocks may be open at once.
                let index = event["index"].as_u64().and_then(|index| usize::try_from(index).ok());
                let last = blocks.len().checked_sub(1)?;
                add(&mut blocks[index.unwrap_or(last).min(last)], &event["delta"]);
            }
            "message_delta" => {
                add(&mut message, &event["delta"]);
                add(&mut message, &json!({"usage": event["usage"]}));
            }
            "message_stop" => {
                for block in blocks.iter_mut().filter_map(Value::as_object_mut) {
                    let input = block.remove("partial_json");
                    let input = input.and_then(|text| serde_json::from_str(text.as_str()?).ok());
                    block.extend(input.map(|input| ("input".to_owned(), input)));
                }
                message.as_object_mut()?.insert("content".into(), blocks.into());
                return Some(message);
            }
            _ => {}
        }
    }
    None
}

/// Text is appended, objects are merged, and the items of a list are found by their `index`.
fn add(whole: &mut Value, piece: &Value) {
    /// Some servers repeat these in every piece.
    const LABELS: [&str; 6] = ["format", "id", "name", "role", "service_tier", "type"];
    match (whole, piece) {
        (_, Value::Null) => {}
        (Value::String(whole), Value::String(piece)) => whole.push_str(piece),
        (Value::Object(whole), Value::Object(piece)) => {
            for (key, piece) in piece {
                let whole = whole.entry(key).or_insert(Value::Null);
                if !LABELS.contains(&key.as_str()) || whole.as_str().is_none_or(str::is_empty) {
                    add(whole, piece);
                }
            }
        }
        (Value::Array(whole), Value::Array(pieces)) => {
            for piece in pieces {
                // Some servers give every call the same index, and tell them apart by id alone.
                let id = piece["id"].as_str().filter(|_| piece["function"]["name"].is_string());
                let is_same = |item: &&mut Value| {
                    piece["index"].is_u64()
                        && item["index"] == piece["index"]
                        && id.is_none_or(|id| id.is_empty() || item["id"] == id)
                };
                match whole.iter_mut().rfind(is_same) {
                    Some(item) => add(item, piece),
                    None => whole.push(piece.clone()),
                }
            }
        }
        (whole, piece) => *whole = piece.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHAT: &str = r#"data: {"choices":[{"delta":{"role":"assistant","content":"Lo"}}]}
data: {"choices":[{"delta":{"role":"assistant","content":"ok.","tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"{"}}]}}]}
data: {"choices":[{"delta":{"content":null,"tool_calls":[{"index":0,"id":"a","function":{"arguments":"}"}},{"index":1,"id":"b"}]}}]}
data: {"choices":[{"delta":{},"finish_reason":"tool_calls"}]}
data: {"choices":[],"usage":{"prompt_tokens":7}}"#;
    const MESSAGES: &str = r#"data: {"type":"message_start","message":{"usage":{"input_tokens":7,"output_tokens":1}}}
data: {"type":"content_block_start","content_block":{"type":"thinking","thinking":"H"}}
data: {"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":"m."}}
data: {"type":"content_block_start","content_block":{"type":"tool_use","input":{}}}
data: {"type":"content_block_delta","delta":{"type":"input_json_delta","partial_json":"{\"a\""}}
data: {"type":"content_block_delta","delta":{"type":"input_json_delta","partial_json":":1}"}}
data: {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":3}}
data: {"type":"message_stop"}"#;
    const RESPONSES: &str = r#"data: {"type":"response.output_item.done","item":{"type":"message"}}
data: {"type":"response.completed","response":{"output":[],"usage":{"input_tokens":7}}}"#;

    #[test]
    fn calls_and_blocks_are_kept_apart_however_they_are_numbered_or_mingled() {
        let stream = |events: &[Value]| -> String {
            events.iter().map(|event| format!("data: {event}\n")).collect()
        };
        let calls = ["a", "b"]
            .map(|id| json!({"index": 0, "id": id, "function": {"name": "f", "arguments": "{}"}}));
        let events = calls.each_ref().map(
            |call| json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}]}),
        );
        let response = assemble(Dialect::ChatCompletions, &stream(&events)).unwrap();
        assert_eq!(response["choices"][0]["message"]["tool_calls"], json!(calls));

        let start = || json!({"type": "content_block_start", "content_block": {"text": ""}});
        let delta = |index, text| json!({"type": "content_block_delta", "index": index, "delta": {"text": text}});
        let events =
            [start(), start(), delta(1, "b"), delta(0, "a"), json!({"type": "message_stop"})];
        let response = assemble(Dialect::Messages, &stream(&events)).unwrap();
        assert_eq!(response["content"], json!([{"text": "a"}, {"text": "b"}]));
    }

    #[test]
    fn an_error_ends_a_stream_in_each_dialect() {
        for event in [
            r#"{"error":{"message":"No."}}"#,
            r#"{"choices":[{"error":{"message":"No."},"finish_reason":"error"}]}"#,
            r#"{"type":"error","error":{"type":"overloaded_error","message":"No."}}"#,
            r#"{"type":"error","code":"server_error","message":"No."}"#,
            r#"{"type":"response.failed","response":{"error":{"message":"No."}}}"#,
        ] {
            let start = r#"data: {"type":"response.created","response":{"error":null}}"#;
            let end = format!("data: {event}");
            assert!(is_last_event(&end) && !is_last_event(start), "{event}");
            assert_eq!(error_in(start), None);
            for reply in [event, &format!("{start}\n\n{end}\n\n")] {
                assert_eq!(error_in(reply).unwrap()["message"], "No.");
            }
        }
    }

    #[test]
    fn a_whole_stream_gives_its_response_and_half_of_one_gives_none() {
        let calls = json!([{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}, {"index": 1, "id": "b"}]);
        let message = json!({"role": "assistant", "content": "Look.", "tool_calls": calls});
        let chat = json!({"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": {"prompt_tokens": 7}});
        let blocks = json!([{"type": "thinking", "thinking": "Hm."}, {"type": "tool_use", "input": {"a": 1}}]);
        let messages = json!({"content": blocks, "stop_reason": "tool_use", "usage": {"input_tokens": 7, "output_tokens": 3}});
        let responses = json!({"output": [{"type": "message"}], "usage": {"input_tokens": 7}});
        for (dialect, stream, response) in [
            (Dialect::ChatCompletions, CHAT, chat),
            (Dialect::Messages, MESSAGES, messages),
            (Dialect::Responses, RESPONSES, responses),
        ] {
            assert_eq!(assemble(dialect, stream), Some(response));
            assert_eq!(assemble(dialect, &stream[..stream.len() / 2]), None);
            let survivors =
                crate::fuzz::damaged(stream).filter_map(|text| assemble(dialect, &text));
            assert!(survivors.map(|response| assert!(response.is_object())).count() > 100);
        }
    }
}
