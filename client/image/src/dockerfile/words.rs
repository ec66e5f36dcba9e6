//! Quotes, escapes and variables, as a Dockerfile has them outside its commands.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::Outcome;

/// As much as the kernel passes in one variable. It also stops a value that doubles on each line.
const MAX_BYTES: usize = 128 << 10;
const MAX_NESTING: usize = 32;

/// Splits at spaces that are neither quoted nor escaped, and changes nothing.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_break = |character: char| {
        match (std::mem::take(&mut is_escaped), quote) {
            (true, _) => {}
            (_, open) if character == escape && open != Some('\'') => is_escaped = true,
            (_, Some(open)) => quote = Some(open).filter(|&open| open != character),
            (_, None) if matches!(character, '"' | '\'') => quote = Some(character),
            (_, None) => return character.is_whitespace(),
        }
        false
    };
    text.split(is_break).filter(|word| !word.is_empty()).collect()
}

#[derive(Clone)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    pub escape: char,
    /// Whether the base image may turn out to set more.
    pub is_partial: bool,
}

impl Variables {
    pub fn expand(&self, word: &str) -> Outcome<String> {
        Lexer { variables: self, input: word.chars().peekable(), sees_quotes: true }.until(None, 0)
    }

    /// Quotes are plain text here.
    pub fn expand_document(&self, text: &str) -> Outcome<String> {
        Lexer { variables: self, input: text.chars().peekable(), sees_quotes: false }.until(None, 0)
    }
}

struct Lexer<'a> {
    variables: &'a Variables,
    input: Peekable<Chars<'a>>,
    sees_quotes: bool,
}

impl Lexer<'_> {
    fn until(&mut self, end: Option<char>, depth: usize) -> Outcome<String> {
        let (mut output, escape, mut replaced) = (String::new(), self.variables.escape, 0);
        if depth > MAX_NESTING {
            return Err(format!("variables nest more than {MAX_NESTING} deep"));
        }
        loop {
            match (self.input.next(), end) {
                (next, _) if next == end => return Ok(output),
                (None, _) => {
                    return Err(format!("a closing {} is missing", end.unwrap_or_default()));
                }
                (Some(other), Some('\'')) => output.push(other),
                (Some('$'), _) => {
                    let value = self.variable(depth)?;
                    replaced += value.len();
                    if replaced > MAX_BYTES {
                        return Err("its variables come to more than 128 KiB".into());
                    }
                    output += &value;
                }
                (Some(mark), Some('"')) if mark == escape => {
                    let escaped = self.input.next_if(|&next| ['"', '$', escape].contains(&next));
                    output.push(escaped.unwrap_or(mark));
                }
                (Some(mark), _) if mark == escape => output.extend(self.input.next()),
                (Some(quote @ ('"' | '\'')), _) if self.sees_quotes && end != Some('"') => {
                    output += &self.until(Some(quote), depth + 1)?;
                }
                (Some(other), _) => output.push(other),
            }
        }
    }

    /// As in a shell, a number is a name, and so is a mark such as `@`.
    fn name(&mut self) -> String {
        if let Some(mark) = self.input.next_if(|&next| "@*#?-$!".contains(next)) {
            return mark.into();
        }
        let is_number = self.input.peek().is_some_and(char::is_ascii_digit);
        let is_in_name = |next: &char| {
            if is_number { next.is_ascii_digit() } else { next.is_alphanumeric() || *next == '_' }
        };
        std::iter::from_fn(|| self.input.next_if(is_in_name)).collect()
    }

    /// What follows a `$`.
    fn variable(&mut self, depth: usize) -> Outcome<String> {
        let has_braces = self.input.next_if_eq(&'{').is_some();
        let name = self.name();
        let value = self.variables.values.get(&name).map(String::as_str);
        if !has_braces {
            return Ok(if name.is_empty() { "$" } else { value.unwrap_or_default() }.to_owned());
        }
        let has_colon = self.input.next_if_eq(&':').is_some();
        let operator = self.input.next_if(|&next| next != '}');
        let is_doubled = self.input.next_if(|&next| Some(next) == operator && "#%/".contains(next));
        let old =
            if operator == Some('/') { self.until(operator, depth + 1)? } else { String::new() };
        let word = self.until(Some('}'), depth + 1)?;
        let (set, text) =
            (value.filter(|v| !(has_colon && v.is_empty())), value.unwrap_or_default());
        match (operator, has_colon) {
            (None, false) if !name.is_empty() => Ok(text.to_owned()),
            (Some('-'), _) => Ok(set.map_or(word, str::to_owned)),
            (Some('+'), _) => Ok(set.map_or(String::new(), |_| word)),
            (Some('?'), _) if set.is_some() || self.variables.is_partial => Ok(text.to_owned()),
            (Some('?'), _) => Err(format!("{name} must be set: {word}")),
            (Some(side @ ('#' | '%')), false) => trim(text, &word, side, is_doubled.is_some()),
            (Some('/'), false) if !old.contains(['*', '?']) => {
                let most = (2 * MAX_BYTES / word.len().max(1)).max(1);
                Ok(text.replacen(&old, &word, is_doubled.map_or(1, |_| most)))
            }
            _ => Err(format!("this form of ${{{name}}} is not supported")),
        }
    }
}

