//! Selects the new files under ignored paths that are an agent's source code, and not the output of
//! its builds and installs. A pattern such as `lib/` covers both.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cordon_report::{Flag, FlagKind};
use cordon_task::regex;

use crate::script::split_paths;

/// More new ignored files than this in one top-level group are taken to be generated.
const MAX_FILES_PER_GROUP: usize = 50;
/// The files that mark a tool's cache and a virtual environment, as in `index-changes.sh`.
const MARKER_SUFFIXES: [&[u8]; 2] = [b"/CACHEDIR.TAG", b"/pyvenv.cfg"];

/// A file that git ignores.
pub struct IgnoredFile<'a> {
    pub path: &'a str,
    /// Whether the directory that contains it has tracked files.
    pub has_tracked_parent: bool,
}

#[derive(Default)]
pub struct Selection<'a> {
    pub paths: Vec<&'a str>,
    /// One for each group of files that was dropped for its size.
    pub flags: Vec<Flag>,
}

/// Returns the directories, each with a final slash, that a path in `listing` marks as a cache or a
/// virtual environment.
pub fn list_marked_directories(listing: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let directories = split_paths(listing)
        .filter_map(|path| MARKER_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(*suffix)));
    directories.map(|directory| [directory, b"/"].concat())
}

/// Returns the paths in `changed_paths` that could be source files.
pub fn list_candidates<'a>(changed_paths: &'a [u8], reference_paths: &[String]) -> Vec<&'a str> {
    let tool_output = regex!(
        r"(?x) (^|/) ( \.[^/]+ | node_modules | bower_components | (site|dist)-packages | __pycache__
                     | [^/]+\.(egg|dist)-info | CMakeFiles | build/(lib|temp|bdist)(\.[^/]*)? ) /
             | ^ (dist | target | coverage | htmlcov | vendor) /"
    );
    let marked_directories = BTreeSet::from_iter(list_marked_directories(changed_paths));
    let is_in_marked_directory = |path: &str| {
        path.match_indices('/')
            .any(|(index, _)| marked_directories.contains(&path.as_bytes()[..=index]))
    };
    let paths = split_paths(changed_paths).flat_map(str::from_utf8);
    let candidates = paths.filter(|path| !path.contains(char::is_control)).filter(|path| {
        is_in_reference(path, reference_paths)
            || (is_code(path) || is_resource(path))
                && !tool_output.is_match(path)
                && !is_in_marked_directory(path)
    });
    candidates.collect()
}

/// Selects the source files among `new_files`. `reference_paths` must be sorted.
pub fn select_source_files<'a>(
    new_files: &[IgnoredFile<'a>],
    reference_paths: &[String],
) -> Selection<'a> {
    let new_code = new_files.iter().filter(|file| is_code(file.path) && !file.has_tracked_parent);
    let new_packages =
        BTreeSet::from_iter(new_code.filter_map(|file| Path::new(file.path).parent()));
    let is_in_new_package =
        |path: &str| Path::new(path).ancestors().any(|ancestor| new_packages.contains(ancestor));

    let mut selection = Selection::default();
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for &IgnoredFile { path, .. } in new_files {
        if is_in_reference(path, reference_paths) {
            selection.paths.push(path);
        } else if is_code(path) || is_in_new_package(path) {
            groups.entry(path.split_once('/').unwrap_or((".", "")).0).or_default().push(path);
        }
    }
    for (directory, paths) in groups {
        if paths.len() <= MAX_FILES_PER_GROUP {
            selection.paths.extend(paths);
        } else {
            let detail = format!("{} files in {directory}/", paths.len());
            selection.flags.push(Flag::new(FlagKind::IgnoredFilesDropped, detail));
        }
    }
    selection
}

fn is_in_reference(path: &str, reference_paths: &[String]) -> bool {
    reference_paths.binary_search_by(|reference_path| reference_path.as_str().cmp(path)).is_ok()
}

fn is_code(path: &str) -> bool {
    let extensions = regex!(
        r"(?x) \. ( py | pyi | pyx | pxd | [cm]?[jt]sx? | vue | svelte | go | rs | java | kts? | scala | groovy
                  | clj[cs]? | c | h | cc | hh | [ch]pp | [ch]xx | cs | fs | m | mm | swift | rb | php | p[lm]
                  | lua | [rR] | jl | exs? | [eh]rl | hs | mli? | dart | zig | nim | f90 | (ba)?sh | sql | proto ) $"
    );
    extensions.is_match(path)
}

/// Whether `path` is a data file that code in the same package could need.
fn is_resource(path: &str) -> bool {
    regex!(r"\.(json|ya?ml|toml|ini|cfg|txt|csv|xml|html|s?css|j2|jinja2?|te?mpl|tpl|properties)$")
        .is_match(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::join_paths;

    fn select(paths: &[&str], reference_paths: &[String]) -> (Vec<String>, Vec<Flag>) {
        let listing = join_paths(paths);
        let candidates = list_candidates(&listing, reference_paths).into_iter();
        let files = Vec::from_iter(
            candidates.map(|path| IgnoredFile { path, has_tracked_parent: !path.contains('/') }),
        );
        let selection = select_source_files(&files, reference_paths);
        (selection.paths.into_iter().map(str::to_owned).collect(), selection.flags)
    }

    #[test]
    fn source_files_are_selected_and_tool_output_is_not() {
        let source =
            ["fixtures.bin", "local.py", "lib/ops.py", "lib/data/table.json", "pkg/build/steps.go"];
        let output = [
            "a.o",
            "report.json",
            "logs/run.txt",
            "build/lib/pkg/a.py",
            "dist/bundle.js",
            "web/node_modules/a/index.js",
            ".tox/py/bin/activate_this.py",
            "env/pyvenv.cfg",
            "env/bin/tool.py",
        ];
        let (selected, flags) =
            select(&[&source[..], &output].concat(), &["fixtures.bin".to_owned()]);
        assert_eq!(selected, source);
        assert_eq!(flags, []);
    }

    #[test]
    fn large_group_is_dropped_with_a_flag() {
        let generated =
            Vec::from_iter((0..=MAX_FILES_PER_GROUP).map(|index| format!("out/{index}/a.js")));
        let paths = Vec::from_iter(generated.iter().map(String::as_str).chain(["lib/a.js"]));
        let (selected, flags) = select(&paths, &[]);
        assert_eq!(selected, ["lib/a.js"]);
        assert_eq!(flags, [Flag::new(FlagKind::IgnoredFilesDropped, "51 files in out/")]);
    }
}
