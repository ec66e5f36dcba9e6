//! A model that an agent's own program asks, through the gateway.

use cordon_gateway::model::{Dialect, Exchange, Provider};
use cordon_report::{Reply, ToolCall};
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{Answer, Api, Kind, Miss, Model};
use crate::{Fault, Meter};

impl Model {
    pub(crate) fn api(&self) -> Api {
        self.api
    }

    pub(crate) fn provider(&self) -> Result<Provider, Fault> {
        let provider = Provider::new(&self.info.name, self.url.as_str(), self.key.as_deref())?;
        Ok(provider.with_parameters(self.info.parameters.clone()))
    }

    /// Reads and meters what the model answered. `None` if the program did not wait for that.
    pub(crate) fn overhear(
        &self,
        exchange: &Exchange,
        step: usize,
        meter: &Meter,
    ) -> Result<Option<Reply>, Miss> {
        let api = match exchange.dialect {
            Some(Dialect::Messages) => Api::Messages,
            Some(Dialect::Responses) => Api::Responses,
            Some(Dialect::ChatCompletions) | None => Api::Chat,
        };
        let status = exchange.status.and_then(|status| StatusCode::from_u16(status).ok());
        let (status, headers) = (status.unwrap_or_default(), &Default::default());
        let (body, seconds) = (&exchange.reply, exchange.seconds);
        let heard = self.hear(&Answer { api, status, headers, body, seconds }, step, meter);
        match (heard, &exchange.error) {
            (Ok(mut reply), _) => {
                reply.removed.clone_from(&exchange.removed);
                reply.calls.extend(other_calls(&reply.message));
                Ok(Some(reply))
            }
            _ if exchange.was_abandoned() => Ok(None),
            (_, Some(cause)) if status == StatusCode::BAD_GATEWAY => {
                Err(Miss::new(Kind::Unanswered, format!("failed: {cause}; check --base-url")))
            }
            (Err(miss), _) => Err(miss),
        }
    }
}

/// In Responses, not every tool is a function. The built-in agent has no such tool.
fn other_calls(items: &Value) -> impl Iterator<Item = ToolCall> {
    items.as_array().into_iter().flatten().filter_map(|item| {
        let (name, arguments) = match item["type"].as_str()?.strip_suffix("_call")? {
            "custom_tool" => (item["name"].as_str()?, json!({"input": item["input"]})),
            kind @ ("shell" | "local_shell") => (kind, item["action"].as_object()?.clone().into()),
            kind @ "apply_patch" => (kind, item["operation"].as_object()?.clone().into()),
            _ => return None,
        };
        Some(ToolCall {
            id: item["call_id"].as_str()?.to_owned(),
            name: name.to_owned(),
            arguments,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_to_a_tool_that_is_no_function_is_read_too() {
        let items = json!([
            {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "edit", "input": "x"},
            {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}},
            {"type": "apply_patch_call", "call_id": "d", "operation": {"path": "f"}},
        ]);
        let calls = other_calls(&items).map(|call| format!("{} {}", call.name, call.arguments));
        assert_eq!(
            Vec::from_iter(calls),
            [
                r#"edit {"input":"x"}"#,
                r#"shell {"commands":["ls"]}"#,
                r#"apply_patch {"path":"f"}"#
            ]
        );
    }
}
