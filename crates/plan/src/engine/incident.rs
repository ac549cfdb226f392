//! What a failed pod says about why it failed, and which of several failures came first.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::{Cause, ProcessFailure};

use super::decision::{GroupFailure, Limit, LogPlace, Verdict, WantedLog};
use super::facts::Facts;
use crate::build::preempts_unmarked;
use crate::model::{Failure, Reason, Replica, RestartCause, Role};
use crate::observed::{Container, ContainerRole, Exit, Pod, PodCondition};
use crate::{excerpt, fingerprint, text};

/// A kubelet stamps its own disruption once the pod has stopped, which is up to a grace period after it began.
const USUAL_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(30);

/// One replica's failure, with all that the rules read.
#[derive(Clone)]
pub(super) struct Incident {
    pub(super) replica: Replica,
    /// Absent if nothing is known but that the pod is gone.
    pub(super) pod_uid: Option<Box<str>>,
    /// Something outside the pod ended it.
    pub(super) is_disruption: bool,
    /// The kubelet has yet to report the pod's last phase, and with it any disruption of its own making.
    pub(super) is_provisional: bool,
    /// Only the pod's supervisor has told of it, and the pod can run another attempt.
    pub(super) is_pod_alive: bool,
    /// No rank trains on, so a restart is one of the whole job.
    pub(super) stops_all_ranks: bool,
    /// How the program ended. Absent if the cluster ended the pod, which sorts before every other cause.
    pub(super) cause: Option<Cause>,
    /// torchrun would have restarted the ranks itself, so our restart in its place is free and meets no rule.
    pub(super) is_launchers_to_restart: bool,
    /// The job's code is new, and has yet to make a step.
    is_on_trial: bool,
    /// It fails its whole group of a JobSet, whatever the group's rules say.
    pub(super) group_failure: Option<GroupFailure>,
    /// A supervisor's hash of the program's last words, or 0.
    signature: u32,
    pub(super) exits: Vec<FailedContainer>,
    pub(super) conditions: Vec<PodCondition>,
    pub(super) failure: Failure,
    log: Option<Log>,
}

/// A log that is worth keeping.
#[derive(Clone)]
struct Log {
    container: String,
    /// The container's termination message.
    last_words: String,
    /// The start of the failure's message, which a quotation from the log then follows. Absent if nothing is quoted.
    preface: Option<String>,
}

#[derive(Clone)]
pub(super) struct FailedContainer {
    pub(super) name: String,
    pub(super) code: i32,
    pub(super) is_part_of_training: bool,
}

/// Whether a container's exits and restarts count. A proxy's say nothing about the training.
pub(super) fn is_part_of_training(role: &Role, container: &Container) -> bool {
    container.role != ContainerRole::Sidecar
        && container.name != "istio-proxy"
        && role.container(&container.name).is_some()
}

/// A kubelet's word, which may be of any length.
fn read_reason(word: &str) -> Reason {
    Reason::from(&*text::head(word))
}

/// The container that failed, the main one if it did.
fn culprit<'a>(role: &Role, pod: &'a Pod) -> Option<(&'a Container, &'a Exit)> {
    let failed = pod.containers().iter().filter_map(|container| Some((container, container.exit.as_ref()?)));
    // Any init container can fail a pod, whoever added it.
    failed
        .filter(|(container, _)| {
            is_part_of_training(role, container) || container.role == ContainerRole::Init
        })
        .min_by_key(|(container, _)| (container.role != ContainerRole::Init, !role.is_main(&container.name)))
}

/// The exit that ends the replica. The pod's phase follows seconds later, and never while a proxy runs on.
fn fatal_exit<'a>(role: &Role, pod: &'a Pod) -> Option<&'a Exit> {
    let (container, exit) = culprit(role, pod)?;
    let is_fatal = role.is_main(&container.name) || container.role == ContainerRole::Init;
    (is_fatal && !pod.restarts_containers && !exit.is_invented()).then_some(exit)
}

impl Incident {
    /// For a pod of the current epoch that has not succeeded.
    pub(super) fn of(facts: &Facts, replica: Replica, pod: &Pod, is_present: bool) -> Option<Incident> {
        let exit = fatal_exit(&facts.job.roles[replica.role], pod);
        if !(pod.is_finished() || pod.interrupted || (exit.is_some() && pod.started)) {
            return None;
        }
        let is_disruption = !pod.was_undisturbed_at(exit.and_then(|exit| exit.time));
        Some(Incident::describe(facts, replica, pod, is_present, is_disruption))
    }

