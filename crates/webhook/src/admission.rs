//! From an `AdmissionReview` to its answer.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use training_api::installation::PROBE_ANSWER;
use training_api::limits::MAX_REVIEWED_VALUES;
use training_api::{GROUP, Kind};
use training_plan::Settings;

pub(crate) const PROBE_PATH: &str = "/probe";

/// Upstream's paths are served whichever kinds are enabled, since its entries may outlive it.
pub(crate) const PATHS: [&str; 9] = [
    "/validate",
    PROBE_PATH,
    "/validate-kubeflow-org-v1-jaxjob",
    "/validate-kubeflow-org-v1-mpijob",
    "/validate-kubeflow-org-v1-mxjob",
    "/validate-kubeflow-org-v1-paddlejob",
    "/validate-kubeflow-org-v1-pytorchjob",
    "/validate-kubeflow-org-v1-tfjob",
    "/validate-kubeflow-org-v1-xgboostjob",
];

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

/// The objects stay raw here, so that an unreadable one still gets an answer under the right `uid`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    #[serde(default)]
    kind: GroupKind,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupKind {
    group: String,
    version: String,
    kind: String,
}

/// Fails only if `body` is no `AdmissionReview`.
pub(crate) fn answer(path: &str, body: &[u8], settings: &Arc<Settings>) -> serde_json::Result<Value> {
    let Envelope { request } = serde_json::from_slice(body)?;
    let mut response = if path == PROBE_PATH {
        json!({"allowed": true, "warnings": [PROBE_ANSWER]})
    } else {
        judge(&request, settings)
            .unwrap_or_else(|error| denial(400, "BadRequest", format!("cannot read the job: {error}")))
    };
    response["uid"] = request.uid.into();
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

fn judge(request: &Request, settings: &Arc<Settings>) -> serde_json::Result<Value> {
    let kind = Kind::from_name(&request.kind.kind).filter(|_| request.kind.group == GROUP);
    let kind =
        Kind::of(&format!("{}/{}", request.kind.group, request.kind.version), &request.kind.kind).or(kind);
    // Deletions, MXJobs and whatever else an entry sends here by mistake are not ours to refuse.
    let (Some(kind), Some(new)) = (kind, request.object) else { return Ok(json!({"allowed": true})) };
    let is_huge = |json: &str| json.len() > MAX_REVIEWED_VALUES && count_values(json) > MAX_REVIEWED_VALUES;
    if [Some(new), request.old_object].into_iter().flatten().any(|job| is_huge(job.get())) {
        let warning =
            format!("the webhook checks no job of over {MAX_REVIEWED_VALUES} values; the controller will");
        return Ok(json!({"allowed": true, "warnings": [warning]}));
    }
    let parse = |job: &RawValue| training_plan::reviewed_part(job.get());
    let old = request.old_object.map(parse).transpose()?;
    let review = training_plan::review(kind, &parse(new)?, old.as_ref(), settings);
    let mut response = match review.errors.is_empty() {
        true => json!({"allowed": true}),
        false => denial(403, "Forbidden", review.message()),
    };
    if !review.warnings.is_empty() {
        response["warnings"] = review.warnings.into();
    }
    Ok(response)
}

/// About how many values the JSON holds, without building them.
fn count_values(json: &str) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let starts_value = |byte: &u8| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !is_quoted && matches!(byte, b'{' | b'[' | b',')
    };
    json.bytes().filter(starts_value).count()
}

fn denial(code: u16, reason: &str, message: String) -> Value {
    json!({"allowed": false, "status": {"code": code, "reason": reason, "message": message}})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(container: &str) -> Value {
        let template = json!({"spec": {"containers": [{"name": container, "image": "train:1"}]}});
        json!({"metadata": {"name": "owl"}, "spec": {"tfReplicaSpecs": {"Worker": {"template": template}}}})
    }

    fn respond(path: &str, kind: &str, new: &str, old: &str) -> Value {
        let body = format!(
            r#"{{"request": {{"uid": "u1", "kind": {{"group": "kubeflow.org", "kind": "{kind}"}},
                "object": {new}, "oldObject": {old}}}}}"#
        );
        answer(path, body.as_bytes(), &Arc::default()).unwrap()["response"].take()
    }

    #[test]
    fn a_good_job_a_deletion_and_an_mxjob_are_allowed() {
        let (good, bad) = (job("tensorflow").to_string(), job("main").to_string());
        for (kind, new, old) in [("TFJob", &*good, "null"), ("TFJob", "null", &bad), ("MXJob", &bad, "null")]
        {
            assert_eq!(respond("/validate", kind, new, old), json!({"uid": "u1", "allowed": true}), "{kind}");
        }
    }

    #[test]
    fn a_denial_has_upstreams_form() {
        let mut response =
            respond("/validate-kubeflow-org-v1-tfjob", "TFJob", &job("main").to_string(), "null");
        let message = response["status"].as_object_mut().unwrap().remove("message").unwrap();
        let expected = "spec.tfReplicaSpecs[Worker].template.spec.containers: Required value";
        assert!(message.as_str().unwrap().starts_with(expected), "{message}");
        let status = json!({"code": 403, "reason": "Forbidden"});
        assert_eq!(response, json!({"uid": "u1", "allowed": false, "status": status}));
    }

    #[test]
    fn an_unreadable_job_is_denied_under_its_uid() {
        let deep = "[".repeat(500) + &"]".repeat(500);
        let response = respond("/validate", "TFJob", &deep, "null");
        assert_eq!((&response["uid"], &response["status"]["code"]), (&json!("u1"), &json!(400)));
    }

    #[test]
    fn values_are_counted_outside_strings() {
        for (json, expected) in [("0", 0), ("[1,2,3]", 3), (r#"{"a":[{"b":"{[,\",\\"},2]}"#, 4)] {
            assert_eq!(count_values(json), expected, "{json}");
        }
    }

    #[test]
    fn a_job_of_too_many_values_is_left_to_the_controller() {
        let (bad, huge) =
            (job("main").to_string(), json!({"spec": vec![0; MAX_REVIEWED_VALUES]}).to_string());
        for (new, old) in [(&*huge, "null"), (&bad, &huge)] {
            let response = respond("/validate", "TFJob", new, old);
            assert_eq!(response["allowed"], true);
            assert!(response["warnings"][0].as_str().unwrap().contains("over 100000 values"));
        }
    }

    #[test]
    fn the_probe_is_answered_with_a_warning() {
        let expected = json!({"uid": "u1", "allowed": true, "warnings": [PROBE_ANSWER]});
        assert_eq!(respond("/probe", "Lease", "{}", "null"), expected);
    }

    #[test]
    fn every_kind_has_upstreams_path() {
        for kind in Kind::V1 {
            assert!(PATHS.contains(&&*format!("/validate-kubeflow-org-v1-{}", kind.singular())), "{kind}");
        }
    }
}
