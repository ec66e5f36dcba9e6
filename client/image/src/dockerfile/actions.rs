//! Plans the instructions that change files: `RUN`, `COPY`, `ADD` and `WORKDIR`.

use std::collections::HashMap;

use parse_dockerfile::{Command, Flag, Instruction, RunInstruction, UnescapedString};

use super::Outcome;
use super::lines::{HereDocument, Line, unmask};
use super::recipe::{Action, Directory, Mount, Origin, Run, Source, Transfer};
use super::scope::Scope;
use super::words::{Variables, split};

/// What each name from [`origins_named`] stands for, once expanded.
type Origins = HashMap<String, Origin>;

/// The stages and images that an instruction takes files from.
pub fn origins_named(instruction: &Instruction) -> Vec<String> {
    let (options, wanted, prefix): (&[Flag], _, _) = match instruction {
        Instruction::Copy(copy) => (&copy.options, "from", ""),
        Instruction::Run(run) => (&run.options, "mount", "from="),
        _ => return Vec::new(),
    };
    let values =
        options.iter().filter(|flag| flag.name.value == wanted).flat_map(|flag| &flag.value);
    let fields = values.flat_map(|value| value.value.split(','));
    fields.filter_map(|field| field.strip_prefix(prefix)).map(str::to_owned).collect()
}

pub fn plan(
    instruction: &Instruction,
    line: &Line,
    scope: &Scope,
    origins: &Origins,
) -> Outcome<Option<Action>> {
    let context = Context { line, scope, origins };
    Ok(Some(match instruction {
        Instruction::Run(run) => Action::Run(context.run(run)?),
        Instruction::Copy(copy) => {
            Action::Copy(context.copy(&copy.options, &copy.src, &copy.dest, false)?)
        }
        Instruction::Add(add) => {
            Action::Copy(context.copy(&add.options, &add.src, &add.dest, true)?)
        }
        Instruction::Workdir(_) => {
            let path = scope.absolute(".");
            Action::MakeDirectory(Directory { path, owner: scope.user(), mode: None })
        }
        _ => return Ok(None),
    }))
}

/// An instruction's flags, or a mount's fields. Whatever is not taken is refused.
pub struct Flags {
    prefix: &'static str,
    pairs: Vec<(String, String)>,
}

impl Flags {
    pub fn new(options: &[Flag], variables: &Variables) -> Outcome<Self> {
        let pair = |flag: &Flag| {
            let value = flag.value.as_ref().map_or("", |value| &value.value);
            Ok((flag.name.value.to_string(), variables.expand(value)?))
        };
        Ok(Self { prefix: "--", pairs: options.iter().map(pair).collect::<Outcome<_>>()? })
    }

    fn of_mount(text: &str) -> Self {
        let pairs = text.split(',').map(|field| field.split_once('=').unwrap_or((field, "")));
        let pairs = pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        Self { prefix: "the mount option ", pairs }
    }

    /// `names` has each spelling, with spaces between.
    fn take_all(&mut self, names: &str) -> Vec<String> {
        let taken = self.pairs.extract_if(.., |(name, _)| names.split(' ').any(|one| one == name));
        taken.map(|(_, value)| value).collect()
    }

    pub fn take(&mut self, names: &str) -> Option<String> {
        self.take_all(names).pop()
    }

    /// An empty value, as from a variable that is not set, counts as none.
    fn take_set(&mut self, name: &str) -> Option<String> {
        self.take(name).filter(|value| !value.is_empty())
    }

    fn take_mode(&mut self, name: &str) -> Outcome<Option<u32>> {
        let parse = |text: String| {
            let mode = u32::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o7777);
            mode.ok_or_else(|| format!("the mode {text} is not supported; write one such as 755"))
        };
        self.take_set(name).map(parse).transpose()
    }

    pub fn finish(self) -> Outcome<()> {
        let refuse = |(name, _): &(_, _)| Err(format!("{}{name} is not supported", self.prefix));
        self.pairs.first().map_or(Ok(()), refuse)
    }
}

struct Context<'a> {
    line: &'a Line,
    scope: &'a Scope<'a>,
    origins: &'a Origins,
}

