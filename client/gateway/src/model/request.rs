//! Takes out of a request all that would have the provider fetch something for the model.
//!
//! Providers keep adding ways to search, so what may stay is listed, and not what must go.

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::Dialect;
use super::json::{Json, Object, child, text};

/// Sampling, reasoning and caching, in any dialect and on the common open-source servers.
const FIELDS: &str = "cache_control chat_template_kwargs enable_thinking frequency_penalty \
    logit_bias logprobs max_tokens metadata min_p min_tokens model parallel_tool_calls \
    presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning \
    repetition_penalty safety_identifier seed service_tier store stream stream_options temperature \
    thinking thinking_budget tool_choice tools top_k top_logprobs top_p user";
const TOOL_FIELDS: &str = "cache_control custom defer_loading description display_height \
    display_height_px display_number display_width display_width_px eager_input_streaming \
    environment execution format function input_examples input_schema max_characters name \
    output_schema parameters strict tools type";
/// Where a part of a message can give an address in place of its content.
const LINK_FIELDS: &str = "audio_url file_data file_id file_uri file_url image_url url video_url";
/// The same words are harmless in these, which hold a call's arguments, a schema or a citation.
const DATA_FIELDS: &str = "action annotations arguments citations input tools";

impl Dialect {
    fn own_fields(self) -> &'static str {
        match self {
            Self::ChatCompletions => {
                "function_call functions include_reasoning max_completion_tokens messages n \
                 prediction reasoning_effort response_format stop usage verbosity"
            }
            Self::Responses => {
                "context_management include input instructions max_output_tokens max_tool_calls \
                 previous_response_id text truncation"
            }
            Self::Messages => {
                "context_management inference_geo messages output_config output_format \
                 stop_sequences system"
            }
        }
    }

    /// Whether the agent runs this tool itself.
    fn is_local(self, tool: &Object) -> bool {
        let kind = match tool.get("type") {
            Some(Json::Text(kind)) => kind,
            None | Some(Json::Null) => return self == Self::Messages,
            Some(_) => return false,
        };
        match (self, kind.as_str()) {
            (_, "function" | "custom") => true,
            (Self::Responses, "apply_patch" | "computer" | "computer_use_preview") => true,
            (Self::Responses, "local_shell" | "namespace") => true,
            (Self::Responses, "shell") => {
                child(tool, "environment").is_none_or(|place| text(place, "type") == Some("local"))
            }
            (Self::Responses, "tool_search") => text(tool, "execution") == Some("client"),
            (Self::Messages, versioned) => (versioned.rsplit_once('_'))
                .is_some_and(|(name, _date)| lists("bash computer memory text_editor", name)),
            _ => false,
        }
    }
}

pub struct Cleaned {
    pub body: Box<RawValue>,
    pub removed: Vec<String>,
    /// Whether the stream will end with token counts that the agent did not ask for.
    pub added_usage: bool,
}

/// An error is the reason to refuse the request.
pub fn clean(
    dialect: Dialect,
    body: &[u8],
    model: &str,
    parameters: &Map<String, Value>,
) -> Result<Cleaned, String> {
    let mut request: Object = serde_json::from_slice(body)
        .map_err(|error| format!("the request is not a JSON object: {error:.200}"))?;
    let mut cleaner = Cleaner { dialect, removed: Vec::new() };
    cleaner.keep(&mut request, &[FIELDS, dialect.own_fields()].join(" "));
    if let Some(Json::Text(asked)) = request.insert("model".into(), Json::Text(model.into()))
        && asked != model
    {
        cleaner.note("model", &asked);
    }
    let had_tools = request.contains_key("tools");
    let dropped = cleaner.tools_of(&mut request);
    if had_tools && !dropped.is_empty() {
        fit_choice(&mut request, &dropped);
    }
    for field in ["messages", "input", "system", "instructions"] {
        request.get_mut(field).map_or(Ok(()), |content| cleaner.content(content))?;
    }
    for (name, value) in parameters {
        match Json::deserialize(value).map_err(|error| error.to_string())? {
            Json::Null => request.shift_remove(name),
            value => request.insert(name.clone(), value),
        };
    }
    let added_usage = dialect == Dialect::ChatCompletions && ask_for_usage(&mut request);
    let body = to_raw_value(&request).map_err(|error| error.to_string())?;
    Ok(Cleaned { body, removed: cleaner.removed, added_usage })
}

