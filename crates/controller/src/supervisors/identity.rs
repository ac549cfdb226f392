//! Finds out which pod a connection comes from.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::{Value, json};
use training_api::Kind;
use training_api::resources::Resource;
use training_api::supervision::{AUDIENCE, Ability, Hello};

use super::Port;
use crate::entry::Entry;
use crate::job::JobKey;

pub(super) struct Speaker {
    pub(super) job: JobKey,
    pub(super) pod: String,
    pub(super) pod_uid: String,
    pub(super) abilities: Vec<Ability>,
}

impl Speaker {
    pub(super) fn is_in(&self, entry: &Entry) -> bool {
        entry.job().is_some() && entry.observed().uid_of(Resource::Pod, &self.pod) == Some(&self.pod_uid)
    }
}

#[derive(Deserialize)]
struct Claims {
    #[serde(rename = "kubernetes.io")]
    bound_to: Binding,
}

#[derive(Deserialize)]
struct Binding {
    namespace: String,
    pod: BoundPod,
}

#[derive(Deserialize)]
struct BoundPod {
    name: String,
    uid: String,
}

/// Who the token says that it is, which nothing has checked yet.
fn claimed(hello: &Hello, served: &[Kind]) -> Option<Speaker> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(hello.token.split('.').nth(1)?).ok()?;
    let Binding { namespace, pod } = serde_json::from_slice::<Claims>(&payload).ok()?.bound_to;
    let job = JobKey::new(*served.iter().find(|kind| kind.name() == hello.kind)?, &namespace, &hello.job);
    let abilities = Vec::from_iter(
        [Ability::HarmlessStacks, Ability::UpdatesCode].into_iter().filter(|it| hello.abilities.contains(it)),
    );
    Some(Speaker { job, pod: pod.name, pod_uid: pod.uid, abilities })
}

/// Only a token that names one of the job's pods is worth a request to the API server.
pub(super) async fn identify(port: &Port, hello: &Hello) -> Result<Speaker, String> {
    let speaker = claimed(hello, &port.context.config.kinds)
        .ok_or("the token is bound to no pod, or the kind is unknown")?;
    if !port.context.index.lock().get(&speaker.job).is_some_and(|entry| speaker.is_in(entry)) {
        return Err("the token's pod is not known as one of that job's".into());
    }
    let _slot = port.review_slots.take(&speaker.job.namespace).await;
    let path = Resource::TokenReview.collection(None);
    let question = json!({"spec": {"token": hello.token, "audiences": [AUDIENCE]}});
    let review: Value = port
        .context
        .api
        .exchange(http::Method::POST, &path, question)
        .await
        .map_err(|error| format!("cannot check the token: {error}"))?;
    let status = &review["status"];
    let is_proven = status["authenticated"] == true
        && status["audiences"] == json!([AUDIENCE])
        && status["user"]["extra"]["authentication.kubernetes.io/pod-uid"] == json!([speaker.pod_uid]);
    is_proven.then_some(speaker).ok_or_else(|| format!("the token is not valid for {AUDIENCE}"))
}