    /// For a pod that we are removing: what befell it before that.
    pub(super) fn before_removal(
        facts: &Facts,
        replica: Replica,
        pod: &Pod,
        is_present: bool,
    ) -> Option<Incident> {
        let exit = fatal_exit(&facts.job.roles[replica.role], pod);
        let is_earlier =
            |exit: &Exit| pod.deletion.is_none_or(|asked| exit.time.is_some_and(|time| time < asked));
        let is_disruption = pod.started && pod.is_disrupted_by_kubelet();
        (is_disruption || exit.is_some_and(is_earlier))
            .then(|| Incident::describe(facts, replica, pod, is_present, is_disruption))
    }

    pub(super) fn lost(facts: &Facts, replica: Replica, name: &str) -> Incident {
        Incident {
            replica,
            pod_uid: None,
            is_disruption: true,
            is_provisional: false,
            is_pod_alive: false,
            stops_all_ranks: false,
            cause: None,
            is_launchers_to_restart: false,
            is_on_trial: facts.state.code.fallback.is_some(),
            group_failure: None,
            signature: 0,
            exits: Vec::new(),
            conditions: possible_preemption(facts, replica).collect(),
            failure: failure(facts, name, Reason::Deleted),
            log: None,
        }
    }

    /// For something that ends the attempt although every pod is sound. `failure` names one of them.
    pub(super) fn of_whole_job(facts: &Facts, failure: Failure) -> Option<Incident> {
        let replica = facts.job.wanted_replica(&failure.pod).or(facts.job.replicas().next())?;
        let role = &facts.job.roles[replica.role];
        let container =
            role.main_container().map(|main| main.name.clone()).filter(|it| role.shares_log_of(it));
        Some(Incident {
            is_disruption: false,
            is_pod_alive: true,
            stops_all_ranks: true,
            conditions: Vec::new(),
            cause: Some(Cause::Error),
            log: container.map(|container| Log { container, last_words: String::new(), preface: None }),
            failure,
            ..Incident::lost(facts, replica, "")
        })
    }