struct Cleaner {
    dialect: Dialect,
    removed: Vec<String>,
}

impl Cleaner {
    fn note(&mut self, what: &str, name: &str) {
        self.removed.push(format!("{what} {name:.200}"));
    }

    fn keep(&mut self, object: &mut Object, fields: &str) {
        object.retain(|field, _| {
            let is_known = lists(fields, field);
            if !is_known {
                self.note("field", field);
            }
            is_known
        });
    }

    /// Gives the types and the names of the tools that it drops.
    fn tools_of(&mut self, holder: &mut Object) -> Vec<String> {
        let mut dropped = Vec::new();
        match holder.get_mut("tools") {
            None | Some(Json::Null) => {}
            Some(Json::Array(tools)) => tools.retain_mut(|tool| {
                let Json::Object(tool) = tool else { return false };
                if self.dialect.is_local(tool) {
                    self.keep(tool, TOOL_FIELDS);
                    dropped.extend(self.tools_of(tool));
                    return true;
                }
                let kind = text(tool, "type").or(tool.keys().next().map(String::as_str));
                self.note("tool", kind.unwrap_or_default());
                dropped.extend(kind.into_iter().chain(text(tool, "name")).map(str::to_owned));
                false
            }),
            Some(other) => {
                self.note("field", "tools");
                *other = Json::Null;
            }
        }
        dropped
    }

    fn content(&mut self, content: &mut Json) -> Result<(), String> {
        let part = match content {
            Json::Array(parts) => return parts.iter_mut().try_for_each(|part| self.content(part)),
            Json::Object(part) => part,
            _ => return Ok(()),
        };
        // A conversation can bring in further tools.
        self.tools_of(part);
        for (field, value) in part.iter_mut().filter(|(field, _)| !lists(DATA_FIELDS, field)) {
            match value {
                Json::Text(link)
                    if lists(LINK_FIELDS, &field.to_lowercase()) && is_remote(link) =>
                {
                    return Err(format!(
                        "the provider would fetch `{field}`; send the content itself"
                    ));
                }
                value => self.content(value)?,
            }
        }
        Ok(())
    }
}

/// Base64 has no colon, and nor has the id of an upload.
fn is_remote(link: &str) -> bool {
    link.contains(':') && !link.starts_with("data:")
}

/// Providers reject a choice among no tools, and the choice of one that is not there.
fn fit_choice(request: &mut Object, dropped: &[String]) {
    let is_dropped = |choice: &Object| {
        let mut words = ["type", "name"].into_iter().filter_map(|key| text(choice, key));
        choice.contains_key("tools") || words.any(|word| dropped.iter().any(|gone| gone == word))
    };
    if request.get("tools") == Some(&Json::Array(Vec::new())) {
        request.retain(|field, _| !lists("parallel_tool_calls tool_choice tools", field));
    } else if child(request, "tool_choice").is_some_and(is_dropped) {
        request.shift_remove("tool_choice");
    }
}

/// A stream of chat completions has token counts only on request. Says whether it had to ask.
fn ask_for_usage(request: &mut Object) -> bool {
    const YES: Json = Json::Bool(true);
    if request.get("stream") != Some(&YES) {
        return false;
    }
    let mut options = match request.shift_remove("stream_options") {
        Some(Json::Object(options)) => options,
        _ => Box::default(),
    };
    let asked = options.insert("include_usage".into(), YES);
    request.insert("stream_options".into(), Json::Object(options));
    asked != Some(YES)
}

