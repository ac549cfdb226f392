//! PyTorchJob: the variables of torchrun and of `env://`, the wait for a Master, and the autoscaler.

mod check;

use serde_json::{Value, json};
use training_api::options::{ElasticPolicy, PyTorchOptions};
use training_api::resources::Resource;

use super::Framework;
use crate::build::{Builder, Contents, EnvVar, Presence, WantedObject, init};
use crate::model::{Description, Job, Needs, Replica, RestartPolicy, Role};
use crate::review::Review;

const INIT_CONTAINER: &str = "init-pytorch";

pub(super) struct PyTorch(pub(super) PyTorchOptions);

impl Framework for PyTorch {
    fn description(&self) -> &'static Description {
        &Description {
            port: Some(("pytorchjob-port", 23456)),
            default_restart_policy: RestartPolicy::OnFailure,
            has_single_leader: true,
            ..Description::USUAL
        }
    }

    /// Elastic Workers finish together, and those that joined too late never do.
    fn complete(&self, job: &mut Job) {
        let is_elastic = self.0.elastic_policy.is_some();
        job.roles.iter_mut().for_each(|role| role.is_elastic = is_elastic && role.name == "Worker");
        let range = self.0.elastic_policy.as_ref().map(|elastic| range(elastic, job.total_replicas()));
        job.least_replicas = range.and_then(|(least, _)| least.try_into().ok());
        job.has_fixed_size = range.is_some_and(|(least, most)| least == most);
        if is_elastic && job.role("Master").is_none() {
            job.success.needs = Needs::Any;
        }
    }

    fn check(&self, job: &Job, review: &mut Review) {
        check::check(&self.0, job, review);
    }
}

impl Contents for PyTorch {
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar> {
        let job = &builder.job;
        let elastic = self.0.elastic_policy.as_ref();
        let mut env = vec![EnvVar::unbuffered_python()];
        match (job.role("Master"), elastic) {
            (Some(master), _) => {
                let rank = replica.index + u32::from(job.roles[replica.role].name == "Worker");
                env.extend(self.static_ranks(job, master, rank));
            }
            // Jobs without a Master have always had to set these by hand, so theirs win.
            (None, None) => env.extend(
                self.static_ranks(job, &job.roles[replica.role], replica.index).map(EnvVar::yielding),
            ),
            (None, Some(_)) => {}
        }
        let older = elastic.and_then(|elastic| elastic.n_proc_per_node).map(|count| count.to_string());
        env.push(match self.0.nproc_per_node.clone().or(older) {
            Some(chosen) => EnvVar::fixed("PET_NPROC_PER_NODE", chosen),
            None => EnvVar::fixed("PET_NPROC_PER_NODE", "auto").yielding(),
        });
        match elastic.zip(job.role("Worker")) {
            Some((elastic, worker)) => rendezvous(builder, elastic, worker, &mut env),
            None => env.push(EnvVar::fixed("PET_NNODES", job.total_replicas())),
        }
        env
    }

    fn finish_pod(&self, builder: &Builder, replica: Replica, spec: &mut Value) {
        let (job, settings) = (&builder.job, &builder.settings);
        let Some(master) = job.role("Master").filter(|_| job.roles[replica.role].name == "Worker") else {
            return;
        };
        let master = job.replica_name(master, 0);
        let tries = settings.pytorch_init_max_tries;
        let maker = init::Maker::new(&job.roles[replica.role], spec);
        let containers = match (&settings.pytorch_init_template, &settings.agent_image) {
            (Some(template), _) => template.containers(&master, &settings.pytorch_init_image, tries),
            (None, Some(image)) => vec![maker.agent_wait(INIT_CONTAINER, image, &master, tries)],
            (None, None) => {
                vec![maker.shell_wait(INIT_CONTAINER, &settings.pytorch_init_image, &master, tries)]
            }
        };
        for container in containers {
            init::add(spec, container);
        }
    }