    /// Whether its message is yet to be taken from the log.
    pub(super) fn awaits_last_words(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.preface.is_some())
    }

    pub(super) fn fails_new_code(&self) -> bool {
        self.is_on_trial
            && !self.is_disruption
            && !matches!(self.cause, Some(Cause::Stopped | Cause::Interrupted))
            && self.failure.reason != Reason::SavedInVain
    }

    pub(super) fn may_be_symptom(&self) -> bool {
        self.cause.is_some_and(Cause::may_be_symptom)
    }

    pub(super) fn of_process(
        facts: &Facts,
        replica: Replica,
        pod: &Pod,
        process: &ProcessFailure,
        time: Option<Timestamp>,
    ) -> Option<Incident> {
        let role = &facts.job.roles[replica.role];
        let container = role.main_container()?.name.clone();
        let log = Log { container: container.clone(), last_words: String::new(), preface: None };
        let mut incident = Incident {
            pod_uid: Some(pod.uid.clone()),
            is_disruption: false,
            is_pod_alive: true,
            conditions: Vec::new(),
            is_launchers_to_restart: facts.state.launcher_restarts < process.launcher_restarts,
            exits: vec![FailedContainer {
                name: container.clone(),
                code: process.exit_code,
                is_part_of_training: true,
            }],
            log: role.shares_log_of(&container).then_some(log),
            failure: Failure {
                time,
                node: pod.node.to_string(),
                container,
                exit_code: Some(process.exit_code),
                ..failure(facts, &pod.name, Reason::Error)
            },
            ..Incident::lost(facts, replica, &pod.name)
        };
        incident.take_from_supervisor(process);
        Some(incident)
    }

    fn take_from_supervisor(&mut self, process: &ProcessFailure) {
        let failure = &mut self.failure;
        let mut headline = process.headline();
        match process.cause {
            Cause::OutOfMemory => failure.reason = Reason::OutOfMemory,
            Cause::Stopped => failure.reason = Reason::OperatorUnreachable,
            Cause::LostPeer => {
                // A rank that only lost its peer is no evidence against its own node.
                (failure.reason, failure.node) = (Reason::LostPeer, String::new());
                headline =
                    format!("the cause is unknown: {headline}, and no rank told of a failure of its own");
            }
            Cause::Signal | Cause::Error | Cause::Abort | Cause::Interrupted => {}
        }
        (self.cause, self.signature, failure.rank) = (Some(process.cause), process.signature, process.rank);
        failure.message = format!("{headline}\n{}", process.exception).trim().into();
        if let Some(log) = &mut self.log {
            let has_last_words =
                process.exception.is_empty() && matches!(process.cause, Cause::Error | Cause::Abort);
            (log.last_words, log.preface) = (String::new(), has_last_words.then_some(headline));
        }
    }

    fn describe(
        facts: &Facts,
        replica: Replica,
        pod: &Pod,
        is_present: bool,
        is_disruption: bool,
    ) -> Incident {
        let role = &facts.job.roles[replica.role];
        let culprit = culprit(role, pod);
        let exit = culprit.map(|(_, exit)| exit);
        let reason = exit.map(|exit| &*exit.reason).filter(|reason| !reason.is_empty()).unwrap_or("Error");
        let last_words = exit.map_or("", |exit| &exit.message);
        let mut failure = Failure {
            time: exit.and_then(|exit| exit.time).or(pod.completed).or(Some(facts.stamp)),
            node: pod.node.to_string(),
            container: culprit.map(|(container, _)| container.name.clone()).unwrap_or_default(),
            exit_code: exit.map(|exit| exit.code),
            message: excerpt::of_log(last_words),
            ..failure(facts, &pod.name, read_reason(reason))
        };
        let marked = pod.disruption().filter(|_| is_disruption);
        let outside = pod
            .status_reason()
            .or(marked.map(|condition| (&*condition.reason, &*condition.message)))
            .map(|(reason, message)| {
                (read_reason(if reason.is_empty() { "DisruptionTarget" } else { reason }), message)
            })
            .or(is_disruption.then_some((Reason::Deleted, "")));
        if let Some((reason, message)) = outside.clone() {
            failure.reason = reason;
            failure.message = text::head(message);
            let times = [marked.and_then(|condition| condition.time), pod.deletion, failure.time];
            failure.time = times.into_iter().flatten().min();
        }
        let exits = pod.containers().iter().filter_map(|container| {
            let is_part_of_training = is_part_of_training(role, container);
            Some(FailedContainer {
                name: container.name.clone(),
                code: container.exit.as_ref()?.code,
                is_part_of_training,
            })
        });
        let is_to_blame = |condition: &&PodCondition| is_disruption || condition.kind != "DisruptionTarget";
        let speaker =
            culprit.map(|(container, _)| &container.name).or(role.main_container().map(|main| &main.name));
        let has_log = is_present && !pod.is_node_silent && (pod.started || culprit.is_some());
        let own_exit = exit.filter(|_| outside.is_none());
        let preemption = possible_preemption(facts, replica).filter(|_| failure.reason == Reason::Deleted);
        let preemption = Vec::from_iter(preemption);
        let is_out_of_memory = failure.reason == Reason::OutOfMemory;
        let mut incident = Incident {
            replica,
            pod_uid: Some(pod.uid.clone()),
            is_disruption,
            is_provisional: is_present && !pod.is_finished() && !is_disruption,
            is_pod_alive: false,
            stops_all_ranks: false,
            cause: own_exit
                .map(|exit| if is_out_of_memory { Cause::OutOfMemory } else { Cause::of(exit.code, "") }),
            is_launchers_to_restart: false,
            is_on_trial: facts.state.code.fallback.is_some(),
            group_failure: None,
            signature: 0,
            exits: exits.collect(),
            conditions: pod.conditions().iter().filter(is_to_blame).cloned().chain(preemption).collect(),
            failure,
            log: speaker.filter(|name| has_log && role.shares_log_of(name)).map(|name| Log {
                container: name.clone(),
                last_words: last_words.into(),
                preface: own_exit.map(|_| String::new()),
            }),
        };
        let told = exit.and_then(|exit| ProcessFailure::from_termination_message(&exit.message, exit.code));
        let told = told.filter(|_| pod.supervision.is_some());
        if outside.is_some() {
            // The supervisor's exit code only keeps a program that was told to stop from counting as a success.
            incident
                .failure
                .exit_code
                .take_if(|_| told.is_some_and(|(_, it)| it.cause == Cause::Interrupted));
        } else if let Some((attempt, mut process)) = told {
            if attempt < facts.state.attempt && facts.epoch_of(pod) == facts.state.epoch.number {
                // The message is about an earlier attempt, whose failure is on record. The supervisor exited because
                // the order for the next attempt never reached it.
                process =
                    ProcessFailure { cause: Cause::Stopped, rank: None, exception: String::new(), ..process };
            }
            incident.take_from_supervisor(&process);
        }
        incident
    }

    /// A hash that two failures share if the same thing went wrong, on whichever rank and at whichever step.
    pub(super) fn likeness(&self) -> u64 {
        let Failure { reason, exit_code, message, .. } = &self.failure;
        let last_line = message.lines().next_back().filter(|_| self.signature == 0).unwrap_or_default();
        let words = last_line.replace(|it: char| it.is_ascii_digit(), "");
        fingerprint::of_text(&format!("{reason} {exit_code:?} {} {words}", self.signature))
    }

    /// For a collective's timeout that ends only its own pod, when the rank that hung is known.
    pub(super) fn blame_stall(&mut self, stall: &Failure) {
        (self.failure.rank, self.failure.message) = (None, stall.message.clone());
        self.log.iter_mut().for_each(|log| log.preface = None);
    }

    pub(super) fn restart_cause(&self) -> RestartCause {
        match (&self.failure.reason, self.failure.exit_code) {
            (Reason::Deleted, _) => RestartCause::Deleted,
            (Reason::OutOfMemory, _) => RestartCause::OutOfMemory,
            (Reason::Stalled, _) => RestartCause::Stalled,
            (_, Some(_)) if !self.is_disruption => RestartCause::Error,
            _ => RestartCause::Disruption,
        }
    }

    /// The verdict of a job that this incident fails.
    pub(super) fn verdict(&self, limit: Option<Limit>) -> Verdict {
        Verdict::PodFailed { failure: self.failure.clone(), role: self.replica.role, limit }
    }

    pub(super) fn entry(&self, has_spent_a_restart: bool) -> FailureEntry {
        self.entry_as(Failure { has_spent_a_restart, ..self.failure.clone() })
    }

    /// An entry for `failure`, with this incident's log.
    pub(super) fn entry_as(&self, failure: Failure) -> FailureEntry {
        let log = self.log.clone().map(|Log { container, last_words, preface }| WantedLog {
            pod: failure.pod.clone(),
            container,
            previous: false,
            place: LogPlace::Failure(failure.clone()),
            preface,
            last_words,
        });
        FailureEntry { failure, log }
    }
}

