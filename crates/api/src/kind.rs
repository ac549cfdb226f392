//! The six job kinds and the names that derive from them.

use std::fmt;

pub const GROUP: &str = "kubeflow.org";
pub const VERSION: &str = "v1";
pub const API_VERSION: &str = "kubeflow.org/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    PyTorch,
    TensorFlow,
    XGBoost,
    Paddle,
    Jax,
    Mpi,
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
    pub const ALL: [Kind; 6] =
        [Kind::PyTorch, Kind::TensorFlow, Kind::XGBoost, Kind::Paddle, Kind::Jax, Kind::Mpi];

    #[rustfmt::skip]
    const fn names(self) -> &'static Names {
        match self {
            Kind::PyTorch => names!("PyTorchJob", "pytorchjob", "pytorchReplicaSpecs", "pytorch", ["Master", "Worker"]),
            Kind::TensorFlow => names!("TFJob", "tfjob", "tfReplicaSpecs", "tensorflow", ["Chief", "Master", "PS", "Worker", "Evaluator"]),
            Kind::XGBoost => names!("XGBoostJob", "xgboostjob", "xgbReplicaSpecs", "xgboost", ["Master", "Worker"]),
            Kind::Paddle => names!("PaddleJob", "paddlejob", "paddleReplicaSpecs", "paddle", ["Master", "Worker"]),
            Kind::Jax => names!("JAXJob", "jaxjob", "jaxReplicaSpecs", "jax", ["Worker"]),
            Kind::Mpi => names!("MPIJob", "mpijob", "mpiReplicaSpecs", "mpi", ["Launcher", "Worker"]),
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

    /// `pytorchjob-controller`: the operator-name label and the source of Events.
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

    /// Finds a kind by its name or plural, in any case.
    pub fn from_name(name: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| {
            name.eq_ignore_ascii_case(kind.singular()) || name.eq_ignore_ascii_case(kind.plural())
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