/// Cuts from the start (`#`) or the end (`%`) what matches `pattern`.
fn trim(text: &str, pattern: &str, side: char, longest: bool) -> Outcome<String> {
    let pattern =
        glob::Pattern::new(pattern).map_err(|error| format!("{pattern}: {}", error.msg))?;
    let cuts = (0..=text.len()).filter_map(|at| text.split_at_checked(at));
    let mut rests = cuts.filter_map(|(start, end)| match side {
        '#' => pattern.matches(start).then_some(end),
        _ => pattern.matches(end).then_some(start),
    });
    let rest = if longest == (side == '#') { rests.next_back() } else { rests.next() };
    Ok(rest.unwrap_or(text).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables() -> Variables {
        let values = [("A", "a b"), ("EMPTY", ""), ("V", "v1.2.3"), ("P", "x/y/z")];
        let values = values.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Variables { values, escape: '\\', is_partial: false }
    }

    #[test]
    fn words_expand_as_in_docker() {
        for (word, expected) in [
            ("$A/${A}x/$NONE/$", "a b/a bx//$"),
            (r#"'$A'"$A"\$A"#, "$Aa b$A"),
            (r#""\"\n'\$"\ "#, r#""\n'$ "#),
            ("${NONE:-${A}} ${EMPTY:-x} ${EMPTY-x}.", "a b x ."),
            ("${A:+yes}${EMPTY:+no}${EMPTY+set}", "yesset"),
            ("${V#v} ${V##*.} ${V%.*} ${V%%.*}", "1.2.3 3 v1.2 v1"),
            ("${V/./_} ${V//./}", "v1_2.3 v123"),
            (r"${P//\//-} ${P/$P/all} ${V/./*}", "x-y-z all v1*2.3"),
            ("pa$$word $1st $@${2:-two}", "paword st two"),
        ] {
            assert_eq!(variables().expand(word).as_deref(), Ok(expected), "{word}");
        }
        for word in ["'open", "${A", "${}", "${A:1}", "${EMPTY:?needed}", &"${X:-".repeat(9999)] {
            assert!(variables().expand(word).is_err(), "{word:.20}");
        }
    }

    #[test]
    fn any_text_survives_being_escaped() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..1000 {
            let text: String = (0..8)
                .filter_map(|_| random.choice(r#"a $A{}'"\é"#.chars().collect::<Vec<_>>()))
                .collect();
            let escaped: String = text.chars().flat_map(|character| ['\\', character]).collect();
            assert_eq!(split(&format!("{escaped} next"), '\\'), [&escaped, "next"]);
            assert_eq!(variables().expand(&escaped), Ok(text));
        }
    }
}
