//! Recognizing a task's answers in what an agent saw, and in what it handed in.

use std::collections::{BTreeSet, HashSet};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// A shorter line, such as `return None`, could be anyone's.
const MIN_LINE_BYTES: usize = 14;
/// A larger patch is known well enough by its start.
const MAX_LINES: usize = 2000;
const BOILERPLATE: [&str; 6] = ["import ", "from ", "use ", "#include", "require ", "package "];

pub fn changed_paths(patch: &str) -> impl Iterator<Item = &str> {
    patch.lines().filter_map(|line| Some(line.strip_prefix("+++ b/")?.trim_end()))
}

pub fn added_lines(patch: &str) -> impl Iterator<Item = &str> {
    let added = patch.lines().filter(|line| !line.starts_with("+++ "));
    added.filter_map(|line| line.strip_prefix('+')).map(str::trim)
}

/// The lines that only someone who has a patch would know.
pub struct Fingerprint {
    lines: Vec<Line>,
    finder: AhoCorasick,
}

struct Line {
    text: String,
    /// Its words that the lines it replaces lack.
    new_words: Vec<String>,
    /// Whether the agent wrote it, or found it in the repository, before it could have copied it.
    is_known: bool,
}

/// The unknown lines that one text holds, so that it is searched only once.
pub(crate) struct Sighting(BTreeSet<usize>);

impl Fingerprint {
    /// Lines that `public` quotes give nothing away.
    pub fn new(patch: &str, public: &str) -> Self {
        let old = patch.lines().filter_map(|line| line.strip_prefix(['-', ' ']));
        let removed = patch.lines().filter_map(|line| line.strip_prefix('-'));
        let old_words: HashSet<_> = removed.flat_map(words).collect();
        let mut seen = HashSet::new();
        let telling = added_lines(patch).filter(|line| {
            line.len() >= MIN_LINE_BYTES
                && words(line).next().is_some()
                && !BOILERPLATE.iter().any(|start| line.starts_with(start))
                && seen.insert(*line)
        });
        let line = |text: &str| {
            let new_words = words(text).filter(|word| !old_words.contains(word)).map(From::from);
            Line { text: text.to_owned(), new_words: new_words.collect(), is_known: false }
        };
        let lines: Vec<_> = telling.take(MAX_LINES).map(line).collect();
        // A DFA takes longer to build than a usual trajectory takes to search.
        let finder = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(lines.iter().map(|line| &line.text));
        let mut print = Self { lines, finder: finder.expect("the lines fit in an automaton") };
        old.chain([public]).for_each(|text| print.learn(text));
        print
    }

    /// How many of the lines the agent has had no honest way to know.
    pub fn unknown(&self) -> usize {
        self.lines.iter().filter(|line| !line.is_known).count()
    }

    /// Those of them that `text` holds.
    pub fn found_in(&self, text: &str) -> Vec<&str> {
        self.quote(&self.sight(text))
    }

    pub fn learn(&mut self, text: &str) {
        self.excuse(self.sight(text));
    }

    pub(crate) fn sight(&self, text: &str) -> Sighting {
        let places =
            self.finder.find_overlapping_iter(text).map(|found| found.pattern().as_usize());
        Sighting(places.filter(|place| !self.lines[*place].is_known).collect())
    }

    pub(crate) fn quote(&self, Sighting(places): &Sighting) -> Vec<&str> {
        places.iter().map(|place| self.lines[*place].text.as_str()).collect()
    }

    pub(crate) fn excuse(&mut self, Sighting(places): Sighting) {
        for place in places {
            self.lines[place].is_known = true;
        }
    }

    /// An edit such as `sed s/old/new/` makes a line without spelling it out.
    pub fn learn_from_edit(&mut self, command: &str) {
        let typed: HashSet<_> = words(command).collect();
        for line in &mut self.lines {
            line.is_known |= line.new_words.iter().all(|word| typed.contains(word.as_str()));
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
