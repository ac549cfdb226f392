//! New code for a job that was submitted with a folder.
//!
//! A version is written as `PREFIX:COUNT`, for the ConfigMaps `PREFIX-0` and so on. The empty version is the code
//! that the job's template names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the volume with the archive, and of the init container that unpacks it.
pub const VOLUME: &str = "training-code";
/// In a staged version's folder, the script that puts it in place.
pub const APPLY_SCRIPT: &str = "apply";
const MOST_PARTS: usize = 8;

/// Nothing for the empty version, or for text that is none.
pub fn config_maps(version: &str) -> Option<Vec<String>> {
    let (prefix, count) = version.split_once(':')?;
    let is_name =
        prefix.len() < 200 && prefix.bytes().all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it));
    let count = count.parse().ok().filter(|count| is_name && (1..=MOST_PARTS).contains(count))?;
    Some((0..count).map(|part: usize| format!("{prefix}-{part}")).collect())
}

/// Where a running pod has a version that it may be told to run, below the supervisor's folder.
pub fn staging_folder(version: &str) -> String {
    format!("code/version-{}", version.replace('/', ""))
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CodeVersions {
    /// The last version that was asked for and dealt with.
    pub asked: String,
    /// The version of the present attempt.
    pub running: String,
    /// Present until the running version has made a step: the version to go back to if it fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// Why the version that was asked for was taken back, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_back: Option<String>,
}
