//! The job kinds and the names that derive from them.

use std::fmt;

pub const GROUP: &str = "kubeflow.org";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    PyTorch,
    TensorFlow,
    XGBoost,
    Paddle,
    Jax,
    Mpi,
    /// MPIJob as the MPI Operator defines it. It shares its CRD with [`Kind::Mpi`], so a cluster has one of them.
    MpiV2,
    /// Its CRD is another project's, and only those that name this operator are run.
    JobSet,
}

struct Names {
    kind: &'static str,
    singular: &'static str,
    plural: &'static str,
    controller: &'static str,
    replica_map: &'static str,
    framework: &'static str,
    replica_types: &'static [&'static str],
}

macro_rules! names {
    ($kind:literal, $singular:literal, $map:literal, $framework:literal, $types:expr) => {
        &Names {
            kind: $kind,
            singular: $singular,
            plural: concat!($singular, "s"),
            controller: concat!($singular, "-controller"),
            replica_map: $map,
            framework: $framework,
            replica_types: &$types,
        }
    };
}

impl Kind {
    /// Those of `kubeflow.org/v1`, and so each name once.
    pub const V1: [Kind; 6] =
        [Kind::PyTorch, Kind::TensorFlow, Kind::XGBoost, Kind::Paddle, Kind::Jax, Kind::Mpi];
    /// Those whose CRDs are ours.
    pub const KUBEFLOW: [Kind; 7] =
        [Kind::PyTorch, Kind::TensorFlow, Kind::XGBoost, Kind::Paddle, Kind::Jax, Kind::Mpi, Kind::MpiV2];
    pub const ALL: [Kind; 8] = {
        use Kind::*;
        [PyTorch, TensorFlow, XGBoost, Paddle, Jax, Mpi, MpiV2, JobSet]
    };

    #[rustfmt::skip]
    const fn names(self) -> &'static Names {
        match self {
            Kind::PyTorch => names!("PyTorchJob", "pytorchjob", "pytorchReplicaSpecs", "pytorch", ["Master", "Worker"]),
            Kind::TensorFlow => names!("TFJob", "tfjob", "tfReplicaSpecs", "tensorflow", ["Chief", "Master", "PS", "Worker", "Evaluator"]),
            Kind::XGBoost => names!("XGBoostJob", "xgboostjob", "xgbReplicaSpecs", "xgboost", ["Master", "Worker"]),
            Kind::Paddle => names!("PaddleJob", "paddlejob", "paddleReplicaSpecs", "paddle", ["Master", "Worker"]),
            Kind::Jax => names!("JAXJob", "jaxjob", "jaxReplicaSpecs", "jax", ["Worker"]),
            Kind::Mpi | Kind::MpiV2 => names!("MPIJob", "mpijob", "mpiReplicaSpecs", "mpi", ["Launcher", "Worker"]),
            Kind::JobSet => names!("JobSet", "jobset", "replicatedJobs", "jobset", []),
        }
    }

    /// `PyTorchJob`.
    pub const fn name(self) -> &'static str {
        self.names().kind
    }

    /// `pytorchjob`.
    pub const fn singular(self) -> &'static str {
        self.names().singular
    }

    /// `pytorchjobs`.
    pub const fn plural(self) -> &'static str {
        self.names().plural
    }

    /// In either version.
    pub const fn is_mpi(self) -> bool {
        matches!(self, Kind::Mpi | Kind::MpiV2)
    }

    pub const fn group(self) -> &'static str {
        if matches!(self, Kind::JobSet) { "jobset.x-k8s.io" } else { GROUP }
    }

    pub const fn version(self) -> &'static str {
        match self {
            Kind::MpiV2 => "v2beta1",
            Kind::JobSet => "v1alpha2",
            _ => "v1",
        }
    }

    pub const fn api_version(self) -> &'static str {
        match self {
            Kind::MpiV2 => "kubeflow.org/v2beta1",
            Kind::JobSet => "jobset.x-k8s.io/v1alpha2",
            _ => "kubeflow.org/v1",
        }
    }

    /// The value of the operator-name label.
    pub const fn operator_name(self) -> &'static str {
        if matches!(self, Kind::MpiV2) { "mpi-operator" } else { self.controller() }
    }

    /// The `managedBy` of a job that this operator runs.
    pub const fn manager(self) -> &'static str {
        match self {
            Kind::MpiV2 => "kubeflow.org/mpi-operator",
            Kind::JobSet => "training.kubeflow.org/operator",
            _ => "kubeflow.org/training-operator",
        }
    }

    /// Where its CRD is in a checkout.
    pub fn crd_file(self) -> String {
        match self {
            Kind::MpiV2 => "config/components/mpijob-v2beta1/mpijobs.yaml".into(),
            _ => format!("config/base/crds/{}.yaml", self.plural()),
        }
    }

    /// `pytorchjob-controller`: the source of Events, and the label of metrics.
    pub const fn controller(self) -> &'static str {
        self.names().controller
    }

    /// The field of `spec` that holds the replicas.
    pub const fn replica_map(self) -> &'static str {
        self.names().replica_map
    }

    /// The `framework` label of metrics, and the name of the main container.
    pub const fn framework(self) -> &'static str {
        self.names().framework
    }

    /// The known replica types in their canonical spelling, leaders first.
    pub const fn replica_types(self) -> &'static [&'static str] {
        self.names().replica_types
    }

    /// Whether the kind has the `scale` subresource.
    pub const fn is_scalable(self) -> bool {
        matches!(self, Kind::PyTorch | Kind::Paddle | Kind::Jax)
    }

    /// Finds a kind of v1 by its name or plural, in any case.
    pub fn from_name(name: &str) -> Option<Kind> {
        Kind::V1.into_iter().find(|kind| {
            name.eq_ignore_ascii_case(kind.singular()) || name.eq_ignore_ascii_case(kind.plural())
        })
    }

    /// The kind of an object with this `apiVersion` and `kind`.
    pub fn of(api_version: &str, name: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| (kind.api_version(), kind.name()) == (api_version, name))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