impl Context<'_> {
    fn run(&self, run: &RunInstruction) -> Outcome<Run> {
        let Self { line, scope, .. } = self;
        let mut flags = Flags::new(&run.options, &scope.variables)?;
        let is_offline = match flags.take("network").as_deref() {
            None | Some("default") => false,
            Some("none") => true,
            Some(other) => return Err(format!("--network={other} is not supported")),
        };
        let mounts = flags.take_all("mount");
        let mounts = mounts.iter().filter_map(|text| self.mount(text).transpose());
        let mounts = mounts.collect::<Outcome<_>>()?;
        flags.finish()?;

        let (argv, script) = match &run.arguments {
            Command::Shell(text) => self.shell_command(unmask(text.value), &line.here_documents),
            exec => (scope.argv(exec), None),
        };
        let (env, cwd, user) = (scope.variables.values.clone(), scope.absolute("."), scope.user());
        Ok(Run { argv, script, env, cwd, user, is_offline, mounts })
    }

    /// A here-document that stands alone is the script. Any other is the shell's to read.
    fn shell_command(
        &self,
        mut text: String,
        documents: &[HereDocument],
    ) -> (Vec<String>, Option<String>) {
        let words = split(&text, '\\');
        let stands_alone = text.starts_with("<<") && matches!(words[..], [_] | ["<<" | "<<-", _]);
        match documents {
            [HereDocument { content, .. }] if stands_alone => {
                let Some(first) = content.strip_prefix("#!").and_then(|rest| rest.lines().next())
                else {
                    return (self.scope.in_shell(content.clone()), None);
                };
                let interpreter = first.trim().splitn(2, ' ').map(|part| part.trim().to_owned());
                (interpreter.collect(), Some(content.clone()))
            }
            _ => {
                for HereDocument { name, content, .. } in documents {
                    text.extend(["\n", content, name]);
                }
                (self.scope.in_shell(text), None)
            }
        }
    }

    fn mount(&self, text: &str) -> Outcome<Option<Mount>> {
        let mut fields = Flags::of_mount(text);
        let kind = fields.take("type").map_or("bind".into(), |kind| kind.to_lowercase());
        let is_required = fields.take("required").is_some_and(|value| value != "false");
        match kind.as_str() {
            "bind" | "cache" | "tmpfs" => {}
            "secret" | "ssh" if is_required => {
                return Err(format!("a required --mount=type={kind} is not supported"));
            }
            // Docker leaves these out too when it is given none.
            "secret" | "ssh" => return Ok(None),
            _ => return Err(format!("--mount=type={kind} is not supported")),
        }
        let target = fields.take("target dst destination").unwrap_or_default();
        let path = self.scope.absolute(&target);
        // Each command has a copy of its own, so there is nothing to lock or to protect.
        fields.take("sharing ro readonly rw readwrite size z");
        let mount = match kind.as_str() {
            "cache" => {
                let id = fields.take_set("id").unwrap_or_else(|| path.clone());
                let owner =
                    ["uid", "gid"].map(|name| fields.take(name).unwrap_or("0".into())).join(":");
                Mount::Cache {
                    id,
                    directory: Directory { path, owner, mode: fields.take_mode("mode")? },
                }
            }
            "tmpfs" => Mount::Empty(Directory { path, owner: "0:0".into(), mode: Some(0o1777) }),
            _ => {
                let pattern = fields.take("source src").unwrap_or_default();
                let sources = vec![self.files(pattern, fields.take("from").as_ref(), false)?];
                let (owner, mode, exclude) = (None, None, Vec::new());
                Mount::Bind(Transfer {
                    sources,
                    destination: path,
                    may_rename: true,
                    owner,
                    mode,
                    exclude,
                })
            }
        };
        if mount.target() == "/" && !self.scope.variables.is_partial {
            return Err("a mount needs a target other than /".into());
        }
        fields.finish().map(|()| Some(mount))
    }

    fn copy(
        &self,
        options: &[Flag],
        written: &[parse_dockerfile::Source],
        destination: &UnescapedString,
        is_add: bool,
    ) -> Outcome<Transfer> {
        let variables = &self.scope.variables;
        let mut flags = Flags::new(options, variables)?;
        let (from, checksum) =
            if is_add { (None, flags.take_set("checksum")) } else { (flags.take("from"), None) };
        let checksum = checksum.map(|text| text.parse()).transpose();
        let checksum = checksum.map_err(|error: cordon_api::Error| error.message)?;
        let (owner, mode) = (flags.take_set("chown"), flags.take_mode("chmod")?);
        let exclude = flags.take_all("exclude");
        // This only lets Docker reuse more of its cache.
        flags.take("link");
        flags.finish()?;

        let (mut sources, mut documents) = (Vec::new(), self.line.here_documents.iter());
        for source in written {
            let parse_dockerfile::Source::Path(word) = source else { continue };
            let document = unmask(&word.value).starts_with("<<").then(|| documents.next());
            sources.push(match (document.flatten(), self.scope.expand(word)?) {
                (Some(HereDocument { name, expands, content }), _) => {
                    let content = if *expands {
                        variables.expand_document(content)?
                    } else {
                        content.clone()
                    };
                    Source::Text { name: name.clone(), content }
                }
                (_, url) if url.starts_with("git@") || url.contains("://") => {
                    remote(url, is_add, checksum)?
                }
                _ if checksum.is_some() => return Err("--checksum is only for a URL".into()),
                (_, pattern) => self.files(pattern, from.as_ref(), is_add)?,
            });
        }
        let destination = self.scope.expand(destination)?;
        let names_directory = matches!(destination.rsplit('/').next(), Some("" | "." | ".."));
        let may_rename = sources.len() == 1 && !names_directory;
        let destination = self.scope.absolute(&destination);
        Ok(Transfer { sources, destination, may_rename, owner, mode, exclude })
    }

    fn files(
        &self,
        pattern: String,
        from: Option<&String>,
        unpacks_archives: bool,
    ) -> Outcome<Source> {
        let Some(from) = from else { return Ok(Source::Context { pattern, unpacks_archives }) };
        let origin =
            self.origins.get(from).ok_or_else(|| format!("{from} is no stage or image"))?;
        Ok(Source::Image { origin: origin.clone(), pattern })
    }
}

fn remote(url: String, is_add: bool, checksum: Option<cordon_api::Digest>) -> Outcome<Source> {
    let is_git = url.split('#').next().is_some_and(|address| address.ends_with(".git"));
    if !is_add {
        Err("COPY takes no URL; use ADD".into())
    } else if is_git || !(url.starts_with("http://") || url.starts_with("https://")) {
        Err("ADD of a git repository is not supported; use RUN git clone".into())
    } else {
        Ok(Source::Url { url, checksum })
    }
}
