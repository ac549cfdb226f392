//! The deadline of a TrainJob. Trainer deletes the JobSet when it passes, so the ranks must save before that.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use training_api::resources::Resource;

use super::Observed;
use crate::json;
use crate::model::{Metadata, Object};

#[derive(Deserialize, Serialize)]
pub(crate) struct Deadline {
    pub(crate) start: Timestamp,
    pub(crate) seconds: i64,
}

fn deadline_of(metadata: &Metadata, train_job: &Value) -> Option<Deadline> {
    let seconds = train_job["spec"]["activeDeadlineSeconds"].as_i64().filter(|seconds| *seconds > 0)?;
    let suspension = json::items(&train_job["status"]["conditions"]).find(|it| it["type"] == "Suspended");
    // Trainer starts the clock afresh once it has recorded a resume.
    let start = match suspension {
        Some(it) if it["status"] == "False" => json::text(&it["lastTransitionTime"]).parse().ok(),
        Some(_) => None,
        None => metadata.creation_timestamp,
    };
    Some(Deadline { start: start.filter(|_| train_job["spec"]["suspend"] != true)?, seconds })
}

impl Observed {
    /// Keeps only a deadline that runs. Returns whether that has changed.
    pub fn saw_train_job(&mut self, metadata: &Metadata, train_job: &Value) -> bool {
        match deadline_of(metadata, train_job) {
            Some(deadline) => {
                let object =
                    Object::new(Resource::TrainJob, metadata, Some(json!(deadline).to_string().into()));
                self.saw_object(Object { owner: None, ..object })
            }
            None => self.lost_object(Resource::TrainJob, &metadata.name, &metadata.uid),
        }
    }

    /// A TrainJob and its JobSet have the same name.
    pub(crate) fn train_job_deadline(&self, name: &str) -> Option<Deadline> {
        serde_json::from_str(self.object(Resource::TrainJob, name)?.body.as_ref()?).ok()
    }
}
