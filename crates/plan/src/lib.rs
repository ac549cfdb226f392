//! Every decision about a job, as pure functions: no I/O, no clock, no async.
//!
//! [`review`] judges a job for admission, [`plan`] decides one pass of the controller, a [`Tracker`] keeps the
//! controller's books between passes, and [`render`] shows the objects that a job would get.

mod accelerators;
mod action;
mod admission;
mod adoption;
mod build;
mod dialect;
mod engine;
mod excerpt;
mod fingerprint;
mod framework;
mod json;
pub mod kept_logs;
mod lessons;
mod model;
pub mod nodes;
mod observed;
mod outline;
pub mod pace;
mod plan;
mod quantity;
mod records;
mod render;
mod review;
mod schema;
mod text;
mod tracker;
mod trouble;

pub use action::{Action, Actions, Lane, Recipe, Verb};
pub use admission::defaults::read_defaults;
pub use admission::{review, reviewed_part};
pub use adoption::{NameClash, dissolving_options, resolve_name_clash};
pub use build::{Cluster, GangScheduler, InitTemplate, Listener, Queues, Settings};
pub use dialect::{PolicyEntry, Transition};
pub use engine::{MissingPods, PodLookup, Requests, Summary, Wait};
pub use model::{Event, Metadata, Object, OwnerId, OwnerReference, RestartCause};
pub use observed::{
    Container, ContainerRole, Exit, NodeObject, NodeReading, Observed, Outages, Outcome, Phase, Pod,
    PodCondition, PodEvent, Refusal, RefusalCause, Supervision, Ticket, Trouble, is_outage, pod_object,
};
pub use outline::{Outline, RoleOutline, main_container_name, outline};
pub use plan::{LogRequest, Plan, StatusChange, plan};
pub use render::{render, rendered_policy};
pub use review::{FieldError, Review};
pub use schema::Schema;
pub use text::closest;
pub use tracker::{PassResult, StatusWrite, Stored, Tracker};
pub use trouble::troubles;
