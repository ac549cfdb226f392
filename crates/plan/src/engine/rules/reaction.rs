//! What a failure may lead to.

use training_api::RestartScope;

use crate::engine::decision::Limit;
use crate::engine::incident::{FailureEntry, Incident};
use crate::model::{Failure, Job};

#[derive(Clone, Copy)]
pub(crate) enum Reaction {
    /// The pod stays as it is, and nothing is recorded.
    Tolerate,
    Ignore,
    /// With the limit that is reached, if the failure alone would not have ended the job.
    Fail(Option<Limit>),
    Restart(Restart),
}

impl Reaction {
    pub(crate) fn restart(scope: RestartScope, spends_budget: bool) -> Reaction {
        Reaction::Restart(Restart { scope, spends_budget, set_rule: None })
    }

    /// The incident as it goes on record under this reaction.
    pub(crate) fn entry(&self, job: &Job, incident: &Incident) -> FailureEntry {
        let mut rules = job.set.iter().flat_map(|set| &set.failure_policy).flat_map(|policy| &policy.rules);
        let job_set_rule = match self {
            Reaction::Restart(Restart { set_rule: Some(SetRule::At(position)), .. }) => {
                rules.nth(*position).map(|rule| rule.name.clone())
            }
            Reaction::Restart(Restart { set_rule: Some(SetRule::Default), .. }) => Some(String::new()),
            _ => None,
        };
        incident.entry_as(Failure {
            has_spent_a_restart: self.spends_budget(),
            job_set_rule,
            ..incident.failure.clone()
        })
    }

    pub(crate) fn spends_budget(&self) -> bool {
        matches!(self, Reaction::Restart(restart) if restart.spends_budget)
    }

    pub(crate) fn is_for_one_pod(&self) -> bool {
        matches!(
            self,
            Reaction::Tolerate
                | Reaction::Ignore
                | Reaction::Restart(Restart { scope: RestartScope::Pod, .. })
        )
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Restart {
    pub(crate) scope: RestartScope,
    /// It counts towards the backoff limit.
    pub(crate) spends_budget: bool,
    /// Present if a whole group of a JobSet has failed. The budget is then `maxRestarts`.
    pub(crate) set_rule: Option<SetRule>,
}

#[derive(Clone, Copy)]
pub(crate) enum SetRule {
    Default,
    At(usize),
}
