//! Why a pod failed, why a job restarts and why it is held up. Each word is stored in status or is a metric's label,
//! so none may change.

use std::fmt;

/// An enum with one word for each variant. `Other` keeps a word that Kubernetes or another release wrote.
macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) enum $name {
            $($(#[$variant_doc])* $variant,)*
            Other(String),
        }

        impl From<&str> for $name {
            fn from(word: &str) -> $name {
                $(if word == $word { return $name::$variant; })*
                $name::Other(word.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $($name::$variant => $word,)*
                    $name::Other(word) => word,
                })
            }
        }
    };
}

reasons! {
    /// The reason of an entry in `status.failures`.
    Reason {
        Error = "Error",
        OutOfMemory = "OOMKilled",
        StartError = "StartError",
        Deleted = "PodDeleted",
        LostPeer = "LostPeer",
        Stalled = "Stalled",
        NotFinite = "NotFinite",
        NodeLost = "NodeLost",
        NodeUnhealthy = "NodeUnhealthy",
        OperatorUnreachable = "OperatorUnreachable",
        StartupDeadline = "StartupDeadlineExceeded",
        GroupDeadline = "JobDeadlineExceeded",
        BackoffLimit = "BackoffLimitExceeded",
        SaveFailed = "SaveFailed",
        /// The ranks saved and exited for a deadline or a stop that then did not come.
        SavedInVain = "StopCalledOff",
        Evicted = "Evicted",
        Preempting = "Preempting",
        TerminatedByKubelet = "TerminationByKubelet",
        Terminated = "Terminated",
        Shutdown = "Shutdown",
        NodeShutdown = "NodeShutdown",
        NotAdmittedByKubelet = "UnexpectedAdmissionError",
        Drained = "EvictionByEvictionAPI",
        PreemptedByScheduler = "PreemptionByScheduler",
        DeletedForTaint = "DeletionByTaintManager",
        DeletedWithNode = "DeletionByPodGC",
    }
}

impl Default for Reason {
    fn default() -> Reason {
        Reason::Other(String::new())
    }
}

impl Reason {
    /// The kubelet stopped the pod on its own initiative.
    pub(crate) fn is_kubelets_disruption(&self) -> bool {
        use Reason::*;
        matches!(self, TerminatedByKubelet | Evicted | Preempting | Terminated | Shutdown | NodeShutdown)
    }

    pub(crate) fn is_loss_of_node(&self) -> bool {
        matches!(self, Reason::NodeLost | Reason::DeletedForTaint | Reason::DeletedWithNode)
    }
}

reasons! {
    /// The reason in `status.blocked`.
    Obstacle {
        InvalidSpec = "InvalidSpec",
        QuotaExceeded = "QuotaExceeded",
        NameConflict = "NameConflict",
        PodRejected = "PodRejected",
        UpdateRejected = "UpdateRejected",
        StuckTerminating = "PodStuckTerminating",
        Queued = training_api::kueue::QUEUED,
        NotQueued = training_api::kueue::NOT_QUEUED,
        WaitingForPodGroup = "WaitingForPodGroup",
        NodeSilent = "NodeSilent",
        WaitingForSupervisor = "WaitingForSupervisor",
        ImagePull = "ImagePull",
        ContainerConfig = "ContainerConfig",
        Unschedulable = "Unschedulable",
        Stalled = "Stalled",
        TurnedAway = "PodTurnedAway",
        VolumeMount = "VolumeMount",
        PodSandbox = "PodSandbox",
        SlowStart = "SlowStart",
        WorkerEnded = "WorkerEnded",
        CrashLoop = "CrashLoop",
    }
}

/// What the metric of restarts tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartCause {
    Error,
    OutOfMemory,
    Deleted,
    Disruption,
    Stalled,
    StartupDeadline,
    Requested,
}

impl RestartCause {
    pub const ALL: [RestartCause; 7] = {
        use RestartCause::*;
        [Error, OutOfMemory, Deleted, Disruption, Stalled, StartupDeadline, Requested]
    };

    pub fn label(self) -> &'static str {
        match self {
            RestartCause::Error => "Error",
            RestartCause::OutOfMemory => "OOMKilled",
            RestartCause::Deleted => "PodDeleted",
            RestartCause::Disruption => "Disruption",
            RestartCause::Stalled => "Stalled",
            RestartCause::StartupDeadline => "StartupDeadlineExceeded",
            RestartCause::Requested => "Requested",
        }
    }
}
