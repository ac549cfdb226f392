//! Which replicas must succeed for the job to.

use super::{ReplicaSet, Role};

#[derive(Clone, Debug, Default)]
pub(crate) struct SuccessRule {
    /// The positions of the roles that decide.
    pub(crate) roles: Vec<usize>,
    pub(crate) needs: Needs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Needs {
    #[default]
    Every,
    Any,
    IndexZero,
    /// Every replica of any one group.
    AnyGroup,
}

impl SuccessRule {
    /// A role without replicas proves nothing, and neither do replicas that the job goes on without.
    pub(crate) fn is_met(&self, roles: &[Role], succeeded: &ReplicaSet, ignored: &ReplicaSet) -> bool {
        let deciders = || self.roles.iter().map(|position| &roles[*position]);
        let has_one = |role: &Role| succeeded.of(&role.name).below(role.replicas).next().is_some();
        let is_done = |role: &Role| {
            let (succeeded, ignored) = (succeeded.of(&role.name), ignored.of(&role.name));
            match self.needs {
                Needs::Any => true,
                Needs::IndexZero if !ignored.contains(0) => succeeded.contains(0),
                _ => {
                    role.replicas > 0
                        && (0..role.replicas).all(|it| succeeded.contains(it) || ignored.contains(it))
                }
            }
        };
        match self.needs {
            Needs::AnyGroup => deciders().any(|role| has_complete_group(role, succeeded)),
            _ => deciders().any(has_one) && deciders().all(is_done),
        }
    }
}

fn has_complete_group(role: &Role, succeeded: &ReplicaSet) -> bool {
    let Some(grouping) = &role.grouping else { return false };
    let succeeded = succeeded.of(&role.name);
    (0..grouping.count)
        .any(|group| grouping.indexes_of(group, role.replicas).all(|it| succeeded.contains(it)))
}
