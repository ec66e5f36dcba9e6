//! Finds the repositories that prose or a script names.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::Repository;
use super::layout::{HUGGING_FACE, locate_repository};

/// A token that ends in one of these is a file's path, and not a hub id.
const FILE_EXTENSIONS: &str =
    "bin csv gguf html js json jsonl log md parquet pt py safetensors sh toml txt yaml yml";

/// A host and a path, as in a URL or in `git@host:path`. The path keeps shell expansions, so that
/// `tool-$VERSION` is not taken for `tool-`.
static LOCATION: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"((?:[\w-]+\.)+[A-Za-z]+)(?::\d+/|[:/])([\w.~%/${}-]+)"));
static HUB_CONTEXT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(?i)hugging[ _-]?face|\bhf[ _](hub|download)|from_pretrained|load_dataset|snapshot_download",
    )
});
/// A word that may be a path, and the quotation mark before it, if any.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"(["'`]?)([\w.~:/$@{}-]+)"#));
/// The first argument of a call that takes a hub id, which there may lack an owner.
static HUB_CALL: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r#"(from_pretrained|load_dataset)\(\s*["'](\w[\w.-]*)["']"#));

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

pub fn find_repositories(text: &str) -> BTreeSet<Repository> {
    let mut repositories = BTreeSet::new();
    for captures in LOCATION.captures_iter(text) {
        let path = captures[2].trim_end_matches(['.', '/']);
        // GitLab's API has the repository's path in one segment.
        let path = match path.strip_prefix("api/v4/projects/") {
            Some(route) => route.split('/').next().unwrap_or(route).replace("%2F", "/"),
            None => path.to_owned(),
        };
        let segments = Vec::from_iter(path.split('/'));
        repositories.extend(locate_repository(&captures[1].to_ascii_lowercase(), &segments));
    }
    if HUB_CONTEXT.is_match(text) {
        repositories.extend(find_hub_ids(text));
    }
    repositories
}

fn find_hub_ids(text: &str) -> Vec<Repository> {
    // An id does not show whether it names a model or a dataset.
    let may_be_dataset = text.to_ascii_lowercase().contains("dataset");
    let mut repositories = Vec::new();
    for captures in TOKEN.captures_iter(text) {
        let token = captures[2].trim_end_matches(['.', ':']);
        let [owner, name] = Vec::from_iter(token.split('/'))[..] else { continue };
        if is_hub_id(owner, name, !captures[1].is_empty()) {
            repositories.extend(locate_repository(HUGGING_FACE, &[owner, name]));
            if may_be_dataset {
                repositories.extend(locate_repository(HUGGING_FACE, &["datasets", owner, name]));
            }
        }
    }
    for captures in HUB_CALL.captures_iter(text) {
        let kind = if &captures[1] == "load_dataset" { "datasets" } else { "models" };
        repositories.extend(locate_repository(HUGGING_FACE, &[kind, &captures[2]]));
    }
    repositories
}

/// Rejects file paths, URLs without a scheme, fractions, and prose such as `input/output`.
fn is_hub_id(owner: &str, name: &str, is_quoted: bool) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    let is_file = FILE_EXTENSIONS.split(' ').any(|known| Some(known) == extension);
    let is_unlike_prose =
        [owner, name].concat().contains(|character: char| !character.is_alphabetic());
    owner.contains(char::is_alphabetic)
        && !owner.contains(['.', '~'])
        && !is_file
        && (is_quoted || is_unlike_prose)
}
