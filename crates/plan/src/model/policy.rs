//! A job's run policy.

use training_api::limits::{MAX_SPARES, MIN_NODE_SILENT_SECONDS};
use training_api::{
    AvoidNodes, CheckpointPolicy, DivergenceAction, FailureAction, FailurePolicy, JudgeBy, RestartScope,
    RestartStrategy, RunPolicy, RunPolicyAdditions, SnapshotPolicy, StallAction, StallPolicy, label,
};

const DEFAULT_BACKOFF_LIMIT: i32 = 6;
const DEFAULT_FORCE_DELETE_SECONDS: i64 = 30;
const DEFAULT_STARTUP_SECONDS: i32 = 1800;

/// Whatever cannot be read is left at its default, so that even an invalid job suspends and expires.
#[derive(Debug, Default)]
pub(crate) struct Policy {
    pub(crate) run: RunPolicy,
    pub(crate) additions: RunPolicyAdditions,
    pub(crate) older_clean_pods: Option<String>,
    /// The additions that came from the annotation.
    pub(crate) annotated: Vec<&'static str>,
    /// Some of it could not be read, so the defaults here may not be what the user meant.
    pub(crate) is_unreadable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CleanPods {
    None,
    Running,
    All,
}

impl Policy {
    pub(crate) fn annotation_path() -> String {
        format!("metadata.annotations[{}]", label::RUN_POLICY)
    }

    /// Where the user wrote one of our additions.
    pub(crate) fn path_of(&self, field: &str) -> String {
        match self.annotated.contains(&field) {
            true => format!("{}.{field}", Policy::annotation_path()),
            false => format!("spec.runPolicy.{field}"),
        }
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.run.suspend == Some(true)
    }

    /// An unknown policy keeps the pods, and with them the logs.
    pub(crate) fn clean_pods(&self) -> CleanPods {
        match self.run.clean_pod_policy.as_deref().or(self.older_clean_pods.as_deref()) {
            Some("All") => CleanPods::All,
            Some("Running") => CleanPods::Running,
            _ => CleanPods::None,
        }
    }

    pub(crate) fn judges_by_main_container(&self) -> bool {
        self.additions.succeed_when.as_ref().is_some_and(|it| it.judge_by == Some(JudgeBy::MainContainer))
    }

    /// Whether `succeedWhen` takes the place of the kind's choice of replicas.
    pub(crate) fn chooses_deciders(&self) -> bool {
        self.additions
            .succeed_when
            .as_ref()
            .is_some_and(|it| it.replica_types.is_some() || it.operator.is_some())
    }

    pub(crate) fn on_failure(&self) -> Option<&FailurePolicy> {
        self.additions.failure_policy.as_ref()
    }

    /// The backoff limit, if one more restart would pass it.
    pub(crate) fn spent_limit(&self, restarts: i32) -> Option<i32> {
        let limit = self.run.backoff_limit.or(self.on_failure().map(|_| DEFAULT_BACKOFF_LIMIT));
        limit.filter(|limit| restarts >= *limit)
    }

    pub(crate) fn restart_scope(&self) -> RestartScope {
        let default = if self.restarts_in_place() { RestartScope::Job } else { RestartScope::Pod };
        self.on_failure().and_then(|policy| policy.restart_scope).unwrap_or(default)
    }

    pub(crate) fn restarts_in_place(&self) -> bool {
        self.on_failure().is_some_and(|policy| policy.restart_strategy == Some(RestartStrategy::InPlace))
    }

    pub(crate) fn has_supervisor(&self) -> bool {
        self.additions.supervisor.is_some() || self.restarts_in_place()
    }

    pub(crate) fn preload(&self) -> &[String] {
        self.additions.supervisor.as_ref().and_then(|it| it.preload.as_deref()).unwrap_or_default()
    }

    pub(crate) fn learns_preload(&self) -> bool {
        self.preload().is_empty()
            && self.additions.supervisor.as_ref().is_some_and(|it| it.auto_preload == Some(true))
    }

    pub(crate) fn log_folder(&self) -> Option<&str> {
        self.additions.supervisor.as_ref()?.log_folder.as_deref()
    }

    pub(crate) fn stop_grace_seconds(&self) -> Option<i32> {
        self.additions.supervisor.as_ref()?.stop_grace_seconds
    }

    pub(crate) fn fence_folders(&self) -> &[String] {
        self.additions.supervisor.as_ref().and_then(|it| it.fence_folders.as_deref()).unwrap_or_default()
    }

    /// A fence stops the old program only if a new attempt begins. A pod that `is_cut_off` has had its wait already.
    pub(crate) fn force_delete_after_seconds(&self, is_pod_fenced: bool, is_cut_off: bool) -> Option<i64> {
        let is_safe = is_pod_fenced && self.restart_scope() == RestartScope::Job;
        let default = if is_cut_off { 0 } else { DEFAULT_FORCE_DELETE_SECONDS };
        self.on_failure()?.force_delete_after_seconds.or(is_safe.then_some(default))
    }

    pub(crate) fn stall(&self) -> Option<&StallPolicy> {
        self.additions.supervisor.as_ref()?.stall.as_ref()
    }

    pub(crate) fn progress_pattern(&self) -> Option<&str> {
        self.stall()?.progress_pattern.as_deref()
    }

    /// The allowance before an attempt's first progress.
    pub(crate) fn startup_seconds(&self) -> i64 {
        self.stall().and_then(|stall| stall.startup_seconds).unwrap_or(DEFAULT_STARTUP_SECONDS).into()
    }

    pub(crate) fn restarts_on_stall(&self) -> bool {
        self.stall().is_some_and(|stall| stall.action == Some(StallAction::Restart))
    }

    pub(crate) fn fails_on_divergence(&self) -> bool {
        let divergence = self.additions.supervisor.as_ref().and_then(|it| it.divergence.as_ref());
        divergence.is_some_and(|it| it.action == Some(DivergenceAction::Fail))
    }

    /// Snapshots imply it, since the last one is taken in the time to save.
    pub(crate) fn checkpoint(&self) -> Option<&CheckpointPolicy> {
        const USUAL: &CheckpointPolicy =
            &CheckpointPolicy { signal: None, timeout_seconds: None, before_deadline_seconds: None };
        self.additions.supervisor.as_ref()?.checkpoint.as_ref().or(self.snapshots().map(|_| USUAL))
    }

    pub(crate) fn snapshots(&self) -> Option<&SnapshotPolicy> {
        self.additions.supervisor.as_ref()?.snapshots.as_ref()
    }

    pub(crate) fn avoid_nodes(&self) -> AvoidNodes {
        self.on_failure().map_or(AvoidNodes::Never, |policy| policy.avoid_nodes.unwrap_or(AvoidNodes::Prefer))
    }

    pub(crate) fn node_silent_seconds(&self) -> Option<i64> {
        Some(self.on_failure()?.node_silent_seconds?.max(MIN_NODE_SILENT_SECONDS))
    }

    pub(crate) fn leaves_unhealthy_nodes(&self) -> bool {
        self.on_failure().is_some_and(|policy| policy.leave_unhealthy_nodes == Some(true))
    }

    pub(crate) fn spares(&self) -> u32 {
        self.on_failure().and_then(|policy| policy.spares).unwrap_or(0).clamp(0, MAX_SPARES).unsigned_abs()
    }

    pub(crate) fn can_restart_whole_job(&self) -> bool {
        let mut rules = self.on_failure().into_iter().flat_map(|policy| policy.rules.iter().flatten());
        self.restart_scope() == RestartScope::Job
            || rules.any(|rule| rule.action == FailureAction::RestartJob)
    }
}
