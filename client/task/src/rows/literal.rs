//! Lists and dictionaries as Python and NumPy print them, which is how SWE-bench Pro and pandas'
//! CSV files hold them. NumPy puts no commas between items, so commas mean nothing here.

use serde_json::Value;

use crate::regex;

const MAX_DEPTH: usize = 16;

pub fn parse(text: &str) -> Option<Value> {
    let token =
        regex!(r#"(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:array|np\.\w+)\(|[\w.+-]+|\S"#);
    let tokens = token.find_iter(text).map(|token| token.as_str());
    let mut tokens = tokens.filter(|token| !matches!(*token, "," | ":"));
    let value = value(tokens.next()?, &mut tokens, 0)?;
    tokens.next().is_none().then_some(value)
}

fn value<'a>(first: &str, rest: &mut impl Iterator<Item = &'a str>, depth: usize) -> Option<Value> {
    let mut items_until = |closer| {
        let mut items = Vec::new();
        loop {
            match rest.next().filter(|_| depth < MAX_DEPTH)? {
                token if token == closer => return Some(items),
                token => items.push(value(token, rest, depth + 1)?),
            }
        }
    };
    match first {
        "[" => items_until("]").map(Value::Array),
        "(" => items_until(")").map(Value::Array),
        "{" => items_until("}")?
            .chunks(2)
            .map(|pair| Some((pair[0].as_str()?, pair.get(1)?.clone())))
            .collect(),
        "None" | "nan" | "inf" | "-inf" => Some(Value::Null),
        "True" | "np.True_" => Some(true.into()),
        "False" | "np.False_" => Some(false.into()),
        // `array([1], dtype=int32)` or `np.str_('a')`: the first argument is the value.
        _ if first.ends_with('(') => {
            let argument = value(rest.next().filter(|_| depth < MAX_DEPTH)?, rest, depth + 1)?;
            rest.find(|token| *token == ")").map(|_| argument)
        }
        _ if first.starts_with(['\'', '"']) => {
            Some(unescaped(first.get(1..first.len() - 1)?).into())
        }
        number => number.parse().ok().map(Value::Number),
    }
}

fn unescaped(text: &str) -> String {
    let escape = regex!(r#"\\(?:(x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8})|[nrt\\'"])"#);
    let replaced = escape.replace_all(text, |found: &regex::Captures| match &found[0][1..] {
        "n" => "\n".to_owned(),
        "r" => "\r".to_owned(),
        "t" => "\t".to_owned(),
        code if found.get(1).is_some() => {
            let character = u32::from_str_radix(&code[1..], 16).ok().and_then(char::from_u32);
            character.unwrap_or(char::REPLACEMENT_CHARACTER).into()
        }
        itself => itself.to_owned(),
    });
    replaced.into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn python_and_numpy_spellings_are_read() {
        for (text, expected) in [
            (
                r#"['a, b', "it's", 'q\'\\n\n\xe9\u2713\d']"#,
                json!(["a, b", "it's", "q'\\n\né✓\\d"]),
            ),
            ("['a' 'b'\n 'c']", json!(["a", "b", "c"])),
            ("{'k': array(['x'], dtype=object), 'n': None}", json!({"k": ["x"], "n": null})),
            ("(1, True,)", json!([1, true])),
            ("[np.str_('a)'), np.float64(nan), np.True_, -inf]", json!(["a)", null, true, null])),
            ("[array(['x', 'y'], dtype='<U1'), array([1])]", json!([["x", "y"], [1]])),
        ] {
            assert_eq!(parse(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_is_cut_or_too_deep_is_refused() {
        for text in [
            "['a' ... 'z']",
            "['a'",
            "['a'] x",
            "array([1]",
            "[']",
            "{'k'}",
            "",
            &"[".repeat(100_000),
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
