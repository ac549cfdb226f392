//! The operator's own status of a JobSet. JobSet's CRD would prune it, so it is in a ConfigMap that the JobSet owns.

use serde_json::{Value, json};

use crate::{JobStatus, Kind, label};

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Of the ConfigMap, like the UID and the version.
    pub name: String,
    pub uid: String,
    pub version: String,
    /// The resource version of the JobSet that the status was planned from.
    pub job_version: String,
    /// Absent if somebody has made it unreadable. The next one then replaces it.
    pub status: Option<JobStatus>,
}

impl Record {
    /// With a part of the UID, it never meets that of an earlier JobSet of this name.
    pub fn name_for(job: &str, job_uid: &str) -> String {
        format!("{job}-status-{job_uid:.8}")
    }

    pub fn read(config_map: &Value) -> Record {
        let text = |part: &str, field: &str| config_map[part][field].as_str().unwrap_or_default();
        Record {
            name: text("metadata", "name").into(),
            uid: text("metadata", "uid").into(),
            version: text("metadata", "resourceVersion").into(),
            job_version: text("data", "jobSetVersion").into(),
            status: serde_json::from_str(text("data", "status")).ok(),
        }
    }

    /// `replaced_version` is absent for the first record of a JobSet.
    pub fn config_map(
        (job, job_uid, job_version): (&str, &str, &str),
        replaced_version: Option<&str>,
        status: &JobStatus,
    ) -> Value {
        let kind = Kind::JobSet;
        let owner = json!({
            "apiVersion": kind.api_version(), "kind": kind.name(), "name": job, "uid": job_uid, "controller": true,
        });
        json!({
            "metadata": {
                "name": Record::name_for(job, job_uid),
                "resourceVersion": replaced_version,
                "labels": {label::JOB_NAME: job, label::OPERATOR_NAME: kind.operator_name()},
                "ownerReferences": [owner],
            },
            "data": {"jobSetVersion": job_version, "status": json!(status).to_string()},
        })
    }
}
