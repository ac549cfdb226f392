//! Every decision about a job, as pure functions: no I/O, no clock, no async.
//!
//! [`review`] judges a job for admission, [`plan`] decides one pass of the controller, and
//! [`render`] shows the objects that a job would get.

mod action;
mod admission;
mod build;
mod engine;
mod framework;
mod index_set;
mod job;
mod json;
mod observed;
mod quantity;
mod render;
mod settings;
mod text;

pub use action::{Action, Recipe, Resource, Verb};
pub use admission::{FieldError, Review, Schema, review, reviewed_part};
pub use build::InitTemplate;
pub use engine::{Cluster, Event, Plan, StatusChange, Transition, plan};
pub use observed::{
    Container, ContainerRole, Exit, Object, Observed, Outcome, Phase, Pod, PodCondition, Refusal,
    RefusalCause, Ticket, Trouble,
};
pub use render::render;
pub use settings::{GangScheduler, Settings};
pub use text::closest;
