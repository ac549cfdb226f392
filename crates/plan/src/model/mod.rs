//! What a job is and how it stands, whichever API it was written in. Defaults are applied in memory and
//! never stored.

mod event;
mod index_set;
mod job;
mod policy;
mod role;
mod state;
mod success;
mod template;

pub use event::Event;
pub(crate) use index_set::{IndexSet, ReplicaSet};
pub(crate) use job::{Description, Job, Replica, is_random_suffix};
pub(crate) use policy::{CleanPods, Policy};
pub(crate) use role::{RestartPolicy, Role};
pub(crate) use state::*;
pub(crate) use success::{Needs, SuccessRule};
pub(crate) use template::{ContainerView, PodView, Port, Resources, TemplateView};
