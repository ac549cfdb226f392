//! The `kubeflow.org/v1` job types and their CRDs.

mod kind;
pub mod label;

pub use kind::{API_VERSION, GROUP, Kind, VERSION};