    fn objects(&self, builder: &Builder, _presence: &dyn Fn(Replica) -> Presence) -> Vec<WantedObject> {
        let job = &builder.job;
        let Some((elastic, worker)) = self.0.elastic_policy.as_ref().zip(job.role("Worker")) else {
            return Vec::new();
        };
        let Some(metrics) = elastic.metrics.as_ref().filter(|metrics| !metrics.is_empty()) else {
            return Vec::new();
        };
        let (least, most) = range(elastic, worker.replicas.max(1));
        let target = json!({"apiVersion": job.kind.api_version(), "kind": job.kind.name(), "name": job.name});
        let autoscaler = WantedObject::new(builder, Resource::Autoscaler, &job.name)
            .field(&["spec", "scaleTargetRef"], target)
            .field(&["spec", "minReplicas"], least)
            .field(&["spec", "maxReplicas"], most)
            .field(&["spec", "metrics"], metrics.as_slice());
        vec![autoscaler]
    }
}

impl PyTorch {
    fn static_ranks(&self, job: &Job, leader: &Role, rank: u32) -> [EnvVar; 7] {
        let (host, port) = (job.replica_name(leader, 0), job.port(leader));
        let processes =
            self.0.nproc_per_node.as_deref().and_then(|count| count.parse::<i64>().ok()).unwrap_or(1);
        [
            EnvVar::fixed("MASTER_PORT", port),
            EnvVar::fixed("PET_MASTER_PORT", port),
            EnvVar::fixed("MASTER_ADDR", &host),
            EnvVar::fixed("PET_MASTER_ADDR", &host),
            EnvVar::fixed("WORLD_SIZE", processes.saturating_mul(job.total_replicas().into())),
            EnvVar::fixed("RANK", rank),
            EnvVar::fixed("PET_NODE_RANK", rank),
        ]
    }
}

fn range(elastic: &ElasticPolicy, current: u32) -> (i64, i64) {
    let bound = |own: Option<i32>, other| own.or(other).map_or(current.into(), i64::from);
    (bound(elastic.min_replicas, elastic.max_replicas), bound(elastic.max_replicas, elastic.min_replicas))
}

fn rendezvous(builder: &Builder, elastic: &ElasticPolicy, worker: &Role, env: &mut Vec<EnvVar>) {
    let job = &builder.job;
    let host = elastic.rdzv_host.clone().unwrap_or_else(|| job.replica_name(worker, 0));
    let port = elastic.rdzv_port.unwrap_or(job.port(worker));
    let (least, most) = range(elastic, job.total_replicas());
    env.extend([
        EnvVar::fixed("PET_RDZV_ENDPOINT", format!("{host}:{port}")),
        EnvVar::fixed("PET_RDZV_BACKEND", elastic.rdzv_backend.as_deref().unwrap_or("c10d")),
        EnvVar::fixed("PET_NNODES", format!("{least}:{most}")),
        // With the store shared, a pod that joins a running job times out and takes the others with it.
        EnvVar::fixed("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", 1).yielding(),
    ]);
    env.extend(elastic.max_restarts.map(|count| EnvVar::fixed("PET_MAX_RESTARTS", count)));
    match (&elastic.rdzv_id, &elastic.rdzv_host) {
        (Some(id), _) => env.push(EnvVar::fixed("PET_RDZV_ID", id)),
        // Jobs that share a backend would otherwise join one another, and torchrun closes an id for good.
        (None, Some(_)) => {
            let suffix =
                Some(builder.rendezvous).filter(|number| *number > 0).map(|number| format!("-{number}"));
            env.push(EnvVar::fixed("PET_RDZV_ID", job.uid.clone() + &suffix.unwrap_or_default()).yielding());
        }
        (None, None) => {}
    }
    let text = |part: &Option<String>| part.clone().unwrap_or_default();
    let settings: Vec<String> = elastic
        .rdzv_conf
        .iter()
        .flatten()
        .map(|entry| format!("{}={}", text(&entry.key), text(&entry.value)))
        .collect();
    if !settings.is_empty() {
        env.push(EnvVar::fixed("PET_RDZV_CONF", settings.join(",")));
    }
    if elastic.standalone == Some(true) {
        env.push(EnvVar::fixed("PET_STANDALONE", 1));
    }
}