/// A failure as it goes into the state, and the log to keep for it.
pub(super) struct FailureEntry {
    pub(super) failure: Failure,
    pub(super) log: Option<WantedLog>,
}

impl From<Failure> for FailureEntry {
    fn from(failure: Failure) -> FailureEntry {
        FailureEntry { failure, log: None }
    }
}

pub(super) fn disruption_target() -> PodCondition {
    PodCondition { kind: "DisruptionTarget".into(), status: "True".into(), ..PodCondition::default() }
}

/// What rules see of a plain deletion, where that cannot be told from a preemption.
fn possible_preemption(facts: &Facts, replica: Replica) -> impl Iterator<Item = PodCondition> + use<> {
    preempts_unmarked(facts.job, &facts.job.roles[replica.role], &facts.cluster.settings)
        .then(disruption_target)
        .into_iter()
}

/// A failure of `pod`, now and in this attempt.
pub(super) fn failure(facts: &Facts, pod: &str, reason: Reason) -> Failure {
    let (time, attempt) = (Some(facts.stamp), facts.state.attempt);
    Failure { time, attempt, pod: pod.into(), reason, ..Failure::default() }
}

/// When a failure began. Times have whole seconds; within one, a process that was killed comes before those
/// that then gave up or aborted.
pub(super) fn onset(failure: &Failure) -> (Option<Timestamp>, u8) {
    let is_by_kubelet = failure.reason.is_kubelets_disruption();
    let lead = if is_by_kubelet { USUAL_GRACE_PERIOD } else { SignedDuration::ZERO };
    (
        failure.time.and_then(|time| time.checked_sub(lead).ok()),
        order_within_a_second(failure.exit_code, &failure.reason),
    )
}

pub(super) fn order_within_a_second(code: Option<i32>, reason: &Reason) -> u8 {
    match (code, reason) {
        (Some(1 | 134 | 143), Reason::Error) => 2,
        (Some(_), Reason::Error) => 1,
        _ => 0,
    }
}

/// Sorts the likeliest first cause first.
pub(super) fn causal_order(failure: &Failure) -> impl Ord + use<> {
    // A pod that went unseen has no time of its own, and others may have failed since.
    let went_unseen = failure.reason == Reason::Deleted && failure.node.is_empty();
    (!went_unseen, failure.reason == Reason::LostPeer, onset(failure))
}
