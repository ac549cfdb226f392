//! The job types and their CRDs.

pub mod code;
mod crd;
mod groups;
pub mod installation;
mod job;
pub mod jobset;
mod kind;
pub mod kueue;
pub mod label;
pub mod limits;
pub mod options;
pub mod printed;
pub mod resources;
pub mod retry;
mod run_policy;
mod serialising;
mod spec;
mod status;
mod steps;
pub mod supervision;
mod supervisor_policy;
mod time_spent;
mod tracking;
mod trainer_status;

pub use crd::{additions_schema, crd, run_policy_schema};
pub use job::{Job, JobMeta, JobSetParts, Maker};
pub use kind::{GROUP, Kind};
pub use run_policy::*;
pub use spec::{CommonSpec, PodTemplate, Quantity, ReplicaSpec};
pub use status::*;
pub use steps::{SavedStep, StepRun, Steps, seconds_of_micros};
pub use supervisor_policy::*;
pub use time_spent::{Activity, TimeSpent};
pub use tracking::*;
pub use trainer_status::{Metric, TrainerStatus, brief_duration};
