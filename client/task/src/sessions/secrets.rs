//! Takes secrets out of a log. One that is recognized in one place goes from every place, since it is
//! often repeated where nothing gives it away.

use std::collections::BTreeSet;

use ::regex::{Captures, Regex};
use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

use crate::regex;

const MARK: &str = "[secret]";
const MIN_BYTES: usize = 6;
const NAME: &str = r"[\w.-]*(?:api_?key|_key|token|secret|passw(?:or)?d|passphrase|credentials?)";

pub fn remove(records: &mut [Value]) {
    let mut secrets = BTreeSet::new();
    for record in &mut *records {
        visit(record, "", &mut |key, text| find(key, text, &mut secrets));
    }
    secrets.retain(|secret| secret.len() >= MIN_BYTES);
    if secrets.is_empty() {
        return;
    }
    let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&secrets);
    let (finder, marks) =
        (finder.expect("a log is too small to overflow it"), vec![MARK; secrets.len()]);
    for record in records {
        visit(record, "", &mut |_, text| {
            if finder.is_match(text.as_str()) {
                *text = finder.replace_all(text, &marks);
            }
        });
    }
}

/// Calls `act` on every string, with the key that it has.
fn visit(value: &mut Value, key: &str, act: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => act(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, key, act)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| visit(field, key, act)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn find(key: &str, text: &str, secrets: &mut BTreeSet<String>) {
    if text.len() < MIN_BYTES {
        return;
    }
    // Codex has JSON inside its strings, where escapes would hide the bounds of a word.
    if text.trim_start().starts_with('{')
        && let Ok(mut inner) = crate::json::parse(text)
    {
        return visit(&mut inner, "", &mut |key, text| find(key, text, secrets));
    }
    if regex!(&format!("(?i)^{NAME}$")).is_match(key) {
        secrets.insert(text.to_owned());
    }
    for block in
        captures(regex!(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.*?)(?:-----END|$)"), text)
    {
        secrets.extend(
            regex!(r"[A-Za-z0-9+/=]{16,}")
                .find_iter(&block[1])
                .map(|line| line.as_str().to_owned()),
        );
    }
    let known = regex!(
        r"(?x-u) \b( (?:sk|pk|rk)[-_][\w-]{20,} | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
            | (?:hf|npm)_[A-Za-z0-9]{30,} | pypi-[\w-]{40,} | xox[a-z]-[\w-]{10,} | A[KS]IA[A-Z0-9]{16} | AIza[\w-]{30,}
            | eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]* )
        | ://(?:[\w.%+-]*:)([!-.0-?A-~]+)@ | https://([\w-]{20,})@
        | (?i:authorization:\ *\w+|bearer)\ +([\w.~+/=-]{16,})"
    );
    let found = captures(known, text).filter_map(|groups| groups.iter().skip(1).flatten().next());
    secrets.extend(found.map(|secret| secret.as_str().to_owned()));

    let assigned =
        regex!(&format!(r#"(?i)({NAME})["']?(?:[ \t]*[=:][ \t]*| is )(["'`]?)([^\s"'`,;]+)"#));
    for (_, [name, quote, value]) in captures(assigned, text).map(|groups| groups.extract()) {
        // Code assigns to such names too, and must stay as it is.
        let is_code = regex!(r"^[$<{%]|[(\[]|^[A-Za-z_.|?\])]+$").is_match(value);
        let is_word = regex!(r"^[A-Za-z]+$").is_match(value);
        let is_setting = !quote.is_empty() || name == name.to_uppercase();
        if !is_code || is_word && is_setting && value.len() >= 2 * MIN_BYTES {
            secrets.insert(value.trim_end_matches(['.', ')']).to_owned());
        }
    }
    let words = regex!(r"[A-Za-z0-9+]{24,}").find_iter(text).map(|word| word.as_str());
    // Nothing reads an image, an id or a signature.
    if !regex!(r"(?i)id$|^data$|signature|encrypted|url").is_match(key) {
        secrets.extend(words.filter(|word| looks_random(word)).map(str::to_owned));
    }
}

/// Few strings match, and `captures_iter` allocates even for those that do not.
fn captures<'a>(pattern: &Regex, text: &'a str) -> impl Iterator<Item = Captures<'a>> {
    pattern.is_match(text).then(|| pattern.captures_iter(text)).into_iter().flatten()
}

/// In a name, letters of one case come in runs. A hash in hexadecimal has only one case.
fn looks_random(word: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let classes: Vec<_> = word.as_bytes().iter().map(class).collect();
    let changes = classes.windows(2).filter(|pair| pair[0] != pair[1]).count();
    classes.iter().collect::<BTreeSet<_>>().len() == 3 && changes * 5 >= word.len() * 2
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cleaned(texts: &[&str]) -> String {
        let mut records = [json!({"texts": texts})];
        remove(&mut records);
        records[0].to_string()
    }

    #[test]
    fn a_secret_goes_from_wherever_it_is_repeated() {
        let random = "q7Zp2LmX9vB4nK8sD1fG6hJ3";
        let key = format!("sk-{}", "ab".repeat(12));
        for (setting, secret) in [
            ("export DB_PASSWORD=@", "hunter2-77"),
            ("PASSWORD=@", "correcthorsebattery"),
            ("my password is @.", "Tr0ub4dor"),
            ("{\"cmd\": \"echo\\napi_key: '@'\"}", "0123456789abcdef"),
            ("postgres://app:@@db/main", "s3cr3t!pw"),
            ("curl -H 'Authorization: Bearer @'", "aaaabbbbccccddddeeee"),
            ("-----BEGIN RSA PRIVATE KEY-----\n@\n-----END RSA", "MIIEowIBAAKCAQEAAAAA"),
            ("use @", &key),
            ("@", random),
        ] {
            let left = cleaned(&[&setting.replacen('@', secret, 1), &format!("try_{secret}")]);
            assert!(!left.contains(secret) && left.contains("try_[secret]"), "{left}");
        }
    }

    #[test]
    fn code_and_commits_stay() {
        let texts = [
            "token = lexer.next_token()",
            "api_key = os.environ[\"API_KEY\"]; password: string; sort_key = self.name",
            "git checkout 3c0991467af69675afa948c3ada45475a772fbeb",
            "class AbstractSingletonProxyFactoryBean2Impl",
            "TOKEN=$GITHUB_TOKEN",
        ];
        assert_eq!(cleaned(&texts), json!({"texts": texts}).to_string());
    }
}
