//! One replica's pod: the user's template, and what the operator adds to it.

use serde_json::{Value, json};
use training_api::resources::Resource;
use training_api::{ServiceMode, code, label};

use super::identity::{owned_object, pod_labels};
use super::{Builder, EnvVar, env, gang, init, shared_service_name};
use crate::model::{Port, Replica, RestartPolicy, Role};
use crate::{fingerprint, json};

impl Builder {
    pub(crate) fn pod(&self, replica: Replica) -> Value {
        let role = &self.job.roles[replica.role];
        let name = self.job.pod_name(replica);
        let mut template: Value = serde_json::from_str(role.template_json()).unwrap_or_default();
        let mut pod = owned_object(&self.job, Resource::Pod, &name);
        for field in ["labels", "annotations", "finalizers"] {
            json::set(&mut pod, &["metadata", field], json::at(&mut template, &["metadata", field]).take());
        }
        self.mark(&mut pod["metadata"], replica);

        let mut spec = json::at(&mut template, &["spec"]).take();
        json::set(&mut spec, &["restartPolicy"], self.restart_policy(role).into());
        self.fill_containers(&mut spec, replica);
        if self.service_mode == ServiceMode::Shared && self.job.description.port.is_some() {
            self.join_shared_service(&mut spec, &name);
        }
        // On the host's network, ClusterFirst means the node's own resolver, which knows no replica.
        if self.job.needs_cluster_dns_on_host(role) && matches!(&*role.pod.dns_policy, "" | "ClusterFirst") {
            json::set(&mut spec, &["dnsPolicy"], "ClusterFirstWithHostNet".into());
        }
        if self.settings.gang_of(&self.job).is_some() {
            json::set(
                &mut spec,
                &["schedulerName"],
                gang::scheduler_of(&self.job, role, &self.settings).into(),
            );
        }
        self.mount_updated_code(&mut spec);
        self.choose_nodes(&mut spec, replica.role);
        self.leave_time_to_save(&mut spec, role);
        self.contents.finish_pod(self, replica, &mut spec);
        pod["spec"] = spec;
        self.placement.apply(replica.role, &mut pod);
        if self.job.supervises(replica.role) {
            self.add_supervisor(&mut pod, role, replica.index);
        }
        pod
    }

    /// The pod for a platform that refuses any user but the one that it assigns, if that differs.
    pub(crate) fn pod_for_assigned_user(&self, replica: Replica) -> Option<Value> {
        let mut pod = self.pod(replica);
        init::leave_user_to_platform(&self.job.roles[replica.role], &mut pod["spec"]).then_some(pod)
    }

    fn mark(&self, metadata: &mut Value, replica: Replica) {
        let role = &self.job.roles[replica.role];
        let mut annotations = vec![
            (label::EPOCH, self.epoch.to_string()),
            (label::TEMPLATE_HASH, fingerprint::write(role.template_hash)),
            (label::SPEC_HASH, fingerprint::write(role.spec_hash())),
        ];
        annotations.extend(self.contents.extra_annotations(self, replica));
        let labels = [pod_labels(&self.job, replica), self.contents.extra_labels(self, replica)].concat();
        for (map, entries) in [("labels", labels), ("annotations", annotations)] {
            for (key, value) in entries {
                json::set(metadata, &[map, key], value.into());
            }
        }
        // Karpenter would otherwise empty the node of a running job to save money.
        json::fill(metadata, &json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}));
        if let Some(gang) = self.settings.gang_of(&self.job) {
            gang.scheduler().mark_pod(&self.job, role, metadata);
        }
    }

    fn mount_updated_code(&self, spec: &mut Value) {
        let Some(parts) = code::config_maps(&self.code) else { return };
        let sources = Value::from_iter(parts.iter().map(|name| json!({"configMap": {"name": name}})));
        for volume in json::list(spec, &["volumes"]).iter_mut().filter(|it| it["name"] == code::VOLUME) {
            json::set(volume, &["projected", "sources"], sources.clone());
        }
    }

    /// With a failure policy the kubelet restarts nothing, so that every failure reaches the rules.
    fn restart_policy(&self, role: &Role) -> &'static str {
        match role.restart_policy {
            _ if self.job.policy.on_failure().is_some() => "Never",
            RestartPolicy::Always => "Always",
            RestartPolicy::OnFailure => "OnFailure",
            RestartPolicy::Never | RestartPolicy::ExitCode => "Never",
        }
    }

    fn fill_containers(&self, spec: &mut Value, replica: Replica) {
        let job = &self.job;
        let role = &job.roles[replica.role];
        let mut variables = self.contents.env(self, replica);
        if job.policy.on_failure().is_some() {
            variables.push(EnvVar::fixed("TRAINING_ATTEMPT", self.attempt));
        }
        for (position, container) in json::list(spec, &["containers"]).iter_mut().enumerate() {
            let is_main = position == role.main_position;
            if is_main || job.description.env_reaches_all_containers {
                env::inject(container, &variables);
            }
            if !is_main {
                continue;
            }
            if let Some(port) = self.added_port(role) {
                json::list(container, &["ports"])
                    .push(json!({"name": port.name, "containerPort": port.container_port}));
            }
            // This puts the end of the log into `status.failures`.
            if container["terminationMessagePolicy"].is_null() {
                json::set(container, &["terminationMessagePolicy"], "FallbackToLogsOnError".into());
            }
        }
        // An init container that sets one of these itself has always had its own value.
        if job.description.env_reaches_init_containers && !role.pod.init_containers.is_empty() {
            let variables: Vec<EnvVar> = variables.into_iter().map(EnvVar::yielding).collect();
            json::list(spec, &["initContainers"]).iter_mut().for_each(|it| env::inject(it, &variables));
        }
    }

    /// The kind's port, unless the main container has its name or its number already.
    pub(super) fn added_port(&self, role: &Role) -> Option<Port> {
        let (name, number) = self.job.description.port?;
        let is_taken =
            |port: &Port| port.name == name || (port.container_port == number && port.protocol() == "TCP");
        let is_missing = !role.main_container()?.ports.iter().any(is_taken);
        is_missing.then(|| Port { name: name.into(), container_port: number, protocol: String::new() })
    }

    /// The search entry lets a bare pod name resolve, as it does with a Service for each replica.
    fn join_shared_service(&self, spec: &mut Value, name: &str) {
        let service = shared_service_name(&self.job.name);
        let search = format!("{service}.{}.svc.{}", self.job.namespace, self.settings.cluster_domain);
        json::set(spec, &["hostname"], name.into());
        json::set(spec, &["subdomain"], service.into());
        json::list(spec, &["dnsConfig", "searches"]).push(search.into());
    }
}
