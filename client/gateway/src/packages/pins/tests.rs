use std::collections::BTreeSet;

use super::*;
use crate::fuzz::damaged;

/// A path, its text, and the releases that it pins.
const FILES: [(&str, &str, &str); 17] = [
    (
        "sub/Cargo.lock",
        "version = 4\n\n[[package]]\r\nname = \"Dep\"\r\nversion = \"1.2.3+zlib.1\"\r\n",
        "cargo dep 1.2.3+zlib.1",
    ),
    ("cache/x/sha-1-0.10.0-rc.1.crate", "", "cargo sha-1 0.10.0-rc.1"),
    (
        "Cargo.toml",
        "[package]\nversion = \"9.0.0\"\n[dependencies]\na = \"=1.0.1\"\nranged = \">=1, <2\"\n\
         b = { package = \"real\", version = \"2.0.1\" }\n[dev-dependencies.c]\nversion = '3.0.1'",
        "cargo a 1.0.1, cargo real 2.0.1, cargo c 3.0.1",
    ),
    (
        "package-lock.json",
        r#"{"packages":{"node_modules/a/node_modules/@s/b":{"version":"1.0.0","engines":{"node":"8"}},
        "node_modules/short": {
          "name": "real",
          "version": "2.0.0"}}}"#,
        "npm @s/b 1.0.0, npm real 2.0.0",
    ),
    (
        "npm-shrinkwrap.json",
        r#"{"dependencies": {"a": {"version": "npm:@s/real@1.0.0"}, "b": {"version": "file:b"}}}"#,
        "npm @s/real 1.0.0",
    ),
    (
        "yarn.lock",
        "\"@s/a@^1.0.0\", \"@s/a@^1.1.0\":\n  version \"1.2.0\"\n\nb@~2:\n  version \"2.0.1\"\n",
        "npm @s/a 1.2.0, npm b 2.0.1",
    ),
    (
        "yarn.lock",
        "__metadata:\n  version: 8\n\"a@npm:^1\":\n  version: 1.2.0\n\"b@npm:real@^2\":\n  version: 2.0.1",
        "npm a 1.2.0, npm real 2.0.1",
    ),
    (
        "pnpm-lock.yaml",
        "packages:\n  /@s/a/1.0.0_p@2.0.0:\n  /b@2.0.0(p@2.0.0):\n  '@s/c@3.0.0': {}\n  apps/web:\n",
        "npm @s/a 1.0.0, npm b 2.0.0, npm @s/c 3.0.0",
    ),
    (
        "package.json",
        "\"version\": \"9.0.0\",\n\"@s/a\": \"1.0.0\",\n\"b\": \"^2.0.0\"",
        "npm @s/a 1.0.0",
    ),
    ("poetry.lock", "[[package]]\nname = \"My_Dep\"\nversion = \"1.2\"\n", "pypi my-dep 1.2.0"),
    ("uv.lock", "name = \"a\"\nversion = \"1.0.0\"\nsource = { editable = \".\" }", "pypi a 1.0.0"),
    (
        "Pipfile.lock",
        "\"default\": {\n\"a\": {\n\"hashes\": [\n\"sha256:ab\"\n],\n\"version\": \"==1.0.0\"\n}}",
        "pypi a 1.0.0",
    ),
    (
        "requirements/dev.txt",
        "a[x,y] == 1.0.0 ; python_version == '3.9' \\\n  --hash=sha256:ab\nb>=2\nc==3.*\n# d==4",
        "pypi a 1.0.0",
    ),
    (
        "pyproject.toml",
        "dependencies = [\"a==1.0.0\", \"b>=2\"]\n[tool.poetry.dependencies]\nc = \"3.0.0\"\nd = \"^4\"",
        "pypi c 3.0.0, pypi a 1.0.0",
    ),
    (
        "go.sum",
        "example.org/A v1.0.0 h1:a=\nexample.org/b v2.0.0+incompatible/go.mod h1:b=",
        "go example.org/A v1.0.0, go example.org/b v2.0.0+incompatible/go.mod",
    ),
    (
        "go.mod",
        "go 1.22\nrequire (\n\texample.org/a v1.0.0 // indirect\n)\nreplace x => example.org/b v2.0.0",
        "go example.org/a v1.0.0, go example.org/b v2.0.0",
    ),
    ("docs/notes.txt", "a==1.0.0", ""),
];

fn format_releases(releases: &[Release]) -> String {
    Vec::from_iter(releases.iter().map(Release::to_string)).join(", ")
}

#[test]
fn each_format_gives_its_exact_versions() {
    for (path, text, expected) in FILES {
        assert_eq!(format_releases(&parse_file(path, text)), expected, "{path}");
    }
}

#[test]
fn a_patch_that_adds_a_file_pins_what_the_file_pins() {
    for (path, text, _) in FILES {
        for text in damaged(text).take(300) {
            let added_lines = String::from_iter(text.lines().map(|line| format!("+{line}\n")));
            let patch = format!("--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n{added_lines}");
            let normalized_text = String::from_iter(text.lines().map(|line| format!("{line}\n")));
            let expected = BTreeSet::from_iter(parse_file(path, &normalized_text));
            assert_eq!(BTreeSet::from_iter(parse_patch(&patch)), expected, "{patch}");
        }
    }
}

#[test]
fn a_patch_pins_new_versions_and_not_removed_ones() {
    let patch = "diff --git a/Cargo.lock b/Cargo.lock
--- a/Cargo.lock
+++ b/Cargo.lock
@@ -5,4 +5,4 @@
 name = \"a\"
-version = \"1.0.0\"
+version = \"1.1.0\"
 name = \"end-of-hunk\"
@@ -50,2 +50,2 @@
 version = \"7.0.0\"
--- a/src/notes.rs\t2024-01-01
+++ b/src/notes.rs\t2024-01-02
@@ -1 +1,2 @@
+name = \"b\"
+version = \"2.0.0\"
--- a/requirements.txt\t2024-01-01
+++ b/requirements.txt\t2024-01-02
@@ -1 +1 @@
-c==2.0.0
+c==3.0.0
";
    assert_eq!(format_releases(&parse_patch(patch)), "cargo a 1.1.0, pypi c 3.0.0");
}
