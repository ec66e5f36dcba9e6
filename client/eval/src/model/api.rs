//! The APIs that models are behind, and which one a user means.

use std::str::FromStr;

pub use cordon_gateway::model::Dialect as Wire;
use cordon_report::{Price, ToolCall};
use reqwest::Url;
use serde_json::{Map, Value};

use super::{Request, chat, messages, responses};
use crate::Error;

/// A model, as a user names it.
#[derive(Clone, Debug, Default)]
pub struct ModelChoice {
    pub name: String,
    /// By default, the one that the environment names, or else the maker's.
    pub base_url: Option<String>,
    /// By default, the one that the URL or the model's name implies.
    pub api: Option<Api>,
    /// Added to each request, such as `temperature`. A null removes a default.
    pub parameters: Map<String, Value>,
    pub price: Option<Price>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Api {
    /// OpenAI's Chat Completions, which nearly every server imitates.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
}

impl FromStr for Api {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match &*name.to_lowercase() {
            "chat" | "openai" => Ok(Self::Chat),
            "responses" => Ok(Self::Responses),
            "messages" | "anthropic" => Ok(Self::Messages),
            _ => Err("choose chat, responses or anthropic"),
        }
    }
}

impl TryFrom<String> for Api {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

/// What a response says, in no API's terms.
pub struct Said {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub is_cut_off: bool,
    pub message: Value,
}

/// All that differs between the APIs.
pub struct Dialect {
    pub route: &'static str,
    pub wire: Wire,
    pub maker: &'static Maker,
    pub request: fn(model: &str, &Request) -> Value,
    /// `None` if the response is not a reply. Ids that are missing are made from `step`.
    pub read: fn(response: &Value, step: usize) -> Option<Said>,
}

pub struct Maker {
    /// What other tools put before the names of its models.
    prefix: &'static str,
    pub base_url: &'static str,
    url_variable: &'static str,
    pub key_variable: &'static str,
}

pub const OPENAI: Maker = Maker {
    prefix: "openai/",
    base_url: "https://api.openai.com/v1",
    url_variable: "OPENAI_BASE_URL",
    key_variable: "OPENAI_API_KEY",
};
pub const ANTHROPIC: Maker = Maker {
    prefix: "anthropic/",
    base_url: "https://api.anthropic.com",
    url_variable: "ANTHROPIC_BASE_URL",
    key_variable: "ANTHROPIC_API_KEY",
};

impl Api {
    const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    pub(crate) fn name(self) -> &'static str {
        ["chat", "responses", "messages"][self as usize]
    }

    pub(super) fn dialect(self) -> &'static Dialect {
        match self {
            Self::Chat => &chat::DIALECT,
            Self::Responses => &responses::DIALECT,
            Self::Messages => &messages::DIALECT,
        }
    }
}

impl ModelChoice {
    /// The API, the URL to post to, and the name to ask for.
    pub(super) fn locate(
        &self,
        variable: &impl Fn(&str) -> Option<String>,
    ) -> Result<(Api, Url, &str), Error> {
        let chosen = self
            .base_url
            .clone()
            .or_else(|| variable(OPENAI.url_variable).filter(|_| self.api != Some(Api::Messages)));
        let api = self.api.unwrap_or_else(|| match &chosen {
            Some(url) => api_at(url.trim()),
            None if self.name.trim_start_matches(ANTHROPIC.prefix).starts_with("claude") => {
                Api::Messages
            }
            None => Api::Responses,
        });
        let maker = api.dialect().maker;
        let base_url = chosen.or_else(|| variable(maker.url_variable));
        let url = endpoint(base_url.as_deref().unwrap_or(maker.base_url), api)?;
        // At a router, the prefix is part of the name.
        let is_makers = url.as_str().starts_with(maker.base_url);
        let name = self.name.strip_prefix(maker.prefix).filter(|_| is_makers);
        Ok((api, url, name.unwrap_or(&self.name)))
    }
}

