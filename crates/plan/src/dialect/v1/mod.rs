//! `kubeflow.org/v1`: its spec and annotation, its status and conditions, and its spelling of Events.

mod annotation;
mod announce;
mod conditions;
mod spec;
mod status;

pub use announce::Transition;
pub(crate) use announce::{announce, override_warnings};
pub(crate) use spec::{Reading, read};
pub(crate) use status::{read_state, write_failure, write_state};
