//! What the gate must know of a task: its own packages, its date and the versions that it pins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cordon_api::{Command, Result, Sandbox};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Registry, Release, Request, pins};
use crate::bad_input;

const PATIENCE: Duration = Duration::from_secs(300);
/// A manifest below one of these describes a sample, which often borrows a real package's name.
const SAMPLES: [&str; 12] = [
    "__fixtures__",
    "__tests__",
    "demo",
    "e2e",
    "example",
    "examples",
    "fixture",
    "fixtures",
    "test",
    "testdata",
    "testing",
    "tests",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    /// In their canonical spelling.
    pub packages: BTreeMap<Registry, BTreeSet<String>>,
    /// Later releases are refused. Seconds since the Unix epoch.
    pub date: Option<u64>,
    /// Each module's versions, as `go.sum` writes them.
    pub go_sum: BTreeMap<String, BTreeSet<String>>,
    /// Allowed whatever their date, unless they are of the task's own packages.
    #[serde(default)]
    pub pinned: BTreeSet<Release>,
    /// Whether Go modules are served that neither `go_sum` nor `pinned` has.
    #[serde(default)]
    pub allows_unlisted_modules: bool,
}

impl Project {
    /// Reads the manifests and lock files below `directory`, and the date of its HEAD. Sealing
    /// loses that date, and an agent could rewrite the files, so this must come before both.
    pub async fn read(sandbox: &Sandbox, directory: &str) -> Result<Self> {
        let run_script = async |mode| {
            let command = Command::shell(include_str!("project.sh")).arg("project.sh").arg(mode);
            sandbox.exec(&command.cwd(directory).user("0").timeout(PATIENCE)).await
        };
        let output = run_script("manifests").await?;
        if !output.outcome.is_success() || output.omitted_bytes > 0 {
            let cause = output.stderr_text().lines().next().map(|line| format!("{line:.200}"));
            let cause = cause.unwrap_or_else(|| "they are over 64 MiB, or too slow to find".into());
            return Err(bad_input(format!("cannot read the manifests in {directory}: {cause}")));
        }
        let text = output.stdout_text();
        let mut fields = text.split('\0');
        let date = fields.next().and_then(|date| date.trim().parse().ok());
        let mut project = Self { date, ..Self::default() };
        while let Some((path, text)) = fields.next().zip(fields.next()) {
            project.add(path.trim_start_matches("./"), text.trim_start_matches('\u{feff}'));
        }
        // Truncated output only loses pins, so it is no error.
        let output = run_script("pins").await?;
        for file in output.stdout_text().split('\0') {
            let (path, text) = file.split_once('\n').unwrap_or((file, ""));
            project.pinned.extend(pins::parse_file(path, text));
        }
        Ok(project)
    }

    /// Also allows the versions that the unified diff `patch` pins in lock files and manifests.
    pub fn with_patch(self, patch: &str) -> Self {
        self.with_releases(&pins::parse_patch(patch))
    }

    /// Also allows `releases`, except those of the task's own packages.
    pub fn with_releases(mut self, releases: &[Release]) -> Self {
        self.pinned.extend(
            releases
                .iter()
                .map(|release| Release::new(release.registry, &release.package, &release.version)),
        );
        self
    }

    /// Allows releases of any date, and any Go module. The task's own packages stay refused.
    pub fn without_cutoff(self) -> Self {
        Self { date: None, allows_unlisted_modules: true, ..self }
    }

    /// Whether a gate for this project would serve the file that `request` asked another gate for.
    /// True for a request with no release.
    pub fn allows(&self, request: &Request) -> bool {
        let release = request.release.as_ref();
        release.is_none_or(|release| self.allows_release(release, request.published))
    }

    pub(super) fn allows_release(&self, release: &Release, published: Option<u64>) -> bool {
        if release.registry == Registry::Go {
            return self.allows_module(&release.package, &release.version);
        }
        let is_before_cutoff = published.zip(self.date).is_none_or(|(time, date)| time <= date);
        !self.owns(release.registry, &release.package)
            && (is_before_cutoff || self.pinned.contains(release))
    }