fn api_at(url: &str) -> Api {
    let routed = Api::ALL.into_iter().find(|api| url.ends_with(api.dialect().route));
    let mut native = [Api::Responses, Api::Messages].into_iter();
    routed.or(native.find(|api| url.starts_with(api.dialect().maker.base_url))).unwrap_or(Api::Chat)
}

fn endpoint(base_url: &str, api: Api) -> Result<Url, Error> {
    let Dialect { route, maker, .. } = api.dialect();
    let url = Url::parse(base_url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or_else(|| {
        Error::input("--base-url is not an HTTP URL; give one such as http://localhost:8000/v1")
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        let remedy = format!("put the key in {} instead", maker.key_variable);
        return Err(Error::input(format!("--base-url holds a password; {remedy}")));
    }
    // Anthropic's route has the version in it, which users write or leave out.
    let version = route.strip_suffix("/messages").unwrap_or_default();
    let base = url.path().trim_end_matches('/').trim_end_matches(route).trim_end_matches(version);
    url.set_path(&format!("{base}{route}"));
    Ok(url)
}

/// Reads a call whose arguments are JSON text, and gives the text to send back for them. Servers
/// refuse a history with a malformed call, which would turn the model's mistake into their error.
pub fn well_formed(
    [id, name, arguments]: [&Value; 3],
    step: usize,
    index: usize,
) -> (ToolCall, String) {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let written = text(arguments).unwrap_or_else(|| arguments.to_string());
    let (arguments, written) = match serde_json::from_str(&written) {
        Ok(object @ Value::Object(_)) => (object, written),
        _ => (Map::new().into(), "{}".to_owned()),
    };
    let id = text(id).unwrap_or_else(|| format!("call_{step}_{index}"));
    (ToolCall { id, name: text(name).unwrap_or_else(|| "unnamed".to_owned()), arguments }, written)
}

/// Text that is a string, or is spread over parts that hold it under `key`.
pub fn text_of(content: &Value, key: &str) -> String {
    let parts = content.as_array().into_iter().flatten().filter_map(|part| part[key].as_str());
    content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate(name: &str, url: Option<&str>, api: Option<Api>, set: &str) -> Result<String, Error> {
        let base_url = url.map(str::to_owned);
        let choice = ModelChoice { name: name.to_owned(), base_url, api, ..ModelChoice::default() };
        let variable = |name: &str| (name == set).then(|| "http://set/v1".to_owned());
        choice.locate(&variable).map(|(_, url, name)| format!("{name} {url}"))
    }

    #[test]
    fn a_base_url_may_be_written_in_any_of_the_usual_ways() {
        for url in ["http://host/v1", "http://host/v1/", " http://host/v1/chat/completions"] {
            let found = locate("m", Some(url), None, "").unwrap();
            assert_eq!(found, "m http://host/v1/chat/completions");
        }
        for url in ["http://host", "http://host/v1/", "http://host/v1/messages"] {
            let found = locate("m", Some(url), Some(Api::Messages), "").unwrap();
            assert_eq!(found, "m http://host/v1/messages");
        }
        for url in ["host:8000/v1", "", "http://user:secret@host/v1"] {
            assert!(!locate("m", Some(url), None, "").unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn the_api_follows_the_url_and_then_the_name() {
        for (name, url, set, expected) in [
            ("openai/gpt", None, "", "gpt https://api.openai.com/v1/responses"),
            ("anthropic/claude", None, "", "claude https://api.anthropic.com/v1/messages"),
            ("claude", None, "ANTHROPIC_BASE_URL", "claude http://set/v1/messages"),
            ("claude", None, "OPENAI_BASE_URL", "claude http://set/v1/chat/completions"),
            ("openai/gpt", Some("http://a/v1"), "", "openai/gpt http://a/v1/chat/completions"),
            ("m", Some("http://a/v1/responses"), "", "m http://a/v1/responses"),
        ] {
            assert_eq!(locate(name, url, None, set).unwrap(), expected);
        }
    }
}
