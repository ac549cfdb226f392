//! JobSet: pods as a batch Job would make them, one headless Service, and claims. The templates say what they run.

use crate::model::job_set_spec::{ClaimPolicy, ClaimTemplate, Spec, WhenDeleted};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use training_api::jobset::label;
use training_api::limits::MAX_NAME_LENGTH;
use training_api::resources::Resource;

use super::Framework;
use crate::build::identity::selector_labels;
use crate::build::{Builder, Contents, EnvVar, Presence, WantedObject};
use crate::json;
use crate::model::groups::group_of_pod;
use crate::model::{Description, Job, Replica, Role};
use crate::review::Review;

const DESCRIPTION: Description = Description {
    allows_any_replica_type: true,
    has_named_container: false,
    stops_pods_on_failure: true,
    ..Description::USUAL
};

#[derive(Default)]
pub(crate) struct JobSet {
    /// Without what the model has taken of it.
    pub(crate) spec: Spec,
    /// The position of the role that runs `mpirun`.
    pub(crate) launcher: Option<usize>,
}

fn groups_of(role: &Role) -> u32 {
    role.grouping.as_ref().map_or(0, |it| it.count)
}

impl Framework for JobSet {
    fn description(&self) -> &'static Description {
        match self.launcher {
            Some(_) => &Description { is_started_by_leader: true, ..DESCRIPTION },
            None => &DESCRIPTION,
        }
    }

    fn complete(&self, job: &mut Job) {
        let Some(launcher) = self.launcher else { return };
        let others = job.total_replicas() - job.roles[launcher].replicas;
        (job.leader_position, job.may_hide_lost_host) = (Some(launcher), true);
        job.roles[launcher].awaits_others = Some(others);
    }

    fn check(&self, job: &Job, review: &mut Review) {
        let last_pods =
            job.roles.iter().filter_map(|role| Some(job.replica_name(role, role.replicas.checked_sub(1)?)));
        if let Some(name) = last_pods.max_by_key(String::len).filter(|name| name.len() > MAX_NAME_LENGTH) {
            let detail =
                format!("shorten it, since the host name {name} has more than {MAX_NAME_LENGTH} characters");
            review.invalid("metadata.name", &job.name, detail);
        }
    }
}

impl JobSet {
    fn family_of(&self, role: usize) -> &str {
        self.spec.replicated_jobs[role].group_name.as_deref().unwrap_or("default")
    }

    fn claims(&self) -> impl Iterator<Item = (&ClaimPolicy, &ClaimTemplate)> {
        self.spec
            .volume_claim_policies
            .iter()
            .flat_map(|policy| policy.templates.iter().map(move |it| (policy, it)))
    }

    fn claim(builder: &Builder, policy: &ClaimPolicy, template: &ClaimTemplate) -> WantedObject {
        let claim = WantedObject::new(builder, Resource::Claim, &claim_name(&builder.job, template));
        let is_retained = policy.retention_policy.when_deleted == WhenDeleted::Retain;
        (if is_retained { claim.unowned() } else { claim })
            .initially(&["metadata", "labels"], json!(template.metadata.labels))
            .initially(&["metadata", "annotations"], json!(template.metadata.annotations))
            .label(label::NAME, &builder.job.name)
            .initially(&["spec"], template.spec.clone())
            .before_pods()
    }

    fn service(&self, builder: &Builder, name: &str) -> WantedObject {
        let job = &builder.job;
        let publishes_all = self.spec.network.publish_not_ready_addresses != Some(false);
        let spec = json!({"clusterIP": "None", "selector": {label::NAME: job.name}, "publishNotReadyAddresses": publishes_all});
        WantedObject::new(builder, Resource::Service, name)
            .initially(&["metadata", "labels"], Value::from_iter(selector_labels(job, None)))
            .initially(&["spec"], spec)
    }
}

fn claim_name(job: &Job, template: &ClaimTemplate) -> String {
    format!("{}-{}", template.metadata.name, job.name)
}

impl Contents for JobSet {
    fn env(&self, _: &Builder, _: Replica) -> Vec<EnvVar> {
        let index = "metadata.labels['batch.kubernetes.io/job-completion-index']";
        vec![EnvVar::pod_field("JOB_COMPLETION_INDEX", index).yielding()]
    }

