//! How a job stands: all that one pass leaves for the next.

use std::collections::BTreeMap;

use jiff::Timestamp;
use training_api::code::CodeVersions;
use training_api::jobset::Groups;
use training_api::{
    AvoidedNode, GpuTime, InPlaceStep, Saving, ServiceMode, StepRun, Steps, TimeSpent, TrainerStatus, Warning,
};

use super::{Obstacle, Reason, ReplicaSet};

pub(crate) const FAILURES_KEPT: usize = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) origin: Origin,
    pub(crate) stage: Stage,
    /// The generation of the spec that the last pass saw.
    pub(crate) generation: Option<i64>,
    /// By the name of the role.
    pub(crate) counts: BTreeMap<String, Counts>,
    pub(crate) epoch: Epoch,
    pub(crate) previous_epoch: Option<PreviousEpoch>,
    /// The epoch of pods that carry none: upstream made them, or they lost their annotations.
    pub(crate) unstamped_epoch: i32,
    /// The UIDs of pods that are accounted for and are being removed.
    pub(crate) retired: Vec<String>,
    /// Restarts of the whole job.
    pub(crate) attempt: i32,
    /// Restarts of either scope that count towards the backoff limit.
    pub(crate) restarts: i32,
    pub(crate) container_restarts: i32,
    pub(crate) failures: Vec<Failure>,
    pub(crate) timing: Timing,
    pub(crate) backoff: Backoff,
    pub(crate) blocked: Option<Blocked>,
    pub(crate) service_mode: Option<ServiceMode>,
    /// The number of the Workload that the job has, or is to get; 0 while the operator does not queue it.
    pub(crate) workload_number: i32,
    /// How long its earlier Workloads were admitted.
    pub(crate) admitted_seconds: i64,
    /// A hash of the last request for a restart that has been dealt with.
    pub(crate) restart_request: Option<u64>,
    pub(crate) unapplied_edit: Option<String>,
    /// The stall that stands, as it would be recorded if it ended the attempt.
    pub(crate) stall: Option<Failure>,
    pub(crate) saving: Option<Saving>,
    /// The last save, if it failed.
    pub(crate) failed_save: Option<Failure>,
    /// When the last failure happened that the program got over by itself.
    pub(crate) last_survived: Option<Timestamp>,
    /// How many of torchrun's own restarts have been made in its place, since the last restart that was not.
    pub(crate) launcher_restarts: u32,
    /// The likeness of a failure that reused pods may have caused. While it is set, no pods are reused.
    pub(crate) leftover_failure: Option<u64>,
    pub(crate) code: CodeVersions,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) avoided_nodes: Vec<AvoidedNode>,
    pub(crate) ready_spares: Option<i32>,
    /// When each was found to have left the cluster. Earlier failures say nothing of a new node of that name.
    pub(crate) gone_nodes: BTreeMap<String, Timestamp>,
    pub(crate) trainer_status: Option<Box<TrainerStatus>>,
    pub(crate) steps: Option<Box<Steps>>,
    pub(crate) step_run: Option<Box<StepRun>>,
    pub(crate) time_spent: Option<Box<TimeSpent>>,
    pub(crate) gpu_time: Option<Box<GpuTime>>,
    /// Empty unless the job is a JobSet.
    pub(crate) groups: Groups,
}

/// Who wrote the stored status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Nobody,
    /// It lacks our notes, so nothing is known of what that operator did to the pods.
    Upstream,
    ThisOperator,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Starting,
    Running,
    Restarting {
        since: Option<Timestamp>,
    },
    Suspended,
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ending {
    pub(crate) has_succeeded: bool,
    pub(crate) time: Option<Timestamp>,
    pub(crate) stops_pods: bool,
    /// The label of the role whose pods are not needed if they have yet to start.
    pub(crate) elastic_role: Option<String>,
    /// A hash of what ran.
    pub(crate) spec_hash: Option<u64>,
}

