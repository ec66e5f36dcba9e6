//! JSON as Python's `json` module writes it, which is a superset of what `serde_json` accepts.

use std::borrow::Cow;

use regex::Captures;
use serde::de::DeserializeOwned;

use crate::regex;

/// Parses `text` after [`normalize`].
pub fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(&normalize(text))
}

/// Replaces `NaN`, `Infinity` and `-Infinity` with `null`, and each escape of an unpaired surrogate
/// with that of U+FFFD. Standard JSON and line numbers are unchanged.
pub fn normalize(text: &str) -> Cow<'_, str> {
    if !regex!(r"NaN|Infinity|\\u[dD][89a-fA-F]").is_match(text) {
        return text.into();
    }
    // The closing quote is optional, so that a truncated string is still one token.
    let token = regex!(r#""(?:[^"\\\n]|\\.)*"?|NaN|-?Infinity"#);
    token.replace_all(text, |token: &Captures| match token[0].starts_with('"') {
        true => replace_unpaired_surrogates(&token[0]).into_owned(),
        false => "null".to_owned(),
    })
}

fn replace_unpaired_surrogates(string_literal: &str) -> Cow<'_, str> {
    // An escaped backslash is matched too, so that a `u` after it does not start an escape.
    let escape = regex!(
        r"(?x) \\\\
        | \\u[dD][89abAB][[:xdigit:]]{2} \\u[dD][c-fC-F][[:xdigit:]]{2}
        | (?<unpaired> \\u[dD][89a-fA-F][[:xdigit:]]{2} )"
    );
    escape.replace_all(string_literal, |escape: &Captures| match escape.name("unpaired") {
        Some(_) => r"\ufffd".to_owned(),
        None => escape[0].to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn non_finite_numbers_are_null_outside_strings_only() {
        let text = r#"{"NaN": NaN, "a \" Infinity\\": [Infinity, -Infinity, -1]}"#;
        let expected = json!({"NaN": null, "a \" Infinity\\": [null, null, -1]});
        assert_eq!(parse::<Value>(text).unwrap(), expected);
    }

    #[test]
    fn any_utf16_string_parses_to_its_lossy_decoding() {
        let mut random = fastrand::Rng::with_seed(1);
        let fragments = [r"\", "\"", "ud800", "NaN", "-Infinity", "é", "😀", "\n"];
        for _ in 0..2000 {
            let mut units = Vec::new();
            for _ in 0..random.usize(..8) {
                match random.bool() {
                    true => units.push(random.u16(0xd7ff..=0xe000)),
                    false => units.extend(random.choice(fragments).unwrap().encode_utf16()),
                }
            }
            let escape = |unit: &u16| match u8::try_from(*unit).map(char::from) {
                Ok(character @ ('"' | '\\')) => format!("\\{character}"),
                Ok(character @ ' '..='~') => character.to_string(),
                _ => format!("\\u{unit:04x}"),
            };
            let text = format!("[\"{}\", NaN]", units.iter().map(escape).collect::<String>());
            let expected = json!([String::from_utf16_lossy(&units), null]);
            assert_eq!(parse::<Value>(&text).unwrap(), expected, "{text}");
        }
    }
}
