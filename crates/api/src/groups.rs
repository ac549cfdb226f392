//! What the status of a JobSet has beyond that of the other kinds. A group is what JobSet calls a Job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::serialising::is_default;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Groups {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<RoleStatus>,
    /// By the group's name, the failures that count towards its `backoffLimit`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, i32>,
    /// The restarts for a failed group that count towards `maxRestarts`.
    #[serde(skip_serializing_if = "is_default")]
    pub counted_restarts: i32,
    /// When each role's turn came. Its `activeDeadlineSeconds` runs from then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub started: BTreeMap<String, Timestamp>,
}

/// These count groups, not pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct RoleStatus {
    pub name: String,
    pub active: i32,
    pub ready: i32,
    pub succeeded: i32,
    pub failed: i32,
    pub suspended: i32,
}
