//! From what a user names to tasks.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::formats::{self, TaskEdits, harbor};
use crate::{Error, Task, hub, rows, splits};

/// How far below a folder its tasks or its data files may be.
const MAX_DEPTH: usize = 4;

/// For each task's id, the new text of some of its [fields](crate::Answers::fields).
pub type Edits = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// The ids of the tasks to keep. None means all.
    pub only: Vec<String>,
    /// Of a dataset with several. The default is `test`.
    pub split: Option<String>,
    /// SWE-bench Pro's `run_scripts`, or V2's `v2/tasks`. By default they are beside the rows.
    pub scripts: Option<PathBuf>,
    pub edits: Edits,
}

/// `source` is a file of rows, a folder of such files, a Harbor task, a folder of Harbor tasks, or
/// `hf:OWNER/NAME[@REVISION]`, a dataset on Hugging Face.
pub async fn load(source: &str, options: &LoadOptions) -> Result<Vec<Task>, Error> {
    let mut loader = Loader { options, tasks: Vec::new(), places: HashMap::new() };
    let (path, split) = (Path::new(source), options.split.as_deref());
    if let Some(dataset) = hub::Dataset::named(source) {
        loader.read_files(&dataset.download(split).await?, Path::new(""))?;
    } else if path.is_dir() {
        loader.read_folder(path)?;
    } else {
        loader.read_files(&[path.to_owned()], path.parent().unwrap_or(path))?;
    }
    if loader.places.is_empty() {
        return Err(Error::in_file(path, "holds no tasks; name rows, or Harbor tasks' folders"));
    }
    if let Some(unknown) = options.only.iter().find(|id| !loader.places.contains_key(*id)) {
        let remedy = "give --only a row's `instance_id` or a task folder's name";
        return Err(Error::new(format!("no task has the id {unknown}; {remedy}")));
    }
    Ok(loader.tasks)
}

struct Loader<'a> {
    options: &'a LoadOptions,
    tasks: Vec<Task>,
    /// Where each id was found, whether or not its task is kept.
    places: HashMap<String, String>,
}

impl<'a> Loader<'a> {
    fn read_folder(&mut self, root: &Path) -> Result<(), Error> {
        let unreadable = |error: &dyn std::error::Error| Error::in_file(root, error);
        // A task is named after its folder, which `.` does not say.
        let root = &root.canonicalize().map_err(|error| unreadable(&error))?;
        let walk = WalkDir::new(root).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name();
        let mut walk = walk.into_iter().filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        });
        let mut files = Vec::new();
        while let Some(entry) = walk.next() {
            let entry = entry.map_err(|error| unreadable(&error))?;
            let path = entry.path();
            if path.join(harbor::CONFIG).is_file() {
                walk.skip_current_dir();
                let admitted = self.admit(harbor::id(path), path.display().to_string());
                if let Some(edits) = admitted.map_err(Error::new)? {
                    self.tasks.push(harbor::task(path, edits)?);
                }
            } else if let (Ok(name), true) = (path.strip_prefix(root), path.is_file()) {
                files.push(name.to_string_lossy().into_owned());
            }
        }
        if !self.places.is_empty() {
            return Ok(());
        }
        let chosen = splits::choose(files, self.options.split.as_deref());
        let chosen = chosen.map_err(|problem| Error::in_file(root, problem))?;
        self.read_files(&chosen.iter().map(|name| root.join(name)).collect::<Vec<_>>(), root)
    }

    fn read_files(&mut self, files: &[PathBuf], beside: &Path) -> Result<(), Error> {
        let scripts = self.options.scripts.clone().unwrap_or_else(|| beside.join("run_scripts"));
        files.iter().try_for_each(|file| {
            let name = if files.len() > 1 { format!(" of {}", file.display()) } else { "".into() };
            rows::for_each(file, |row| {
                if let Some(edits) = self.admit(row.id()?, format!("{}{name}", row.place))? {
                    self.tasks.push(formats::task(row, edits, &scripts)?);
                }
                Ok(())
            })
        })
    }

    /// The task's edits, if it is to be kept.
    fn admit(&mut self, id: String, place: String) -> Result<Option<&'a TaskEdits>, String> {
        static UNEDITED: TaskEdits = TaskEdits::new();
        if let Some(first) = self.places.insert(id.clone(), place.clone()) {
            return Err(format!("{place}: {first} has the id {id} too; remove one"));
        }
        let LoadOptions { only, edits, .. } = self.options;
        Ok((only.is_empty() || only.contains(&id)).then(|| edits.get(&id).unwrap_or(&UNEDITED)))
    }
}
