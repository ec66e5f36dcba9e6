//! Turns a Dockerfile into a [`Recipe`]. Nothing here reads a file or calls the daemon.

mod actions;
mod lines;
pub mod recipe;
mod scope;
#[cfg(test)]
mod tests;
mod words;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cordon_api::ImageConfig;
use parse_dockerfile::{FromInstruction, Instruction};

use self::actions::Flags;
use self::lines::Line;
use self::recipe::{Origin, Recipe, Stage, Step};
use self::scope::Scope;
use self::words::Variables;
use crate::platform;

const MAX_STAGES: usize = 200;

/// What is wrong with a Dockerfile, and where.
#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

/// The error is a [`Fault`]'s cause, to which a caller adds the line.
type Outcome<T> = Result<T, String>;

/// A base image that `bases` lacks is taken to set nothing. So a first call says which images are
/// needed and refuses what is not supported, and a second one, with those images, is exact.
pub fn plan(
    text: &str,
    args: &BTreeMap<String, String>,
    target: Option<&str>,
    bases: &HashMap<String, ImageConfig>,
) -> Result<Recipe, Fault> {
    let (escape, lines) = lines::read(text)?;
    let (mut global, mut written) = (Scope::global(escape, args), Vec::<Written>::new());
    for line in &lines {
        let is_full = written.len() == MAX_STAGES;
        match (line.parse()?, written.last_mut()) {
            (Instruction::From(_), _) if is_full => {
                return Err(line.fault()(format!("there are more than {MAX_STAGES} stages")));
            }
            (Instruction::From(from), _) => written.push(Written { line, from, body: Vec::new() }),
            (instruction, Some(stage)) => stage.body.push((line, instruction)),
            (Instruction::Arg(arg), None) => {
                global.declare(&arg.arguments.value, &BTreeMap::new()).map_err(line.fault())?;
            }
            _ => return Err(line.fault()("only ARG may come before the first FROM".into())),
        }
    }
    let mut planner = Planner {
        written: &written,
        global: &global,
        bases,
        planned: HashMap::new(),
        recipe: Recipe { stages: Vec::new(), images: BTreeSet::new() },
    };
    let last = target.map_or(written.len().checked_sub(1), |name| find(&written, name));
    let missing = || match target {
        Some(name) => format!("no stage is named {name}"),
        None => "there is no FROM".into(),
    };
    planner.stage(last.ok_or_else(|| Fault { line: 1, cause: missing() })?)?;
    Ok(planner.recipe)
}

/// A stage as the file has it.
struct Written<'a> {
    line: &'a Line,
    from: FromInstruction<'a>,
    body: Vec<(&'a Line, Instruction<'a>)>,
}

struct Planner<'a, 'text> {
    written: &'a [Written<'text>],
    global: &'a Scope<'a>,
    bases: &'a HashMap<String, ImageConfig>,
    /// By place in the file: the place in the recipe and the last scope, or `None` while under way.
    planned: HashMap<usize, Option<(usize, Scope<'a>)>>,
    recipe: Recipe,
}

impl<'a> Planner<'a, '_> {
    fn stage(&mut self, index: usize) -> Result<(usize, Scope<'a>), Fault> {
        let Written { line, body, .. } = &self.written[index];
        if let Some(planned) = self.planned.get(&index) {
            return planned.clone().ok_or_else(|| line.fault()("this stage needs itself".into()));
        }
        self.planned.insert(index, None);
        let (base, mut scope) = self.base(index)?;
        let mut steps = Vec::new();
        for (line, instruction) in body {
            let mut origins = HashMap::new();
            for name in actions::origins_named(instruction) {
                let expanded = scope.variables.expand(&name).map_err(line.fault())?;
                origins.insert(expanded.clone(), self.origin(expanded, line)?);
            }
            scope.apply(instruction, line, &self.global.variables.values).map_err(line.fault())?;
            let action =
                actions::plan(instruction, line, &scope, &origins).map_err(line.fault())?;
            steps.extend(action.map(|action| Step {
                line: line.number,
                text: line.text.clone(),
                action,
            }));
        }
        let planned = (self.recipe.stages.len(), scope.clone());
        self.recipe.stages.push(Stage { base, steps, config: scope.config });
        self.planned.insert(index, Some(planned.clone()));
        Ok(planned)
    }

    fn base(&mut self, index: usize) -> Result<(Origin, Scope<'a>), Fault> {
        let Written { line, from, .. } = &self.written[index];
        let name = base_name(from, &self.global.variables).map_err(line.fault())?;
        let (origin, scope) = match find(&self.written[..index], &name) {
            Some(earlier) => {
                let (place, scope) = self.stage(earlier)?;
                (Origin::Stage(place), scope.next_stage())
            }
            None if name == "scratch" => {
                (Origin::Scratch, self.global.first_stage(Some(&ImageConfig::default())))
            }
            None => (self.image(name.clone()), self.global.first_stage(self.bases.get(&name))),
        };
        if !scope.config.on_build.is_empty() {
            return Err(line.fault()(format!(
                "{name} has ONBUILD triggers, which are not supported"
            )));
        }
        Ok((origin, scope))
    }

    /// What `--from` names: a stage, by name or number, or an image.
    fn origin(&mut self, name: String, line: &Line) -> Result<Origin, Fault> {
        match find(self.written, &name).or(name.parse().ok()) {
            Some(index) if index < self.written.len() => Ok(Origin::Stage(self.stage(index)?.0)),
            Some(index) => Err(line.fault()(format!("there is no stage {index}"))),
            None if name.is_empty() => Err(line.fault()("`from` names nothing".into())),
            None if name == "scratch" => Ok(Origin::Scratch),
            None => Ok(self.image(name)),
        }
    }

    fn image(&mut self, name: String) -> Origin {
        self.recipe.images.insert(name.clone());
        Origin::Image(name)
    }
}

/// Of several stages with one name, the last has it.
fn find(stages: &[Written], name: &str) -> Option<usize> {
    stages.iter().rposition(|stage| {
        stage.from.as_.as_ref().is_some_and(|(_, own)| own.value.eq_ignore_ascii_case(name))
    })
}

fn base_name(from: &FromInstruction, variables: &Variables) -> Outcome<String> {
    let mut flags = Flags::new(&from.options, variables)?;
    let wanted = flags.take("platform");
    flags.finish()?;
    if let Some(other) = wanted.filter(|wanted| !platform::runs_here(wanted)) {
        return Err(format!("this host builds for {}, and not for {other}", platform::here()));
    }
    let name = variables.expand(&from.image.value)?;
    if name.is_empty() { Err("FROM names no image; give its ARG a value".into()) } else { Ok(name) }
}
