//! `kubeflow.org/v1`: its spec and annotation, its status and conditions, and its spelling of Events.

mod annotation;
mod announce;
mod conditions;
mod defaults;
mod spec;
mod status;

pub use announce::Transition;
pub(crate) use announce::{announce, override_warnings};
pub use defaults::PolicyEntry;
pub(crate) use defaults::describe as describe_policy;
pub(crate) use spec::{Reading, read, read_with, stored_defaults};
pub(crate) use status::{read_state, write_failure, write_state};
