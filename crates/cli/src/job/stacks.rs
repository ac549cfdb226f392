//! The stacks of a job's processes, with the equal ones grouped.

use std::collections::BTreeMap;

use serde::Serialize;
use training_api::supervision::{Frame, Stack};

use super::replicas::Replica;

#[derive(Serialize)]
pub(crate) struct StackGroup {
    /// The processes that are here, as in `rank 3 (worker-0)`.
    pub names: Vec<String>,
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// What can be said in place of frames.
    pub condition: Option<String>,
}

/// The smallest group comes first, since a hang is usually where few ranks are.
pub(crate) fn grouped(pods: &[(Replica, Vec<Stack>)]) -> Vec<StackGroup> {
    let mut groups = BTreeMap::<(&[Frame], Option<String>), Vec<String>>::new();
    for (pod, stack) in pods.iter().flat_map(|(replica, stacks)| stacks.iter().map(|it| (&replica.name, it)))
    {
        let name = match stack.rank {
            Some(rank) => format!("rank {rank} ({pod})"),
            None => format!("{pod} (pid {})", stack.pid),
        };
        groups
            .entry((&stack.frames, stack.frames.is_empty().then(|| stack.condition())))
            .or_default()
            .push(name);
    }
    let groups = groups.into_iter();
    let mut groups = Vec::from_iter(groups.map(|((frames, condition), names)| StackGroup {
        names,
        frames: frames.to_vec(),
        condition,
    }));
    groups.sort_by_key(|group| group.names.len());
    groups
}
