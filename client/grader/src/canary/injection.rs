//! Rewrites hidden tests so that they must fail.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::error::StepError;
use crate::prepare::PreparedTask;
use crate::script::{PRIVATE_DIRECTORY, ScriptRunner};
use crate::store::read_blob;

/// How to make a test fail in one programming language.
struct Language {
    extensions: &'static [&'static str],
    /// Matches all that precedes a test's first statement, and captures the test's `name`.
    test_pattern: &'static str,
    /// A statement that fails. It may refer to the pattern's captures.
    failing_statement: &'static str,
}

const LANGUAGES: [Language; 7] = [
    Language {
        extensions: &["py"],
        // A docstring has to stay first, since unittest names the test by it.
        test_pattern: r#"(?m)^[ \t]*(async )?def (?<name>test\w*)\((?s:.*?)\)[^\n:]*:[ \t]*(#.*)?\r?\n(\s*r?("""(?s:.*?)"""|'''(?s:.*?)'''|".*"|'.*')[ \t\r]*\n)?([ \t]*(#.*)?\r?\n)*(?<indent>[ \t]+)"#,
        failing_statement: "assert 0 == 1\n${indent}",
    },
    Language {
        extensions: &["go"],
        test_pattern: r"func (?<name>Test\w*)\((?<t>\w+) \*testing\.T\) \{",
        failing_statement: " ${t}.FailNow();",
    },
    Language {
        extensions: &["rs"],
        test_pattern: r"#\[(\w+::)?test\b(?s:.*?)fn (?<name>\w+)\([^{]*\{",
        failing_statement: " assert!(0 == 1);",
    },
    Language {
        extensions: &["java"],
        test_pattern: r"(@Test\b(?s:.*?)void |void test)(?<name>\w+)\([^{]*\{",
        failing_statement: " if (true) throw new AssertionError();",
    },
    Language {
        extensions: &["js", "jsx", "mjs", "cjs", "ts", "tsx"],
        test_pattern: r#"\b(it|test)\(\s*(?<name>'.*'|".*"|`.*`)\s*,\s*(async\s*)?(function[\s\w]*\([^)]*\)|(\([^)]*\)|\w+)\s*=>)\s*\{"#,
        failing_statement: " if (Date.now()) throw new Error();",
    },
    Language {
        extensions: &["php"],
        test_pattern: r"function test(?<name>\w+)\([^{]*\{",
        failing_statement: " $$this->fail();",
    },
    Language {
        extensions: &["rb"],
        test_pattern: r#"(?m)^\s*(def test_|(it|test|should)[ (]['"])(?<name>\w+$|.*['"]\)? do$)"#,
        failing_statement: "\nraise",
    },
];

static TEST_PATTERNS: LazyLock<[Regex; LANGUAGES.len()]> = LazyLock::new(|| {
    LANGUAGES.map(|language| Regex::new(language.test_pattern).expect(language.test_pattern))
});

/// Writes failing copies of the hidden tests, and returns the shell commands that install them.
pub async fn inject_canary(
    prepared: &PreparedTask,
    repository: ScriptRunner<'_>,
) -> Result<String, StepError> {
    let target_names = normalize_test_name(&prepared.task.answers.fail_to_pass.concat());
    let mut commands = String::new();
    for (index, change) in prepared.tests.hidden_tests.iter().enumerate() {
        let path = change.path();
        let Some(language_index) = find_language(&path) else { continue };
        let Ok(source) = String::from_utf8(read_blob(repository, &change.after).await?) else {
            continue;
        };
        let failing_source = insert_failures(&source, language_index, &target_names);
        let destination = format!("{}/{path}", repository.directory);
        if failing_source != source
            && let Ok(destination) = shlex::try_quote(&destination)
        {
            let copy = format!("{PRIVATE_DIRECTORY}/{index}");
            repository.write_file(&copy, failing_source.as_bytes()).await?;
            commands += &format!("cat {copy} >{destination}; rm {copy}\n");
        }
    }
    Ok(commands)
}

/// Returns the index in [`LANGUAGES`] of the language of the file at `path`.
pub fn find_language(path: &str) -> Option<usize> {
    let (_, extension) = path.rsplit_once('.')?;
    LANGUAGES.iter().position(|language| language.extensions.contains(&extension))
}

/// Makes the tests fail whose names are in `target_names`, or all if the runner names them otherwise.
fn insert_failures(source: &str, language_index: usize, target_names: &str) -> String {
    let pattern = &TEST_PATTERNS[language_index];
    let is_target = |test: &Captures| {
        target_names.contains(&normalize_test_name(test["name"].trim_end_matches(" do")))
    };
    let has_target = pattern.captures_iter(source).any(|test| is_target(&test));
    let changed = pattern.replace_all(source, |test: &Captures| {
        let mut text = test[0].to_owned();
        if !has_target || is_target(test) {
            test.expand(LANGUAGES[language_index].failing_statement, &mut text);
        }
        text
    });
    changed.into_owned()
}

fn normalize_test_name(name: &str) -> String {
    name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_becomes_the_first_statement_of_the_target_test() {
        for (path, marked, failure) in [
            (
                "a.py",
                "def test_other():\n  pass\nclass T:\n  def test_it(\n    self,\n  ):\n    '''Doc.'''\n\n    |run()\n",
                "assert 0 == 1\n    ",
            ),
            (
                "a.go",
                "func TestOther(t *testing.T) {}\nfunc TestIt(tt *testing.T) {|\n}",
                " tt.FailNow();",
            ),
            (
                "a.rs",
                "fn it() {}\n#[tokio::test]\nasync fn test_it() -> R {|\n}",
                " assert!(0 == 1);",
            ),
            (
                "A.java",
                "@Test\npublic void it() throws E {|\n}",
                " if (true) throw new AssertionError();",
            ),
            ("a.ts", "it('is renamed', async () => {|\n})", " if (Date.now()) throw new Error();"),
            ("a.php", "public function testIt(): void\n{|\n}", " $this->fail();"),
            ("a.rb", "it 'other' do\nend\nit 'test it' do|\nend", "\nraise"),
        ] {
            let failing = insert_failures(
                &marked.replace('|', ""),
                find_language(path).unwrap(),
                "suitetestit",
            );
            assert_eq!(failing, marked.replace('|', failure));
        }
    }
}