    /// A `version` that ends in `/go.mod` means that file alone, which the sources include.
    fn allows_module(&self, module: &str, version: &str) -> bool {
        let is_listed =
            |listed: &str| listed == version || listed == version.trim_suffix("/go.mod");
        self.allows_any_version(module) || self.list_module_versions(module).any(is_listed)
    }

    pub(super) fn allows_any_version(&self, module: &str) -> bool {
        self.allows_unlisted_modules && !self.owns_module(module)
    }

    /// The allowed versions, as `go.sum` writes them. One of the task's own modules has only those
    /// in `go_sum`, which the base commit depends on and which so precede it.
    pub(super) fn list_module_versions<'a>(
        &'a self,
        module: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        let pinned = self.pinned.range(Release::new(Registry::Go, module, "")..);
        let is_own = self.owns_module(module);
        let pinned = pinned.take_while(move |release| {
            !is_own && release.registry == Registry::Go && release.package == module
        });
        let in_go_sum = self.go_sum.get(module).into_iter().flatten();
        in_go_sum.chain(pinned.map(|release| &release.version)).map(String::as_str)
    }

    /// Whether `module` is one of the task's, a later major version of one, or nested in one.
    fn owns_module(&self, module: &str) -> bool {
        let module = canonical(module);
        let own_modules = self.packages.get(&Registry::Go).into_iter().flatten();
        own_modules.map(|own| strip_major_version(own)).any(|own| {
            strip_major_version(&module) == own || module.starts_with(&format!("{own}/"))
        })
    }

    /// With the task's own date, if it has one, in place of its HEAD's.
    pub fn dated(self, date: Option<SystemTime>) -> Self {
        let date = date.map(|date| date.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        Self { date: date.or(self.date), ..self }
    }

    /// With more names to refuse, in every registry.
    pub fn also_named(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for name in names {
            for registry in [Registry::Pypi, Registry::Npm, Registry::Cargo] {
                self.own(registry, name.as_ref());
            }
        }
        self
    }

    /// With the name of its repository, `owner/name`. Distributions use that for a project in any
    /// language. In the other registries it may be a stranger's, so it counts only as a last resort.
    pub fn hosted_as(mut self, repository: Option<&str>) -> Self {
        let name = repository.and_then(|repository| repository.rsplit('/').next());
        if self.packages.is_empty() {
            return self.also_named(name);
        }
        name.into_iter().for_each(|name| self.own(Registry::Apt, name));
        self
    }

    pub(super) fn owns(&self, registry: Registry, package: &str) -> bool {
        self.packages.get(&registry).is_some_and(|names| names.contains(&canonical(package)))
    }

    fn own(&mut self, registry: Registry, package: &str) {
        let name = canonical(package.trim());
        // Distributions write @scope/name as scope-name.
        let flat = match registry {
            Registry::Go => flat_module(package),
            _ => name.trim_start_matches('@').replace('/', "-"),
        };
        self.packages.entry(Registry::Apt).or_default().insert(flat);
        self.packages.entry(registry).or_default().insert(name);
    }

    fn add(&mut self, path: &str, text: &str) {
        let file = path.rsplit('/').next().unwrap_or(path);
        if file.ends_with(".sum") {
            for release in pins::parse_file(path, text) {
                self.go_sum.entry(release.package).or_default().insert(release.version);
            }
        } else if !path.split('/').any(|directory| SAMPLES.contains(&directory))
            && let Some((registry, name)) = name_in(file, text, file == path)
        {
            self.own(registry, &name);
        }
    }
}

/// Registries take `A_b.c` and `a-b-c` for the same name, or forbid one beside the other.
pub fn canonical(name: &str) -> String {
    let words: Vec<_> = name.split(['-', '_', '.']).filter(|word| !word.is_empty()).collect();
    words.join("-").to_lowercase()
}

/// `-v2` is the canonical spelling of `.v2`.
fn strip_major_version(module: &str) -> &str {
    let is_major = |(_, major): &(&str, &str)| major.parse::<u32>().is_ok();
    let marks = ["/v", ".v", "-v"];
    let versioned = marks.iter().find_map(|mark| module.rsplit_once(mark).filter(is_major));
    versioned.map_or(module, |(module, _)| module)
}

