//! What is known of nodes beyond any one job.

mod health;
mod memory;
mod signs;
mod silence;

pub use health::{NodeFault, NodeHealth};
pub(crate) use memory::Change;
pub use memory::{Evidence, Lesson, NodeMemory, Suspicion};
pub use signs::{FaultSigns, NodeReport};
pub use silence::{LeaseObject, WITNESSES, do_witnesses_answer};

/// The most nodes of one list that a pod's affinity names. Each costs about 70 bytes in every pod.
const MOST_NAMED: usize = 32;
