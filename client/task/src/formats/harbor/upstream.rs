//! The evidence, in a Harbor task's files, that the task is on upstream code.

use std::path::Path;

use serde_json::Value;

use super::{find_patch_files, read};
use crate::{diff, regex};

/// Returns the diffs of a solution that is not one patch file: those in the here-documents of
/// `solve.sh`, and those in the patch files beside it.
pub fn read_embedded_patch(solution_directory: &Path) -> Option<String> {
    let script = read(&solution_directory.join("solve.sh")).unwrap_or_default();
    let files = find_patch_files(solution_directory).into_iter().flat_map(|path| read(&path));
    let texts = find_here_documents(&script).into_iter().map(str::to_owned).chain(files);
    let is_diff = |text: &String| regex!(r"(?m)^--- .*\n\+\+\+ .*\n@@ -\d").is_match(text);
    let patch: String = texts.filter(is_diff).map(diff::repaired).collect();
    (!patch.is_empty()).then_some(patch)
}

/// Returns the body of each here-document in `script`.
fn find_here_documents(script: &str) -> Vec<&str> {
    let opening = regex!(r#"(?:^|[^<])<<-?[ \t]*['"\\]?([A-Za-z_][\w.-]*)"#);
    let mut bodies = Vec::new();
    let mut open_document = None;
    let mut offset = 0;
    for line in script.split_inclusive('\n') {
        let next_offset = offset + line.len();
        open_document = match open_document {
            Some((delimiter, start)) if line.trim_matches(['\t', '\r', '\n']) == delimiter => {
                bodies.push(&script[start..offset]);
                None
            }
            None => {
                let delimiter = opening.captures(line).and_then(|captures| captures.get(1));
                delimiter.map(|delimiter| (delimiter.as_str(), next_offset))
            }
            unterminated => unterminated,
        };
        offset = next_offset;
    }
    bodies
}

/// Returns the `owner/name` of the repository that `value`, or an object inside it, names beside a
/// base commit. Benchmarks spell the two keys in several ways.
pub fn find_upstream_repository(value: &Value) -> Option<String> {
    let object = value.as_object()?;
    let find_text = |key_pattern: &regex::Regex| {
        let values = object.iter().filter(|(key, _)| key_pattern.is_match(key));
        values.filter_map(|(_, value)| value.as_str()).find(|text| !text.trim().is_empty())
    };
    let repository = find_text(regex!(r"(?i)^_?(upstream_)?repo(sitory)?(_url)?$"));
    let base_commit = find_text(regex!(r"(?i)^_?base_(commit(_hash|_sha)?|sha)$"));
    match repository.filter(|_| base_commit.is_some()) {
        Some(name) => Some(parse_repository_name(name).unwrap_or_else(|| name.to_owned())),
        None => object.values().find_map(find_upstream_repository),
    }
}

/// Returns the `owner/name` at the end of a repository's URL.
pub fn parse_repository_name(url: &str) -> Option<String> {
    regex!(r"([^/:]+/[^/]+?)(\.git)?/?$").captures(url).map(|captures| captures[1].to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn here_documents_end_at_their_own_delimiter() {
        let script = "x=$((1<<2)); cat <<<word\ncat >a << '__END__'\n+cat <<EOF\n EOF\n__END__\n\
                      patch -p1 <<-EOF\r\nsecond\n\tEOF\r\ncat <<OPEN\nnever closed\n";
        assert_eq!(find_here_documents(script), ["+cat <<EOF\n EOF\n", "second\n"]);
    }

    #[test]
    fn repository_counts_only_beside_a_base_commit() {
        for (metadata, expected) in [
            (
                json!({"repository": "https://host.example/a/b.git", "base_commit": "1"}),
                Some("a/b"),
            ),
            (json!({"origin": {"repo": "a/b", "base_commit_hash": "1"}}), Some("a/b")),
            (json!({"_repo_url": "b", "_base_commit": "1"}), Some("b")),
            (json!({"repo": "a/b", "other": {"base_commit": "1"}}), None),
            (json!({"repo": "a/b", "base_commit": ""}), None),
        ] {
            assert_eq!(find_upstream_repository(&metadata).as_deref(), expected, "{metadata}");
        }
    }
}
