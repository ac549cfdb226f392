//! Fits a new job to what its cluster and its namespace demand.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};
use training_api::{Kind, kueue, label};

use super::pod::PodSpec;
use crate::cluster::{Cluster, explain};
use crate::terminal::{self, FAINT, paint};

const GANG_SCHEDULERS: [&str; 2] = ["scheduling.volcano.sh", "scheduling.run.ai"];
const ORDINARY_USER: u32 = 1000;

/// Where there is no Kueue, the queue is Volcano's or KAI's.
pub(super) async fn name_queue(cluster: &Cluster, job: &mut Value, queue: &str) -> anyhow::Result<()> {
    let groups = cluster.client.list_api_groups().await?.groups;
    let has = |name: &str| groups.iter().any(|group| group.name == name);
    if !has("kueue.x-k8s.io") && GANG_SCHEDULERS.into_iter().any(has) {
        job["metadata"]["labels"].as_object_mut().and_then(|labels| labels.remove(kueue::QUEUE));
        job["spec"]["runPolicy"]["schedulingPolicy"]["queue"] = queue.into();
    }
    Ok(())
}

/// The user as the API server knows them. The annotation is a note, and proves nothing.
pub(super) async fn record_user(cluster: &Cluster, job: &mut Value) {
    let reviews = Api::<SelfSubjectReview>::all(cluster.client.clone());
    let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await;
    if let Some(user) = review.ok().and_then(|it| it.status?.user_info?.username) {
        job["metadata"]["annotations"][label::SUBMITTED_BY] = user.into();
    }
}

/// A namespace may have restricted Pod Security without any label, so only a dry run shows it.
pub(super) async fn meet_pod_security(cluster: &Cluster, kind: Kind, job: &mut Value) -> anyhow::Result<()> {
    let plain = json!({"metadata": {"generateName": "submit-"}, "spec": {"containers": [{"name": "trial", "image": "trial"}]}});
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
    let answer = pods.create(&crate::cluster::dry_run(), &serde_json::from_value(plain)?).await;
    if answer.is_err_and(|error| explain(&error).contains("violates PodSecurity \"restricted")) {
        PodSpec::of_each_role(kind, &mut job["spec"]).for_each(|(_, pod)| restrict(pod));
        terminal::remark(
            &(paint(
                FAINT,
                "The namespace has restricted Pod Security, so the program does not run as root.",
            ) + "\n"),
        );
    }
    Ok(())
}

fn restrict(mut pod: PodSpec) {
    let or = |field: &mut Value, value: Value| *field = if field.is_null() { value } else { field.take() };
    let has_user = [pod.main().clone(), pod.spec.clone()].iter().any(|it| {
        !it["securityContext"]["runAsUser"].is_null() || it["securityContext"]["runAsNonRoot"] == true
    });
    if !has_user {
        pod.spec["securityContext"]["runAsUser"] = ORDINARY_USER.into();
        // The image has no such user, and pip and PyTorch look for its home and its name.
        for (name, value) in [("HOME", "/tmp"), ("USER", "trainer")] {
            if !pod.main()["env"].as_array().is_some_and(|env| env.iter().any(|it| it["name"] == name)) {
                pod.set_variable(name, value);
            }
        }
    }
    or(&mut pod.spec["securityContext"]["runAsNonRoot"], true.into());
    or(&mut pod.spec["securityContext"]["seccompProfile"], json!({"type": "RuntimeDefault"}));
    for list in ["initContainers", "containers"] {
        for container in pod.spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            or(&mut container["securityContext"]["allowPrivilegeEscalation"], false.into());
            or(&mut container["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
        }
    }
}
