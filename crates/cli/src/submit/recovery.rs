//! How a submitted job recovers.

use serde_json::{Map, Value, json};
use training_api::limits::{MAX_RULES, MIN_NODE_SILENT_SECONDS};
use training_api::{Kind, label};

use super::checkpoints::FENCE_FOLDERS;
use super::options::Options;
use crate::job::results::CLAIM;

/// As defaults, so that the operator leaves out what the cluster does not offer.
pub(super) fn add(kind: Kind, job: &mut Value, options: &Options) {
    if let Some(limit) = options.max_restarts {
        job["spec"]["runPolicy"]["backoffLimit"] = limit.into();
    }
    if let Some(time) = options.time {
        job["spec"]["runPolicy"]["activeDeadlineSeconds"] = time.into();
    }
    if let Some(seconds) = options.stall_after {
        let stall = &mut job["spec"]["runPolicy"]["supervisor"]["stall"];
        (stall["afterSeconds"], stall["action"]) = (seconds.into(), "Restart".into());
    }
    if let Some(spares) = options.spares {
        job["spec"]["runPolicy"]["failurePolicy"]["spares"] = spares.into();
    }
    if !job["metadata"]["annotations"][label::DEFAULT_RUN_POLICY].is_null() {
        return;
    }
    let free_disruptions = json!({"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]});
    let mut policy = json!({
        "backoffLimit": 3,
        "stopPodsAfterSeconds": 30,
        "failurePolicy": {
            "restartScope": "Job",
            "nodeLostAfterSeconds": 20,
            "nodeSilentSeconds": MIN_NODE_SILENT_SECONDS,
            "leaveUnhealthyNodes": true,
            "failOnRepeatedMistake": true,
            "rules": [free_disruptions],
        },
        "supervisor": {},
    });
    if !kind.is_mpi() {
        policy["failurePolicy"]["restartStrategy"] = "InPlace".into();
        policy["supervisor"]["autoPreload"] = true.into();
    }
    if options.checkpoints.is_some() {
        policy["supervisor"]["checkpoint"] = json!({});
        if !kind.is_mpi() {
            policy["supervisor"]["fenceFolders"] = json!(FENCE_FOLDERS);
        }
        // Beside the program's own folder, which it may expect to be empty.
        if kind == Kind::PyTorch {
            policy["supervisor"]["snapshots"] = json!({"path": CLAIM});
        }
    }
    job["metadata"]["annotations"][label::DEFAULT_RUN_POLICY] = policy.to_string().into();
    // A template's own rules take the place of all default ones.
    let own = job.pointer_mut("/spec/runPolicy/failurePolicy/rules").and_then(Value::as_array_mut);
    if let Some(rules) = own.filter(|rules| rules.len() < MAX_RULES && !rules.contains(&free_disruptions)) {
        rules.push(free_disruptions);
    }
}

/// Edits the job's defaults, if they give it a supervisor.
pub(super) fn change_supervisor(job: &mut Value, change: impl FnOnce(&mut Map<String, Value>)) {
    let annotation = job["metadata"]["annotations"].get(label::DEFAULT_RUN_POLICY).and_then(Value::as_str);
    let mut policy: Value = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    if let Some(supervisor) = policy.get_mut("supervisor").and_then(Value::as_object_mut) {
        change(supervisor);
        job["metadata"]["annotations"][label::DEFAULT_RUN_POLICY] = policy.to_string().into();
    }
}
