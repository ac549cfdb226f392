//! One replica's pod: the user's template, and what the operator adds to it.

use serde_json::{Value, json};
use training_api::{ServiceMode, label};

use super::{Builder, EnvVar, env, shared_service_name};
use crate::job::{Port, RestartPolicy, Role, Seat};
use crate::{GangScheduler, Resource, json};

impl Builder {
    pub(crate) fn pod(&self, seat: Seat) -> Value {
        let role = &self.job.roles[seat.role];
        let name = self.job.seat_name(seat);
        let mut template: Value = serde_json::from_str(role.template_json()).unwrap_or_default();
        let mut pod = self.object(Resource::Pod, &name);
        for field in ["labels", "annotations", "finalizers"] {
            json::set(&mut pod, &["metadata", field], json::at(&mut template, &["metadata", field]).take());
        }
        self.mark(&mut pod["metadata"], seat);

        let mut spec = json::at(&mut template, &["spec"]).take();
        json::set(&mut spec, &["restartPolicy"], self.restart_policy(role).into());
        self.fill_containers(&mut spec, seat);
        if self.service_mode == ServiceMode::Shared && self.job.framework.default_port().is_some() {
            self.join_shared_service(&mut spec, &name);
        }
        if let Some(gang) = self.settings.gang.as_ref().filter(|_| role.pod.scheduler_name.is_empty()) {
            json::set(&mut spec, &["schedulerName"], gang.scheduler_name().into());
        }
        self.job.framework.finish_pod(self, seat, &mut spec);
        pod["spec"] = spec;
        pod
    }

    fn mark(&self, metadata: &mut Value, seat: Seat) {
        let job = &self.job;
        let role = &job.roles[seat.role];
        let mut labels = self.labels(Some(seat));
        let mut annotations = vec![
            (label::EPOCH, self.epoch.to_string()),
            (label::TEMPLATE_HASH, format!("{:016x}", role.template_hash)),
        ];
        if job.decider_position() == Some(seat.role) && (role.name != "Worker" || seat.index == 0) {
            labels.push((label::JOB_ROLE, "master".into()));
        }
        match self.settings.gang {
            Some(GangScheduler::Volcano) => annotations.extend([
                ("scheduling.k8s.io/group-name", job.name.clone()),
                ("volcano.sh/task-spec", role.label.clone()),
            ]),
            Some(GangScheduler::SchedulerPlugins { .. }) => {
                labels.push(("scheduling.x-k8s.io/pod-group", job.name.clone()))
            }
            None => {}
        }
        for (map, entries) in [("labels", labels), ("annotations", annotations)] {
            for (key, value) in entries {
                json::set(metadata, &[map, key], value.into());
            }
        }
    }

    /// With a failure policy the kubelet restarts nothing, so that every failure reaches the rules.
    fn restart_policy(&self, role: &Role) -> &'static str {
        match role.restart_policy {
            _ if self.job.policy.ours.failure_policy.is_some() => "Never",
            RestartPolicy::Always => "Always",
            RestartPolicy::OnFailure => "OnFailure",
            RestartPolicy::Never | RestartPolicy::ExitCode => "Never",
        }
    }

    fn fill_containers(&self, spec: &mut Value, seat: Seat) {
        let job = &self.job;
        let role = &job.roles[seat.role];
        let mut variables = job.framework.env(self, seat);
        if job.policy.ours.failure_policy.is_some() {
            variables.push(EnvVar::fixed("TRAINING_ATTEMPT", self.attempt));
        }
        for (position, container) in json::list(spec, &["containers"]).iter_mut().enumerate() {
            let is_main = position == role.main_position();
            if is_main || job.framework.env_reaches_all_containers() {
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
    }

    /// The kind's port, unless the main container has its name or its number already.
    pub(super) fn added_port(&self, role: &Role) -> Option<Port> {
        let (name, number) = self.job.framework.default_port()?;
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
