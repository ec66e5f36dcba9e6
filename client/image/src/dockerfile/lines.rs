//! Splits a Dockerfile into instructions: joins continued lines, and takes out here-documents.
//!
//! `parse-dockerfile` is then given one at a time. By itself it finds a here-document only at the
//! start of a command, and not in `RUN cat <<EOF >file`.

use parse_dockerfile::Instruction;

use super::words::split;
use super::{Fault, Outcome};

/// Stands for `<<` while the parser reads a line.
const MASK: &str = "\0";

pub struct Line {
    pub number: usize,
    pub text: String,
    pub here_documents: Vec<HereDocument>,
    /// A Dockerfile that ends with this instruction.
    wrapped: String,
}

pub struct HereDocument {
    pub name: String,
    /// Whether its name had no quotes, so that variables in it are replaced.
    pub expands: bool,
    pub content: String,
}

impl Line {
    pub fn parse(&self) -> Result<Instruction<'_>, Fault> {
        let parsed = parse_dockerfile::parse(&self.wrapped).map_err(|error| self.explain(&error));
        let last = parsed.and_then(|mut parsed| parsed.instructions.pop().ok_or_else(String::new));
        last.map_err(self.fault())
    }

    /// The parser says of a `FROM` with a word too many only that it expected the line to end.
    fn explain(&self, error: &parse_dockerfile::Error) -> String {
        match self.text.split_once([' ', '\t']) {
            Some((keyword, rest)) if keyword.eq_ignore_ascii_case("from") => {
                format!("FROM takes IMAGE or IMAGE AS NAME, and not {:?}", rest.trim())
            }
            _ => format!("{error:#}"),
        }
    }

    pub fn fault(&self) -> impl FnOnce(String) -> Fault + use<> {
        let line = self.number;
        move |cause| Fault { line, cause }
    }
}

/// A piece of a parsed line, as it was written.
pub fn unmask(text: &str) -> String {
    text.replace(MASK, "<<")
}

/// Returns the escape character too.
pub fn read(text: &str) -> Result<(char, Vec<Line>), Fault> {
    refuse_nul(text)?;
    let escape = directives(text)?;
    let is_blank = |line: &str| line.trim_start().chars().next().is_none_or(|first| first == '#');
    let (mut physical, mut lines) = (text.lines().zip(1..), Vec::new());
    while let Some((first, number)) = physical.find(|(line, _)| !is_blank(line)) {
        let (mut text, mut next) = (String::new(), Some(first.trim_start()));
        while let Some(part) = next.take() {
            match part.trim_end().strip_suffix(escape).filter(|rest| !rest.ends_with(escape)) {
                Some(rest) => {
                    text.push_str(rest);
                    next = physical.find(|(line, _)| !is_blank(line)).map(|(line, _)| line);
                }
                None => text.push_str(part),
            }
        }
        text.truncate(text.trim_end().len());
        let here_documents = here_documents(&text, physical.by_ref().map(|(line, _)| line));
        let here_documents = here_documents.map_err(|cause| Fault { line: number, cause })?;
        let wrapped = format!("# escape={escape}\nFROM scratch\n{}", for_parser(&text));
        lines.push(Line { number, text, here_documents, wrapped });
    }
    Ok((escape, lines))
}

fn refuse_nul(text: &str) -> Result<(), Fault> {
    match text.lines().position(|line| line.contains(MASK)) {
        Some(index) => {
            Err(Fault { line: index + 1, cause: "it has a NUL character; remove it".into() })
        }
        None => Ok(()),
    }
}

fn for_parser(instruction: &str) -> String {
    let bare = instruction.replace(char::is_whitespace, "").to_uppercase();
    // The parser refuses an empty entry point. To Docker, one empty word means the same.
    if matches!(&*bare, "ENTRYPOINT" | "ENTRYPOINT[]") {
        return r#"ENTRYPOINT [""]"#.into();
    }
    instruction.replace("<<", MASK)
}

fn directives(text: &str) -> Result<char, Fault> {
    let mut escape = '\\';
    let pairs = text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    for ((key, value), line) in pairs.zip(1..) {
        match (key.trim().to_lowercase().as_str(), value.trim()) {
            ("escape", "`") => escape = '`',
            ("escape", "\\") | ("check", _) => {}
            ("syntax", frontend) if frontend.contains("docker/dockerfile") => {}
            (key @ ("escape" | "syntax"), value) => {
                return Err(Fault { line, cause: format!("the {key} {value} is not supported") });
            }
            _ => break,
        }
    }
    Ok(escape)
}

/// Takes from `following` the here-documents that `instruction` opens.
fn here_documents<'a>(
    instruction: &str,
    mut following: impl Iterator<Item = &'a str>,
) -> Outcome<Vec<HereDocument>> {
    let mut words = split(instruction, '\\').into_iter();
    let keyword = words.find(|word| !word.eq_ignore_ascii_case("onbuild")).unwrap_or_default();
    let mut documents = Vec::new();
    if !["RUN", "COPY", "ADD"].contains(&keyword.to_uppercase().as_str()) {
        return Ok(documents);
    }
    while let Some(word) = words.next() {
        let Some(rest) = word.trim_start_matches(char::is_numeric).strip_prefix("<<") else {
            continue;
        };
        let (strips_tabs, written) =
            rest.strip_prefix('-').map_or((false, rest), |rest| (true, rest));
        let written = if written.is_empty() { words.next().unwrap_or_default() } else { written };
        let name = written.replace(['"', '\'', '\\'], "");
        // These are a here-string, and a shift in arithmetic.
        if name.contains(['<', ')']) || !name.contains(char::is_alphabetic) {
            continue;
        }
        let mut content = String::new();
        loop {
            let line = following.next().ok_or_else(|| unended(&name, &content))?;
            let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
            if line == name {
                break;
            }
            content.extend([line, "\n"]);
        }
        documents.push(HereDocument { expands: name == written, name, content });
    }
    Ok(documents)
}

fn unended(name: &str, content: &str) -> String {
    match content.lines().find(|line| line.trim() == name) {
        Some(line) => format!("no line ends <<{name}; remove the white space from {line:?}"),
        None => format!("no line ends <<{name}"),
    }
}
