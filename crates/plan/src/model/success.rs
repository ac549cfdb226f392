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
}

impl SuccessRule {
    /// A role without replicas proves nothing.
    pub(crate) fn is_met(&self, roles: &[Role], succeeded: &ReplicaSet) -> bool {
        let is_met_by = |position: &usize| {
            let role = &roles[*position];
            let mut indexes = succeeded.of(&role.name).below(role.replicas);
            match self.needs {
                Needs::Every => role.replicas > 0 && indexes.count() == role.replicas as usize,
                Needs::Any => indexes.next().is_some(),
                Needs::IndexZero => indexes.next() == Some(0),
            }
        };
        !self.roles.is_empty() && self.roles.iter().all(is_met_by)
    }
}
