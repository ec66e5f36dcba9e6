//! The logs of Claude Code, Codex and opencode, and SWE-Together's `original_session.json`. All come
//! down to messages with a role, which are made of blocks.

use serde_json::{Value, json};

use super::{Event, Recording};
use crate::{json, regex};

/// One JSON value, or one on each line. A log that is still being written may break off.
pub fn records(text: &str) -> Result<Vec<Value>, serde_json::Error> {
    let mut records = Vec::new();
    for record in serde_json::Deserializer::from_str(&json::normalize(text)).into_iter() {
        match record {
            Err(error) if error.is_eof() && !records.is_empty() => break,
            record => records.push(record?),
        }
    }
    Ok(records)
}

pub fn read(records: Vec<Value>) -> Recording {
    let first = |places: &[&str]| {
        let mut values = places.iter().flat_map(|place| records.iter().map(|one| at(one, place)));
        values.find(|value| !value.is_null()).map(text_of).unwrap_or_default()
    };
    let mut recording = Recording {
        id: first(&["/sessionId", "/session_id", "/info/id", "/payload/id"]),
        started_at: first(&["/start_time", "/timestamp", "/info/time/created"]),
        directory: first(&["/cwd", "/payload/cwd", "/info/directory", "/project"]),
        repository_url: first(&["/payload/git/repository_url", "/repository_url"]),
        commit: first(&["/payload/git/commit_hash", "/commit"]),
        events: Vec::new(),
    };
    for record in &records {
        let is_aside = ["isSidechain", "isMeta", "isCompactSummary"].map(|key| record[key] == true);
        match record["type"].as_str() {
            Some("response_item") => recording.add_message(&record["payload"]),
            _ if is_aside.contains(&true) => {}
            Some("user" | "assistant") => recording.add_message(&record["message"]),
            _ => items(&record["messages"]).for_each(|message| recording.add_message(message)),
        }
    }
    recording
}

impl Recording {
    fn add_message(&mut self, message: &Value) {
        let Some(role) = message["role"].as_str().or(message["info"]["role"].as_str()) else {
            return self.add_call(message);
        };
        let blocks =
            || ["content", "parts", "tool_uses"].into_iter().flat_map(|key| items(&message[key]));
        let spoken =
            blocks().filter(|block| block["synthetic"] != true && block["type"] != "reasoning");
        let texts =
            spoken.filter_map(|block| block["text"].as_str()).chain(message["content"].as_str());
        let texts: Vec<_> = texts.map(str::trim).filter(|text| is_typed(text)).collect();
        match role {
            _ if texts.is_empty() => {}
            "user" => self.events.push(Event::User(texts.join("\n"))),
            "assistant" => self.events.push(Event::Agent(texts.join("\n"))),
            _ => {}
        }
        blocks().for_each(|block| self.add_call(block));
    }

    /// A call, its result, or both.
    fn add_call(&mut self, block: &Value) {
        let field = |names: &[&str]| {
            let mut values = names.iter().flat_map(|name| [&block[name], &block["state"][name]]);
            values.find(|value| !value.is_null())
        };
        if let Some(tool) = field(&["tool", "name"]).and_then(Value::as_str) {
            let input = field(&["input", "arguments"]).cloned().unwrap_or_default();
            let parsed = input.as_str().and_then(|text| json::parse(text).ok());
            self.events.push(Event::Call { tool: tool.to_owned(), input: parsed.unwrap_or(input) });
        }
        let result = field(&["content"]).filter(|_| block["type"] == "tool_result");
        self.events.extend(field(&["output"]).or(result).map(text_of).map(Event::Output));
    }
}

/// Programs speak in the user's name too: with tags, summaries, skills and notices.
fn is_typed(text: &str) -> bool {
    let added = regex!(
        r"^(<[a-z]|\[Request interrupted|This session is being continued|Base directory for this skill|# AGENTS\.md instructions|Caveat: The messages below)"
    );
    !text.is_empty() && !added.is_match(text)
}

/// As `Value::pointer`, which allocates for each key.
fn at<'a>(record: &'a Value, place: &str) -> &'a Value {
    place.split('/').skip(1).fold(record, |value, key| &value[key])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The text in a string, or in blocks.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        Value::Object(fields) if let Some(text) = fields.get("text") => text_of(text),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub fn publish(recording: &Recording) -> Value {
    let messages = recording.events.iter().map(|event| match event {
        Event::User(text) => json!({"role": "user", "content": text}),
        Event::Agent(text) => json!({"role": "assistant", "content": text}),
        Event::Call { tool, input } => {
            json!({"role": "assistant", "tool_uses": [{"tool": tool, "input": input}]})
        }
        Event::Output(text) => {
            json!({"role": "user", "content": [{"type": "tool_result", "content": text}]})
        }
    });
    json!({
        "session_id": recording.id,
        "start_time": recording.started_at,
        "project": recording.directory,
        "repository_url": recording.repository_url,
        "commit": recording.commit,
        "messages": messages.collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_published_reads_back_the_same() {
        let events = vec![
            Event::User("Fix it.".into()),
            Event::Call { tool: "Edit".into(), input: json!({"file_path": "a"}) },
            Event::Output("Done".into()),
            Event::Agent("It is fixed.".into()),
        ];
        let recording =
            Recording { id: "a".into(), commit: "b".into(), events, ..Recording::default() };
        assert_eq!(read(vec![publish(&recording)]), recording);
    }

    #[test]
    fn only_the_last_line_may_be_unfinished() {
        assert_eq!(records("{}\r\n\r\n{}\n{\"a\": ").unwrap().len(), 2);
        assert!(records("{}\n{\"a\": \n{}\n{}").unwrap_err().to_string().contains("line 4"));
    }
}
