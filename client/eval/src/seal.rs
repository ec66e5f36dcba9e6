//! Sealed images, for harnesses other than Cordon's.

use std::sync::Arc;

use cordon_api::{Client, ImageInfo};
use cordon_grader::{Grader, inspect_image};
use cordon_task::Task;

use crate::images::Supply;
use crate::{Error, Fault, Settings};

pub struct Sealer {
    client: Client,
    supply: Supply,
    settings: Settings,
}

impl Sealer {
    pub fn new(client: &Client, settings: Settings) -> Result<Self, Error> {
        Ok(Self { client: client.clone(), supply: Supply::new(client)?, settings })
    }

    /// Gets the task's image, and names the sealed one as [`cordon_image::sealed_name`] does.
    pub async fn seal(&self, mut task: Task) -> Result<ImageInfo, Fault> {
        if let Some(reason) = task.unsupported() {
            return Err(Fault::task(reason));
        }
        self.supply.fetch(&task).await?;
        inspect_image(&self.client, &mut task).await?;
        let (name, conditions) =
            (cordon_image::sealed_name(task.id()), self.settings.build_grader_config(&task)?);
        let grader = Grader::new(&self.client, Arc::new(task), conditions);
        let image = Box::pin(grader.commit_image(&name)).await;
        grader.remove_snapshots().await;
        Ok(image?)
    }
}
