//! What a job is and how it stands, whichever API it was written in. Defaults are applied in memory and
//! never stored.

mod event;
pub(crate) mod groups;
mod index_set;
mod job;
pub(crate) mod job_set_spec;
pub(crate) mod metadata;
mod object;
mod pod_name;
mod policy;
mod reason;
mod role;
mod state;
mod success;
mod template;

pub use event::Event;
pub(crate) use index_set::{IndexSet, ReplicaSet};
pub(crate) use job::{Description, Job, Replica};
pub use metadata::{Metadata, OwnerId, OwnerReference};
pub use object::Object;
pub(crate) use policy::{CleanPods, Policy};
pub use reason::RestartCause;
pub(crate) use reason::{Obstacle, Reason};
pub(crate) use role::{RestartPolicy, Role};
pub(crate) use state::*;
pub(crate) use success::{Needs, SuccessRule};
pub(crate) use template::{ContainerView, PodView, Port, Resources, TemplateView};
