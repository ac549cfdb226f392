//! One pass over one job: from the job, its state, what is observed and the time, to its next state and the
//! writes to make. Each policy is one file. Nothing here knows a kind of job, or how status is stored.

mod backoff;
mod blocked;
mod checkpoint;
mod cleanup;
mod converge;
mod counts;
mod crash_loop;
mod deadline;
mod decision;
mod diagnosis;
mod edits;
mod failures;
mod ignoring;
mod in_place;
mod incident;
mod late_reports;
mod lost_hosts;
mod membership;
mod mistakes;
mod nodes;
mod pass;
mod progress;
mod queue;
mod replicas;
mod restart_request;
mod rules;
mod slow_start;
mod stall;
mod success;
mod supervisors;
mod survived;
mod suspend;
mod takeover;
mod time_spent;
mod verdict;
mod warnings;

use std::sync::Arc;

pub(crate) use decision::{Decision, Limit, LogPlace, News, Verdict, WantedLog};
pub(crate) use edits::compare_with_what_ran;
pub(crate) use incident::{EVICTED, RESTART_CAUSES, summary};
use jiff::Timestamp;
pub use membership::{Finding, MissingPods};
use pass::Pass;
use replicas::ReplicaTable;

use crate::build::{Cluster, Contents};
use crate::model::{Job, Stage, State};
use crate::observed::Observed;

/// What to build pods from, or why the spec is invalid.
pub(crate) type Validity = Result<Arc<dyn Contents>, String>;

pub(crate) fn decide(
    job: &Arc<Job>,
    validity: Validity,
    state: State,
    observed: &Observed,
    cluster: &Cluster,
    now: Timestamp,
) -> Decision {
    let mut pass = Pass::new(job, state, observed, cluster, now);
    pass.order = supervisors::order(&pass);
    if let Stage::Ended(ending) = pass.state.stage.clone() {
        cleanup::after_the_end(&mut pass, &ending);
        return pass.into_decision();
    }
    if takeover::is_under_way(&mut pass) {
        return pass.into_decision();
    }
    let was_stopped = pass.state.stage == Stage::Suspended;
    pass.begin();
    restart_request::drop_if_idle(&mut pass);
    let turn = queue::review(&mut pass, validity.is_ok());
    checkpoint::review(&mut pass);
    let late_verdict = late_reports::review_previous_epoch(&mut pass);
    late_reports::review_replaced_pods(&mut pass);
    survived::record(&mut pass, false);
    let mut replicas = ReplicaTable::take(&mut pass, validity.is_ok());
    if let Some(verdict) = late_verdict.or_else(|| verdict::judge(&mut pass, &mut replicas, &validity)) {
        survived::record(&mut pass, true);
        verdict::end(&mut pass, &replicas, verdict);
    } else if pass.is_suspended() {
        suspend::tear_down(&mut pass, &replicas);
        queue::wait(&mut pass, turn, &validity, was_stopped);
    } else {
        queue::report(&mut pass, turn, &replicas);
        carry_on(&mut pass, &replicas, validity);
    }
    warnings::record(&mut pass, &replicas);
    progress::record(&mut pass);
    time_spent::record(&mut pass, &replicas);
    pass.into_decision()
}

/// An invalid job that has had pods keeps them and may still end, but gets no new ones.
fn carry_on(pass: &mut Pass, replicas: &ReplicaTable, validity: Validity) {
    counts::record(pass, replicas);
    counts::follow_stage(pass, replicas);
    edits::follow_running(pass, replicas);
    nodes::follow(pass, replicas);
    converge::remove_and_repair(pass, replicas);
    supervisors::renew_trust(pass, replicas);
    if let Ok(contents) = &validity {
        converge::create(pass, contents.clone(), replicas);
    }
    blocked::explain(pass, replicas, validity.err());
}
