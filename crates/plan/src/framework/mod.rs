//! What differs between the kinds. A new kind is one file here and one line in [`read`].

mod checks;
mod jax;
mod jobset;
mod mpi;
mod mpi_ssh;
mod paddle;
mod pytorch;
mod tensorflow;
mod xgboost;

use std::sync::Arc;

use checks::check_leader;
pub(crate) use checks::{check_injected_container, check_injected_volumes, check_name_fits};
pub(crate) use jobset::JobSet;
use serde::de::DeserializeOwned;
use training_api::Kind;

use crate::build::Contents;
use crate::model::{Description, Job};
use crate::review::Review;

pub(crate) fn read(kind: Kind, spec: &str, review: &mut Review) -> Arc<dyn Framework> {
    fn options<T: DeserializeOwned + Default>(spec: &str, review: &mut Review) -> T {
        review.decode("spec", spec).unwrap_or_default()
    }
    match kind {
        Kind::PyTorch => Arc::new(pytorch::PyTorch(options(spec, review))),
        Kind::TensorFlow => Arc::new(tensorflow::TensorFlow(options(spec, review))),
        Kind::XGBoost => Arc::new(xgboost::XGBoost),
        Kind::Paddle => Arc::new(paddle::Paddle(options(spec, review))),
        Kind::Jax => Arc::new(jax::Jax),
        Kind::Mpi => Arc::new(mpi::Mpi(options(spec, review))),
        Kind::MpiV2 => Arc::new(mpi_ssh::MpiOverSsh(options(spec, review))),
        Kind::JobSet => Arc::new(JobSet { spec: options(spec, review), launcher: None }),
    }
}

pub(crate) trait Framework: Contents {
    fn description(&self) -> &'static Description;

    /// The container that trains, if it is not the one named after the framework.
    fn main_container(&self) -> Option<&str> {
        None
    }

    /// Adjusts a job that was read by the common rules, under which it succeeds when all its leaders have.
    fn complete(&self, _job: &mut Job) {}

    /// The kind's own admission rules.
    fn check(&self, _job: &Job, _review: &mut Review) {}
}