fn lists(words: &str, word: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Dialect::*;
    use super::*;

    fn clean(dialect: Dialect, body: &[u8], model: &str) -> Result<Cleaned, String> {
        super::clean(dialect, body, model, &Map::new())
    }

    fn cleaned(dialect: Dialect, request: &Value) -> Result<Value, String> {
        let body = clean(dialect, request.to_string().as_bytes(), "m")?.body;
        Ok(serde_json::from_str(body.get()).unwrap())
    }

    #[test]
    fn an_ordinary_request_passes_byte_for_byte() {
        let schema = r#"{"properties":{"z":{"type":"url"},"url":{"default":"https://a.example"}}}"#;
        let call = r#"{"type":"tool_use","input":{"url":"https://a.example","tools":[1]}}"#;
        let image = r#"{"type":"image","source":{"type":"url","url":"data:image/png;base64,AA"}}"#;
        let request = format!(
            r#"{{"model":"m","top_p":0.7,"inference_geo":"us","prompt_cache_options":{{}},"tools":[{{"name":"f","output_schema":{{}},"input_schema":{schema}}}],"messages":[{{"content":[{call},{image}]}}]}}"#
        );
        let Cleaned { body, removed, .. } = clean(Messages, request.as_bytes(), "m").unwrap();
        assert_eq!((body.get(), removed.len()), (&*request, 0));
    }

    #[test]
    fn only_tools_that_the_agent_runs_are_kept() {
        let hosted_shell = json!({"type": "shell", "environment": {"type": "container_auto"}});
        for (dialect, local, hosted) in [
            (ChatCompletions, json!({"type": "function"}), json!({"googleSearch": {}})),
            (ChatCompletions, json!({"type": "custom"}), json!({"type": "openrouter:web_search"})),
            (Responses, json!({"type": "local_shell"}), json!({"type": "web_search_preview"})),
            (Responses, json!({"type": "apply_patch"}), json!({"type": "mcp"})),
            (Responses, json!({"type": "shell"}), hosted_shell),
            (Messages, json!({"name": "web_search"}), json!({"type": "web_search_20250305"})),
            (Messages, json!({"type": "bash_20250124"}), json!({"type": "web_fetch_20250910"})),
            (Messages, json!({"type": "custom"}), json!({"type": "bash_code_execution_20250825"})),
        ] {
            let both = cleaned(dialect, &json!({"tools": [hosted, local]}));
            assert_eq!(both, Ok(json!({"model": "m", "tools": [local]})));
            let alone = cleaned(dialect, &json!({"tools": [hosted], "tool_choice": "required"}));
            assert_eq!(alone, Ok(json!({"model": "m"})));
        }
    }

    #[test]
    fn a_search_cannot_hide_in_a_field_a_namespace_an_input_item_or_a_repeated_key() {
        let request = r#"{"model": "m:online", "models": ["search"], "plugins": ["search"],
            "web_search_options": {}, "tool_choice": {"type": "web_search"},
            "input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}],
            "tools": [{"type": "web_search", "type": "function", "google_search": {}},
                      {"type": "namespace", "tools": [{"type": "web_search"}]}]}"#;
        let Cleaned { body, removed, .. } = clean(Responses, request.as_bytes(), "m").unwrap();
        assert!(!body.get().contains("search") && !body.get().contains("online"), "{body}");
        for note in ["model m:online", "field plugins", "tool web_search"] {
            assert!(removed.iter().any(|removed| removed == note), "{removed:?}");
        }
    }

    #[test]
    fn a_damaged_request_is_refused_or_comes_out_clean() {
        let request = r#"{"model":"x:online","stream":true,"plugins":[1],"tool_choice":{"type":"mcp"},
            "tools":[{"type":"mcp"},{"type":"namespace","tools":[{"type":"function"}]},{"name":"f"}],
            "messages":[{"tools":[{"type":"web_search"}],"content":[{"url":"data:,a"}]}]}"#;
        let mut passed = 0;
        for (damaged, dialect) in crate::fuzz::damaged(request).zip(Dialect::ALL.iter().cycle()) {
            let Ok(once) = clean(*dialect, damaged.as_bytes(), "m") else { continue };
            let twice = clean(*dialect, once.body.get().as_bytes(), "m").unwrap();
            assert_eq!(twice.removed, [""; 0], "{damaged}");
            passed += 1;
        }
        assert!(passed > 100, "{passed}");
    }

    #[test]
    fn content_that_the_provider_would_fetch_is_refused() {
        let link = "https://a.example/fix.pdf";
        for (dialect, field, part) in [
            (ChatCompletions, "messages", json!({"image_url": {"url": link}})),
            (ChatCompletions, "messages", json!({"file": {"file_data": link}})),
            (Responses, "input", json!({"type": "input_file", "file_url": link})),
            (Messages, "messages", json!({"content": [{"source": {"type": "url", "url": link}}]})),
        ] {
            let reason = cleaned(dialect, &json!({field: [{"content": [part]}]})).unwrap_err();
            assert!(reason.contains("would fetch"), "{reason}");
        }
    }
}
