//! What an instruction inherits from those before it: the variables, and the image's configuration.

use std::collections::BTreeMap;
use std::path::Path;

use cordon_api::ImageConfig;
use cordon_tree::normalize;
use parse_dockerfile::{
    Command, HealthcheckArguments, Instruction, JsonOrStringArray, UnescapedString,
};

use super::Outcome;
use super::lines::{Line, unmask};
use super::words::{Variables, split};
use crate::platform;

const DEFAULT_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone)]
pub struct Scope<'a> {
    pub config: ImageConfig,
    /// Of both `ARG` and `ENV`.
    pub variables: Variables,
    /// The values that the caller gave.
    given: &'a BTreeMap<String, String>,
    has_own_cmd: bool,
}

impl<'a> Scope<'a> {
    /// What there is before the first `FROM`.
    pub fn global(escape: char, given: &'a BTreeMap<String, String>) -> Self {
        let (platform, architecture) = (platform::here(), platform::architecture());
        let facts =
            [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", &architecture), ("VARIANT", "")];
        let named = |role| facts.map(|(fact, value)| (format!("{role}{fact}"), value.to_owned()));
        let values = ["BUILD", "TARGET"].into_iter().flat_map(named).collect();
        let variables = Variables { values, escape, is_partial: false };
        Self { config: ImageConfig::default(), variables, given, has_own_cmd: false }
    }

    /// The start of a stage on an image, which may not be known yet.
    pub fn first_stage(&self, base: Option<&ImageConfig>) -> Self {
        let mut config = base.cloned().unwrap_or_default();
        if !config.env.iter().any(|pair| pair.starts_with("PATH=")) {
            config.env.push(DEFAULT_PATH.into());
        }
        let values = environment(&config).collect();
        let variables = Variables { values, is_partial: base.is_none(), ..self.variables };
        Self { config, variables, ..*self }
    }

    /// Arguments carry over, but none hides a variable of the image any longer.
    pub fn next_stage(mut self) -> Self {
        self.variables.values.extend(environment(&self.config));
        Self { has_own_cmd: false, ..self }
    }

    pub fn apply(
        &mut self,
        instruction: &Instruction,
        line: &Line,
        global: &BTreeMap<String, String>,
    ) -> Outcome<()> {
        match instruction {
            Instruction::Arg(arg) => self.declare(&arg.arguments.value, global)?,
            Instruction::Env(env) => {
                self.pairs(&env.arguments)?.into_iter().for_each(|pair| self.set_env(pair));
            }
            Instruction::Label(label) => {
                let labels = self.pairs(&label.arguments)?;
                self.config.labels.extend(labels);
            }
            Instruction::Workdir(workdir) => {
                self.config.working_dir = Some(self.absolute(&self.expand(&workdir.arguments)?));
            }
            Instruction::User(user) => self.config.user = self.if_set(&user.arguments)?,
            Instruction::Stopsignal(stop) => {
                self.config.stop_signal = self.if_set(&stop.arguments)?
            }
            Instruction::Shell(shell) => self.config.shell = texts(&shell.arguments),
            Instruction::Cmd(cmd) => {
                (self.config.cmd, self.has_own_cmd) = (self.argv(&cmd.arguments), true);
            }
            Instruction::Entrypoint(entrypoint) => {
                let argv = self.argv(&entrypoint.arguments);
                self.config.entrypoint = if argv == [""] { Vec::new() } else { argv };
                // An inherited command was meant for another entry point.
                self.config.cmd.retain(|_| self.has_own_cmd);
            }
            Instruction::Healthcheck(check) => self.config.healthcheck = test_of(&check.arguments),
            // A port may be a variable of the base image.
            Instruction::Expose(expose) if !self.variables.is_partial => {
                for word in &expose.arguments {
                    self.expand(word)?.split_whitespace().try_for_each(|port| self.expose(port))?;
                }
            }
            Instruction::Volume(volume) => {
                let paths = match &volume.arguments {
                    JsonOrStringArray::Json(paths) => &paths.value,
                    JsonOrStringArray::String(paths) => paths,
                };
                for path in paths {
                    self.config.volumes.extend(self.if_set(path)?);
                }
            }
            Instruction::Onbuild(_) => {
                let trigger = line.text.split_once(char::is_whitespace).unwrap_or_default().1;
                self.config.on_build.push(trigger.trim().to_owned());
            }
            _ => {}
        }
        Ok(())
    }

    /// `ARG`. A value is the caller's, or else the default, or else the one from before `FROM`.
    /// It hides an earlier `ENV` from the build, as in BuildKit, whatever Docker's reference says.
    pub fn declare(&mut self, text: &str, global: &BTreeMap<String, String>) -> Outcome<()> {
        let text = unmask(text);
        // Docker reads a comment at the end as more names, which have no effect.
        for word in split(&text, self.variables.escape).iter().take_while(|w| !w.starts_with('#')) {
            let (name, default) = word.split_once('=').map_or((*word, None), |(n, d)| (n, Some(d)));
            let value = match (self.given.get(name), default) {
                (None, Some(default)) => Some(self.variables.expand(default)?),
                (given, _) => given.or(global.get(name)).cloned(),
            };
            self.variables.values.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(())
    }

    pub fn expand(&self, word: &UnescapedString) -> Outcome<String> {
        self.variables.expand(&unmask(&word.value))
    }

    pub fn absolute(&self, path: &str) -> String {
        let directory = Path::new(self.config.working_dir.as_deref().unwrap_or_default());
        format!("/{}", normalize(directory.join(path)).display())
    }

    pub fn user(&self) -> String {
        self.config.user.clone().unwrap_or_else(|| "0".into())
    }

    pub fn argv(&self, command: &Command) -> Vec<String> {
        match command {
            Command::Exec(words) => texts(&words.value),
            Command::Shell(script) => self.in_shell(unmask(script.value)),
            _ => Vec::new(),
        }
    }

    pub fn in_shell(&self, script: String) -> Vec<String> {
        match self.config.shell.as_slice() {
            [] => vec!["/bin/sh".into(), "-c".into(), script],
            shell => [shell, &[script]].concat(),
        }
    }

    fn if_set(&self, word: &UnescapedString) -> Outcome<Option<String>> {
        Ok(Some(self.expand(word)?).filter(|value| !value.is_empty()))
    }

    /// `a=1 b=2`, or the older `a 1`. None of them sees another's value.
    fn pairs(&self, arguments: &UnescapedString) -> Outcome<Vec<(String, String)>> {
        let text = unmask(&arguments.value);
        let pairs = match split(&text, self.variables.escape).as_slice() {
            [name, _, ..] if !name.contains('=') => vec![Some((*name, text[name.len()..].trim()))],
            words => words.iter().map(|word| word.split_once('=')).collect(),
        };
        let expand = |pair: Option<(&str, &str)>| {
            let (name, value) =
                pair.filter(|(name, _)| !name.is_empty()).ok_or("write NAME=value")?;
            Ok((self.variables.expand(name)?, self.variables.expand(value)?))
        };
        pairs.into_iter().map(expand).collect()
    }

    fn set_env(&mut self, (name, value): (String, String)) {
        let pair = format!("{name}={value}");
        match self.config.env.iter_mut().find(|old| old.split('=').next() == Some(&name)) {
            Some(old) => *old = pair,
            None => self.config.env.push(pair),
        }
        self.variables.values.insert(name, value);
    }

    /// `80`, `53/udp` or `8000-8009`.
    fn expose(&mut self, text: &str) -> Outcome<()> {
        let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let ports = ports.rsplit(':').next().unwrap_or(ports);
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let number = |port: &str| port.parse::<u16>().map_err(|_| format!("{text} is not a port"));
        let name = |port| format!("{port}/{}", protocol.to_lowercase());
        self.config.exposed_ports.extend((number(first)?..=number(last)?).map(name));
        Ok(())
    }
}

fn environment(config: &ImageConfig) -> impl Iterator<Item = (String, String)> {
    let pairs = config.env.iter().filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned()))
}

fn texts(words: &[UnescapedString]) -> Vec<String> {
    words.iter().map(|word| unmask(&word.value)).collect()
}

fn test_of(check: &HealthcheckArguments) -> Vec<String> {
    match check {
        HealthcheckArguments::Cmd { arguments: Command::Exec(words), .. } => {
            [vec!["CMD".into()], texts(&words.value)].concat()
        }
        HealthcheckArguments::Cmd { arguments: Command::Shell(script), .. } => {
            vec!["CMD-SHELL".into(), unmask(script.value)]
        }
        _ => vec!["NONE".into()],
    }
}