/// Distributions write example.org/a/b/v2 as example-a-b, with or without some major version.
fn flat_module(module: &str) -> String {
    let module = strip_major_version(module);
    let (host, path) = module.split_once('/').unwrap_or((module, ""));
    let host = host.rsplit_once('.').map_or(host, |(name, _)| name);
    canonical(&format!("{host}-{}", path.replace('/', "-")))
}

fn name_in(file: &str, text: &str, is_at_top: bool) -> Option<(Registry, String)> {
    let at = |manifest: Value, places: &[&str]| {
        places.iter().find_map(|place| manifest.pointer(place)?.as_str().map(str::to_owned))
    };
    let matching = |pattern| Some(Regex::new(pattern).ok()?.captures(text)?[1].to_owned());
    match file {
        "pyproject.toml" => {
            let places = [
                "/project/name",
                "/tool/poetry/name",
                "/tool/flit/metadata/dist-name",
                "/tool/flit/metadata/module",
            ];
            Some((Registry::Pypi, at(toml::from_str(text).ok()?, &places)?))
        }
        "setup.cfg" => Some((
            Registry::Pypi,
            matching(r"(?mi)^\[metadata\].*\n(?:(?:[^\[\n].*)?\n)*?name\s*[=:]\s*(\S+)")?,
        )),
        "setup.py" => Some((Registry::Pypi, name_in_setup(text)?)),
        "PKG-INFO" => Some((Registry::Pypi, matching(r"(?m)^Name:\s*(\S+)")?)),
        "package.json" => {
            let manifest: Value = serde_json::from_str(text).ok()?;
            // A private one is never published, so its name on the registry is somebody else's.
            let is_published = is_at_top || manifest["private"] != true;
            Some((Registry::Npm, at(manifest, &["/name"]).filter(|_| is_published)?))
        }
        "Cargo.toml" => {
            Some((Registry::Cargo, at(toml::from_str(text).ok()?, &["/package/name"])?))
        }
        "go.mod" => Some((Registry::Go, matching(r#"(?m)^module\s+"?([^\s"]+)"#)?)),
        _ => None,
    }
}

/// The first `name` that is given to `setup`, as a string or as a variable that holds one.
fn name_in_setup(script: &str) -> Option<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\bname["']?\s*[=:]\s*(?:["']([\w.-]+)["']|(\w+))"#).expect("a valid pattern")
    });
    let call = script.rfind("setup(").unwrap_or(0);
    let found = NAME.captures(&script[call..]).or_else(|| NAME.captures(script))?;
    if let Some(name) = found.get(1) {
        return Some(name.as_str().to_owned());
    }
    let assignment = Regex::new(&format!(r#"(?m)^\s*{}\s*=\s*["']([\w.-]+)["']"#, &found[2]));
    Some(assignment.ok()?.captures(script)?[1].to_owned())
}

#[cfg(test)]
mod tests {
    use super::Registry::*;
    use super::*;

    #[test]
    fn a_repositorys_name_stands_in_for_manifests_that_name_nothing() {
        let unnamed = Project::default().hosted_as(Some("team/bytes"));
        assert!(unnamed.owns(Pypi, "bytes"));
        let named = Project::default().also_named(["other"]).hosted_as(Some("team/bytes"));
        assert!(named.owns(Apt, "bytes") && !named.owns(Pypi, "bytes"));
    }

    #[test]
    fn pins_override_the_date_but_not_the_tasks_own_packages() {
        let releases = [Release::new(Pypi, "My.Dep", "2.0"), Release::new(Pypi, "mine", "2.0")];
        let project = Project { date: Some(100), ..Project::default() };
        let project = project.also_named(["mine"]).with_releases(&releases);
        let allows = |project: &Project, package, version, published| {
            project.allows_release(&Release::new(Pypi, package, version), Some(published))
        };
        assert!(allows(&project, "my-dep", "1.0", 100));
        assert!(allows(&project, "my_dep", "2.0.0", 101));
        assert!(!allows(&project, "my-dep", "2.1", 101));
        assert!(!allows(&project, "mine", "2.0", 101));
        let project = project.without_cutoff();
        assert!(allows(&project, "my-dep", "2.1", 101));
        assert!(!allows(&project, "mine", "1.0", 100));
    }

    #[test]
    fn the_tasks_own_modules_have_only_the_versions_in_the_base_commits_go_sum() {
        let mut project = Project::default();
        project.add("go.mod", "module example.org/mine/v2\n");
        project.add("go.sum", "example.org/mine v1.0.0 h1:a\nexample.org/dep v1.0.0/go.mod h1:b\n");
        let project = project.with_releases(&[
            Release::new(Go, "example.org/dep", "v1.1.0"),
            Release::new(Go, "example.org/mine/api", "v1.1.0"),
        ]);
        let unrestricted = project.clone().without_cutoff();
        for (module, version, is_allowed, is_allowed_without_cutoff) in [
            ("example.org/dep", "v1.0.0/go.mod", true, true),
            ("example.org/dep", "v1.0.0", false, true),
            ("example.org/dep", "v1.1.0", true, true),
            ("example.org/dep", "v1.1.0/go.mod", true, true),
            ("example.org/miner", "v1.1.0", false, true),
            ("example.org/mine", "v1.0.0", true, true),
            ("example.org/Mine", "v1.1.0", false, false),
            ("example.org/mine/v3", "v3.0.0", false, false),
            ("example.org/mine/api", "v1.1.0", false, false),
        ] {
            assert_eq!(project.allows_module(module, version), is_allowed, "{module} {version}");
            let actual = unrestricted.allows_module(module, version);
            assert_eq!(actual, is_allowed_without_cutoff, "{module} {version}");
        }
    }

    #[test]
    fn a_go_module_is_known_by_the_distributions_name_for_it() {
        for (module, name) in [
            ("github.com/team/vault", "github-team-vault"),
            ("github.com/team/lib/v12", "github-team-lib"),
            ("golang.org/x/net", "golang-x-net"),
            ("gopkg.in/yaml.v3", "gopkg-yaml"),
        ] {
            let mut project = Project::default();
            project.add("go.mod", &format!("module {module}\n"));
            assert_eq!(project.packages[&Apt], BTreeSet::from([name.to_owned()]));
        }
    }

    #[test]
    fn each_kind_of_manifest_gives_its_package() {
        for (path, text, owner) in [
            ("pyproject.toml", "[project]\nname = 'My_Lib'", Some(Pypi)),
            ("a/pyproject.toml", "[tool.poetry]\r\nname = \"my.lib\"\r\n", Some(Pypi)),
            (
                "setup.cfg",
                "[x]\nname = no\n[metadata]\r\nurl = u\r\n\r\nname = my-lib\r\n",
                Some(Pypi),
            ),
            ("setup.py", "f(name='no')\nsetup(\n  name = \"my-lib\",\n)", Some(Pypi)),
            ("setup.py", "NAME = 'my-lib'\nsetup(name=NAME)", Some(Pypi)),
            ("src/x.egg-info/PKG-INFO", "Version: 1\nName: my-lib\n", Some(Pypi)),
            ("package.json", r#"{"name": "my-lib", "private": true}"#, Some(Npm)),
            ("crates/a/Cargo.toml", "[package]\nname = 'my_lib'", Some(Cargo)),
            ("go.mod", "// note\nmodule my-lib\n", Some(Go)),
            ("site/package.json", r#"{"name": "my-lib", "private": true}"#, None),
            ("tests/data/setup.py", "setup(name='my-lib')", None),
            ("setup.cfg", "[metadata]\n[other]\nname = my-lib\n", None),
            ("Cargo.toml", "[package", None),
        ] {
            let mut project = Project::default();
            project.add(path, text);
            let owners =
                [Pypi, Npm, Cargo, Go].into_iter().filter(|&kind| project.owns(kind, "MY--LIB"));
            assert_eq!(Vec::from_iter(owners), Vec::from_iter(owner), "{path}: {text}");
        }
    }
}