/// One generation of pods. A suspension, or a restart that recreates them all, starts the next with all of this
/// empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Epoch {
    pub(crate) number: i32,
    /// The same number, or 0 if the epoch began under a release that gave every epoch one rendezvous.
    pub(crate) rendezvous: i32,
    /// The replicas that have a pod. One that is missing has been lost.
    pub(crate) created: ReplicaSet,
    pub(crate) succeeded: ReplicaSet,
    /// The replicas that failed, and that the job goes on without.
    pub(crate) ignored: ReplicaSet,
    /// The UIDs of pods that are being replaced for a changed template, unless they start first.
    pub(crate) outdated: Vec<String>,
    pub(crate) all_started: bool,
    /// Another operator made its first pods, so later ones must have the SSH keys that those have.
    pub(crate) is_inherited: bool,
    pub(crate) awaiting_reports_since: Option<Timestamp>,
    pub(crate) in_place: InPlace,
}

/// How restarts in place stand in one epoch.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct InPlace {
    pub(crate) step: InPlaceStep,
    pub(crate) since: Option<Timestamp>,
    /// The replicas that got a new pod for this attempt.
    pub(crate) newcomers: ReplicaSet,
    /// The attempts in a row that have ended without any progress.
    pub(crate) idle_attempts: i32,
    /// The likenesses of the failures that ended the first attempt in these pods, and the latest.
    pub(crate) first_failure: Option<u64>,
    pub(crate) last_failure: Option<u64>,
    /// A hash of the spec that the pods started from.
    pub(crate) spec_hash: Option<u64>,
}

/// What is needed to judge the late reports of the last epoch's pods.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PreviousEpoch {
    pub(crate) succeeded: ReplicaSet,
    /// The latest failure ended it, as opposed to a suspension or a request.
    pub(crate) has_failed: bool,
}

/// What the deadlines are measured from. It starts afresh when the job resumes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Timing {
    pub(crate) start: Option<Timestamp>,
    /// Set once the whole job has restarted.
    pub(crate) attempt_start: Option<Timestamp>,
    pub(crate) paused_since: Option<Timestamp>,
    pub(crate) paused_seconds: i64,
}

/// The growing delay between restarts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Backoff {
    pub(crate) no_pods_before: Option<Timestamp>,
    pub(crate) quick_restarts: i32,
    /// The replicas whose pods are newer than the last change of the delay, or have yet to start.
    pub(crate) replaced: ReplicaSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) active: i32,
    pub(crate) ready: i32,
    pub(crate) pending: i32,
    pub(crate) terminating: i32,
    pub(crate) succeeded: i32,
    pub(crate) failed: i32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Failure {
    pub(crate) time: Option<Timestamp>,
    pub(crate) attempt: i32,
    pub(crate) pod: String,
    pub(crate) node: String,
    pub(crate) container: String,
    pub(crate) rank: Option<i32>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) reason: Reason,
    pub(crate) message: String,
    pub(crate) has_spent_a_restart: bool,
    /// The program's own launcher or shell went on after it.
    pub(crate) is_survived: bool,
    /// Present if it failed a group of a JobSet, which then restarted: the rule's name, or empty if none matched.
    pub(crate) job_set_rule: Option<String>,
}

impl Failure {
    /// One line for conditions and Events.
    pub(crate) fn summary(&self) -> String {
        let Failure { pod, container, reason, message, .. } = self;
        match (self.exit_code, reason) {
            (Some(code), _) if let Some(rank) = self.rank => {
                format!("pod {pod} failed: rank {rank} exited with code {code} ({reason})")
            }
            (Some(code), _) => {
                format!("pod {pod} failed: container {container} exited with code {code} ({reason})")
            }
            (None, Reason::Deleted) => format!("pod {pod} was deleted"),
            (None, Reason::Stalled) => format!("pod {pod} stalled: {message}"),
            (None, Reason::SavedInVain | Reason::NotFinite | Reason::GroupDeadline) => message.clone(),
            (None, Reason::NodeUnhealthy) => format!("pod {pod} had to leave its node: {message}"),
            (None, Reason::Drained | Reason::PreemptedByScheduler) => {
                format!("pod {pod} had to leave its node ({reason})")
            }
            (None, _) => format!("pod {pod} failed ({reason})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blocked {
    pub(crate) reason: Obstacle,
    pub(crate) message: String,
    pub(crate) since: Option<Timestamp>,
}
