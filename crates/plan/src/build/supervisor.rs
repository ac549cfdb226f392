//! Puts the supervisor into a pod, in front of the main container's command.

use serde_json::{Value, json};
use training_api::supervision::{
    AUDIENCE, CERTIFICATE_FILE, HOME, IDENTITY, SAVE_MARGIN_SECONDS, TOKEN_FILE,
};
use training_api::{Maker, label};

use super::{Builder, init, katib};
use crate::json;
use crate::model::Role;

/// The name of the init container, and of the volume that it fills.
pub(crate) const NAME: &str = "training-supervisor";
pub(crate) const IDENTITY_VOLUME: &str = "training-supervisor-identity";
const DEFAULT_GRACE_SECONDS: i64 = 30;

impl Builder {
    pub(super) fn add_supervisor(&self, pod: &mut Value, role: &Role, index: u32) {
        let Some(image) = self.settings.image_of_supervisor() else { return };
        let annotation = ["metadata", "annotations", label::OPERATOR_CERTIFICATE];
        json::set(pod, &annotation, (*self.operator_certificate).into());
        if !self.job.policy.fence_folders().is_empty() {
            json::set(pod, &["metadata", "annotations", label::FENCED], "true".into());
        }

        let spec = &mut pod["spec"];
        let home = json!({"name": NAME, "mountPath": HOME});
        let mut installer =
            init::Maker::new(role, spec).agent(NAME, image, init::SMALL, &["install-supervisor"]);
        installer["volumeMounts"] = json!([home]);
        // First, so that the copy is made while a later one would only wait for a peer.
        json::list(spec, &["initContainers"]).insert(0, installer);

        // The kubelet rewrites these files when the token nears its end and when the annotation changes.
        let field = format!("metadata.annotations['{}']", label::OPERATOR_CERTIFICATE);
        let certificate =
            json!({"path": CERTIFICATE_FILE, "fieldRef": {"apiVersion": "v1", "fieldPath": field}});
        let sources = json!([
            {"serviceAccountToken": {"audience": AUDIENCE, "path": TOKEN_FILE}},
            {"downwardAPI": {"items": [certificate]}},
        ]);
        json::list(spec, &["volumes"]).extend([
            json!({"name": NAME, "emptyDir": {}}),
            json!({"name": IDENTITY_VOLUME, "projected": {"sources": sources}}),
        ]);

        let Some(main) = json::list(spec, &["containers"]).get_mut(role.main_position) else { return };
        json::list(main, &["volumeMounts"])
            .extend([home, json!({"name": IDENTITY_VOLUME, "mountPath": IDENTITY, "readOnly": true})]);
        let own = self.supervisor_command(role, index);
        let needs_script = self.job.maker == Maker::KatibTrial
            && (katib::is_script(main) || self.job.policy.progress_pattern().is_some());
        json::list(main, &["command"]).splice(0..0, own.into_iter().map(Value::from));
        if needs_script {
            katib::make_script(main);
        }
    }

    /// Also for a pod without a supervisor, since the ranks of an MPIJob run there.
    pub(super) fn leave_time_to_save(&self, spec: &mut Value, role: &Role) {
        if let Some(checkpoint) = self.job.policy.checkpoint() {
            let own = role.pod.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
            let seconds = own.max(checkpoint.timeout() + SAVE_MARGIN_SECONDS);
            json::set(spec, &["terminationGracePeriodSeconds"], seconds.into());
        }
    }

    fn supervisor_command(&self, role: &Role, index: u32) -> Vec<String> {
        let (job, main) = (&self.job, role.main_container());
        let mut command = vec![
            format!("{HOME}/supervisor"),
            "agent".into(),
            "supervise".into(),
            format!("--operator={}", self.settings.supervisor_address),
            format!("--kind={}", job.kind),
            format!("--job={}", job.name),
            format!("--job-uid={}", job.uid),
            format!("--epoch={}", self.epoch),
            format!("--attempt={}", self.attempt),
        ];
        let switches = [
            ("--in-place", job.policy.restarts_in_place()),
            ("--auto-preload", job.policy.learns_preload()),
            ("--launcher-restarts", role.is_elastic && !job.has_fixed_size),
            ("--hide-exceptions", main.is_some_and(|main| !role.shares_log_of(&main.name))),
        ];
        command.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(switch, _)| switch.into()));
        let port =
            u16::try_from(job.port(role)).ok().filter(|port| *port > 0 && job.policy.restarts_in_place());
        command.extend(port.map(|port| format!("--port={port}")));
        command.extend(job.policy.preload().iter().map(|module| format!("--preload={module}")));
        // The kubelet would fill in `$(NAME)`.
        let pattern = job.policy.progress_pattern().map(|pattern| pattern.replace('$', "$$"));
        command.extend(pattern.map(|pattern| format!("--progress-pattern={pattern}")));
        if let Some(checkpoint) = job.policy.checkpoint() {
            command.push(format!("--save-timeout={}", checkpoint.timeout()));
            command.extend(checkpoint.signal.map(|signal| format!("--save-signal={signal:?}")));
        }
        command.extend(job.policy.stop_grace_seconds().map(|seconds| format!("--stop-grace={seconds}")));
        command.extend(
            job.policy.fence_folders().iter().map(|folder| format!("--fence={}", folder.replace('$', "$$"))),
        );
        command
            .extend(job.policy.fence_folders().first().map(|_| format!("--fence-as={}-{index}", role.label)));
        if let Some((snapshots, path)) = job.policy.snapshots().and_then(|it| Some((it, it.path.as_ref()?))) {
            command.push(format!("--snapshots={}", path.replace('$', "$$")));
            command.push(format!("--snapshots-of={}", job.owner_of_snapshots()));
            command.push(format!("--snapshots-as={}-{index}", role.label));
            command.extend(snapshots.overhead_percent.map(|percent| format!("--snapshot-percent={percent}")));
            command.extend(snapshots.every_seconds.map(|seconds| format!("--snapshot-every={seconds}")));
            let peers: u32 = job.roles.iter().filter(|it| it.can_be_supervised).map(|it| it.replicas).sum();
            let may_train_alone = peers > 1 && !role.is_elastic;
            command.extend(may_train_alone.then(|| "--may-train-alone".into()));
        }
        if let Some(folder) = job.policy.log_folder() {
            command.push(format!("--logs={}", folder.replace('$', "$$")));
            command.push(format!("--logs-as={}", job.replica_name(role, index)));
        }
        command.extend((!self.code.is_empty()).then(|| format!("--code={}", self.code)));
        let path = main.map(|main| &main.termination_message_path).filter(|path| !path.is_empty());
        command.extend(path.map(|path| format!("--termination-message={path}")));
        command.push("--".into());
        command
    }
}

/// A strategic merge patch that has one version of a pod trust this certificate.
pub(crate) fn trust_patch(version: &str, certificate: &str) -> Value {
    json!({"metadata": {"resourceVersion": version, "annotations": {label::OPERATOR_CERTIFICATE: certificate}}})
}
