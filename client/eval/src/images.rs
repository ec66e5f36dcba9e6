//! The tasks' images: what has to be done to get each, and doing it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cordon_api::{Client, Digest, ErrorKind, ImageInfo};
use cordon_grader::inspect_image;
use cordon_image::{Build, Images};
use cordon_task::Task;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::sync::{Mutex as Turn, Semaphore};

use crate::{Error, Fault, Plan};

/// How many images are asked about at a time.
const SURVEY_JOBS: usize = 8;
/// Each build may use all the cores, which the trials need too.
const BUILD_JOBS: usize = 4;
const BUILD_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

#[derive(Clone, Serialize)]
pub struct ImageNeed {
    pub name: String,
    pub state: ImageState,
    pub id: Option<Digest>,
    /// On disk if it is present. For one to pull, [`weigh`](Supply::weigh) gives what it adds to
    /// the download.
    pub size_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageState {
    Present,
    ToPull,
    ToBuild,
    /// There is no daemon to ask.
    Unknown,
}

pub struct Supply {
    client: Client,
    images: Images,
    builds: Semaphore,
    /// By image, why it cannot be had, so that a broken Dockerfile is run once for all its trials.
    faults: Mutex<HashMap<String, Arc<Turn<Option<String>>>>>,
}

impl Supply {
    pub fn new(client: &Client) -> Result<Self, Error> {
        let (images, builds) = (Images::new(client)?, Semaphore::new(BUILD_JOBS));
        Ok(Self { client: client.clone(), images, builds, faults: Mutex::default() })
    }

    /// By its name, each image's need, or why it cannot be had. This fetches nothing.
    pub async fn survey(
        &self,
        tasks: impl Iterator<Item = &Task>,
    ) -> Result<BTreeMap<String, Result<ImageNeed, String>>, Error> {
        let tasks: BTreeMap<_, _> = tasks.map(|task| (task.machine.image.clone(), task)).collect();
        let needs = stream::iter(tasks).map(async |(name, task)| {
            let (state, image) = match self.state(task).await {
                Ok(found) => found,
                Err(error) if error.kind == ErrorKind::Unreachable => (ImageState::Unknown, None),
                Err(error) if is_the_tasks(&error) => {
                    return Ok((name, Err(explain_missing_image(task, error.message))));
                }
                Err(error) => return Err(error.into()),
            };
            let (id, size_bytes) = image.map(|image| (image.id, image.size_bytes)).unzip();
            Ok((name.clone(), Ok(ImageNeed { name, state, id, size_bytes })))
        });
        needs.buffered(SURVEY_JOBS).try_collect().await
    }

    async fn state(&self, task: &Task) -> cordon_api::Result<(ImageState, Option<ImageInfo>)> {
        if let Some(image) = self.client.find_image(&task.machine.image).await? {
            return Ok((ImageState::Present, Some(image)));
        }
        let Some(build) = build_of(task) else {
            return self
                .images
                .probe(&task.machine.image)
                .await
                .map(|()| (ImageState::ToPull, None));
        };
        for base in self.images.plan(&build).await?.images {
            self.images.probe(&base).await?;
        }
        Ok((ImageState::ToBuild, None))
    }

    /// Finds the download's size. A registry may count each image here as a pull, so a real run
    /// does without.
    pub async fn weigh(&self, needs: &mut [ImageNeed]) -> Result<(), Error> {
        let to_pull = needs.iter_mut().filter(|need| need.state == ImageState::ToPull);
        let listed = stream::iter(to_pull)
            .map(async |need| (self.images.missing_blobs(&need.name).await, need));
        let (mut listed, mut counted) = (listed.buffered(SURVEY_JOBS), HashSet::new());
        while let Some((blobs, need)) = listed.next().await {
            let fresh = blobs?.into_iter().filter(|&(digest, _)| counted.insert(digest));
            need.size_bytes = Some(fresh.fold(0, |sum, (_, bytes)| bytes.saturating_add(sum)));
        }
        Ok(())
    }

    /// Inspects the image of each planned task whose kind depends on it. Returns the number of such
    /// tasks whose image is not present, or is unusable.
    pub async fn inspect_images(&self, tasks: &mut [Task], plan: &Plan) -> Result<usize, Error> {
        let planned_ids: HashSet<_> = plan.manifest.tasks.iter().map(|task| &*task.id).collect();
        let present_images = plan.images.iter().filter(|image| image.state == ImageState::Present);
        let present_images: HashSet<_> = present_images.map(|image| &image.name).collect();
        let tasks = tasks
            .iter_mut()
            .filter(|task| task.kind_depends_on_image() && planned_ids.contains(task.id()));
        let inspections = stream::iter(tasks).map(async |task| {
            if !present_images.contains(&task.machine.image) {
                return Ok(false);
            }
            match inspect_image(&self.client, task).await {
                Err(cordon_grader::Error::Daemon(error)) => Err(Error::from(error)),
                inspected => Ok(inspected.is_ok()),
            }
        });
        let inspections: Vec<_> = inspections.buffered(SURVEY_JOBS).try_collect().await?;
        Ok(inspections.into_iter().filter(|is_inspected| !is_inspected).count())
    }

    pub async fn ensure(&self, name: &str) -> cordon_api::Result<ImageInfo> {
        self.images.ensure(name).await
    }

    /// Pulls or builds the task's image, unless the daemon has it.
    pub async fn fetch(&self, task: &Task) -> Result<ImageInfo, Fault> {
        let name = &task.machine.image;
        let turn = Arc::clone(
            self.faults
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(name.clone())
                .or_default(),
        );
        let mut fault = turn.lock().await;
        if let Some(cause) = &*fault {
            return Err(Fault::task(cause.clone()));
        }
        match Box::pin(self.get(task)).await {
            Err(error) if is_the_tasks(&error) => {
                Err(Fault::task(fault.insert(error.message).clone()))
            }
            image => Ok(image?),
        }
    }

    async fn get(&self, task: &Task) -> cordon_api::Result<ImageInfo> {
        let Some(build) = build_of(task) else {
            return self.ensure(&task.machine.image).await;
        };
        if let Some(image) = self.client.find_image(&build.name).await? {
            return Ok(image);
        }
        let _turn = self.builds.acquire().await;
        self.images.build(&build).await
    }
}

fn explain_missing_image(task: &Task, message: String) -> String {
    match (&task.machine.harbor.dockerfile_directory, &task.machine.build) {
        (Some(_), None) => format!("{message}; or build the task's Dockerfile with --build"),
        _ => message,
    }
}

fn build_of(task: &Task) -> Option<Build> {
    let build = Build::new(&task.machine.image, task.machine.build.as_ref()?);
    Some(Build { timeout: Some(BUILD_TIMEOUT), ..build })
}

fn is_the_tasks(error: &cordon_api::Error) -> bool {
    matches!(error.kind, ErrorKind::ImageNotFound | ErrorKind::BadRequest)
}