    fn finish_pod(&self, builder: &Builder, replica: Replica, spec: &mut Value) {
        let (job, pod) = (&builder.job, &builder.job.roles[replica.role].pod);
        json::set(spec, &["hostname"], job.pod_name(replica).into());
        if let Some(subdomain) = job.set.as_ref().and_then(|set| set.subdomain.as_deref()) {
            json::set(spec, &["subdomain"], subdomain.into());
        }
        let mounts = || pod.containers.iter().chain(&pod.init_containers).flat_map(|it| &it.volume_mounts);
        for (_, claim) in self.claims().filter(|(_, claim)| mounts().any(|it| it.name == claim.metadata.name))
        {
            let source = json!({"claimName": claim_name(job, claim)});
            json::list(spec, &["volumes"])
                .push(json!({"name": claim.metadata.name, "persistentVolumeClaim": source}));
        }
    }

    fn extra_labels(&self, builder: &Builder, replica: Replica) -> Vec<(&'static str, String)> {
        let group = group_of_pod(&builder.job.pod_name(replica)).to_string();
        let mut labels = self.extra_annotations(builder, replica);
        labels.extend([("batch.kubernetes.io/job-name", group.clone()), ("job-name", group)]);
        labels
    }

    fn extra_annotations(&self, builder: &Builder, replica: Replica) -> Vec<(&'static str, String)> {
        let (job, family) = (&builder.job, self.family_of(replica.role));
        let role = &job.roles[replica.role];
        let (group, index) = role.grouping.as_ref().map_or((0, 0), |it| it.place_of(replica.index));
        let groups_before = |end: usize, family: Option<&str>| -> u32 {
            let roles = (0..end).filter(|other| family.is_none_or(|family| self.family_of(*other) == family));
            roles.map(|other| groups_of(&job.roles[other])).sum()
        };
        let key = Sha1::digest(format!("{}/{}", job.namespace, group_of_pod(&job.pod_name(replica))));
        let mut marks = vec![
            (label::NAME, job.name.clone()),
            (label::UID, job.uid.clone()),
            (label::ROLE, role.name.clone()),
            (label::ATTEMPT, builder.attempt.to_string()),
            (label::GROUP_KEY, key.iter().map(|byte| format!("{byte:02x}")).collect()),
            (label::INDEX_IN_GROUP, index.to_string()),
            (label::GROUP_INDEX, group.to_string()),
            (label::GROUPS_OF_ROLE, groups_of(role).to_string()),
            (label::GLOBAL_GROUP_INDEX, (groups_before(replica.role, None) + group).to_string()),
            (label::ALL_GROUPS, groups_before(job.roles.len(), None).to_string()),
            (label::FAMILY, family.into()),
            (label::GROUP_INDEX_IN_FAMILY, (groups_before(replica.role, Some(family)) + group).to_string()),
            (label::GROUPS_OF_FAMILY, groups_before(job.roles.len(), Some(family)).to_string()),
        ];
        marks.extend(self.spec.coordinator.as_ref().map(|it| {
            let subdomain =
                if self.spec.network.subdomain.is_empty() { &job.name } else { &self.spec.network.subdomain };
            let pod = format!("{}-{}-{}-{}", job.name, it.replicated_job, it.job_index, it.pod_index);
            (label::COORDINATOR, format!("{pod}.{subdomain}"))
        }));
        marks
    }

    fn objects(&self, builder: &Builder, presence: &dyn Fn(Replica) -> Presence) -> Vec<WantedObject> {
        let subdomain = builder.job.set.as_ref().and_then(|set| set.subdomain.as_deref());
        let mut wanted = Vec::from_iter(subdomain.map(|name| self.service(builder, name)));
        // Claims are not watched, so they are made only when a pod is about to be.
        if self.claims().next().is_some()
            && builder.job.replicas().any(|it| presence(it) == Presence::Missing)
        {
            wanted.extend(self.claims().map(|(policy, template)| JobSet::claim(builder, policy, template)));
        }
        wanted
    }
}
