//! Every flag. Its comment is its text in `--help` and in `docs/flags.md`. An empty text counts as none.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::ArgAction::Set;
use clap::{Args, Parser};
use training_api::{Kind, ServiceMode, installation};

use crate::value::{self, Address, LogFormat, LogLevel, TimeFormat};

// These have names because clap reads a literal `Option` as a flag that may be left out.
/// `None` stands for MXJob, which upstream dropped.
type Scheme = Option<Kind>;
/// `None` turns an endpoint off.
type Listening = Option<Address>;

#[derive(Debug, PartialEq, Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
pub struct Options {
    #[command(flatten, next_help_heading = "Process")]
    pub process: Process,
    #[command(flatten, next_help_heading = "Jobs")]
    pub jobs: Jobs,
    #[command(flatten, next_help_heading = "Webhook")]
    pub webhook: Webhook,
    #[command(flatten, next_help_heading = "Logs")]
    pub logs: Logs,
    /// What follows the point where parsing stopped.
    #[arg(skip)]
    pub ignored: Vec<String>,
}

#[derive(Debug, PartialEq, Args)]
pub struct Process {
    /// The kubeconfig to use. Without it: `KUBECONFIG`, the pod's service account, then `~/.kube/config`.
    #[arg(long = "kubeconfig", value_name = "PATH", value_parser = value::text)]
    pub kubeconfig: Option<String>,
    /// The one namespace to watch. Without it: `KUBEFLOW_NAMESPACE`, else all. Empty means all.
    #[arg(long = "namespace", value_name = "NAME", value_parser = value::name_or_empty)]
    pub namespace: Option<String>,
    /// Serve this kind, in any case; repeat it for more. Without it, all six. `mxjob` is accepted and
    /// ignored.
    #[arg(long = "enable-scheme", value_name = "KIND", value_parser = value::scheme)]
    schemes: Vec<Scheme>,
    /// `v1`, or `v2beta1` to run the MPI Operator's MPIJobs in its place. The CRD must be of that version.
    #[arg(long = "mpijob-version", value_name = "VERSION", value_parser = mpi_version, default_value = "v1")]
    mpi: Kind,
    /// With `on`, also run the JobSets whose `spec.managedBy` is `training.kubeflow.org/operator`, and so
    /// TrainJobs. With `only`, serve no other kind.
    #[arg(long = "jobsets", value_name = "WHEN", value_parser = job_sets, default_value = "off")]
    job_sets: JobSets,
    /// Status writes of each kind that may be in flight. It limits nothing else.
    #[arg(long = "controller-threads", value_name = "N", value_parser = value::concurrency)]
    #[arg(default_value = "64")]
    pub status_writes_in_flight: usize,
    /// The controller's requests a second. With neither this nor the burst, or at 0 or less, there is no
    /// rate limit. 20 if only the burst is given.
    #[arg(long = "kube-api-qps", value_name = "N", value_parser = value::integer)]
    qps: Option<i64>,
    /// Requests that may go at once above that rate. 30 if only the rate is given.
    #[arg(long = "kube-api-burst", value_name = "N", value_parser = value::integer)]
    burst: Option<i64>,
    /// Act only while holding a Lease. Needed with more than one replica.
    #[arg(long = "leader-elect", value_name = "BOOL", value_parser = value::boolean)]
    #[arg(default_value = "false", action = Set)]
    pub leader_elect: bool,
    /// The name of that Lease.
    #[arg(long = "leader-election-id", value_name = "NAME", value_parser = value::name)]
    #[arg(default_value = installation::LEASE)]
    pub election_id: String,
    /// Where `/metrics` is served, over plain HTTP. `0` turns it off.
    #[arg(long = "metrics-bind-address", value_name = "ADDRESS", value_parser = value::metrics_address)]
    #[arg(default_value = ":8080")]
    pub metrics_address: Listening,
    /// Where `/healthz` and `/readyz` are served. `0` or empty turns them off.
    #[arg(long = "health-probe-bind-address", value_name = "ADDRESS", value_parser = value::address)]
    #[arg(default_value = ":8081")]
    pub health_address: Listening,
    /// Accepted from v1.7 manifests, and ignored.
    #[arg(long = "monitoring-port", value_name = "PORT", value_parser = value::integer)]
    _monitoring_port: Option<i64>,
}

#[derive(Debug, PartialEq, Args)]
pub struct Jobs {
    /// Queue every job that has Kueue's queue label, by making its Workload.
    #[arg(long = "kueue", value_name = "BOOL", value_parser = value::boolean)]
    #[arg(default_value = "false", action = Set)]
    pub kueue: bool,
    /// With `--kueue`, hold a job that names no queue. It must match Kueue's `manageJobsWithoutQueueName`.
    #[arg(long = "kueue-manage-jobs-without-queue-name", value_name = "BOOL", value_parser = value::boolean)]
    #[arg(default_value = "false", action = Set)]
    pub kueue_manages_all_jobs: bool,
    /// Kueue's `managedJobsNamespaceSelector`, as in `kueue=true`. By default it is all namespaces but `kube-system` and
    /// `kueue-system`.
    #[arg(long = "kueue-namespace-selector", value_name = "SELECTOR", value_parser = value::text)]
    pub kueue_namespace_selector: Option<String>,
    /// `volcano`, `kai-scheduler`, or the name of a scheduler that runs scheduler-plugins' coscheduling. The operator exits
    /// if the matching PodGroup CRD is missing.
    #[arg(long = "gang-scheduler-name", value_name = "NAME", value_parser = value::text)]
    pub gang_scheduler: Option<String>,
    /// Take the injected init containers and the supervisor from this image of the operator. `self` is the image of the
    /// operator's own pod.
    #[arg(long = "agent-image", value_name = "IMAGE", value_parser = value::text)]
    pub agent_image: Option<String>,
    /// The same for the supervisor alone, so that jobs which ask for none get the pods that they would have had.
    #[arg(long = "supervisor-image", value_name = "IMAGE", value_parser = value::text)]
    pub supervisor_image: Option<String>,
    /// The port at which the leader listens for supervisors, when there is an image for them.
    #[arg(long = "supervisor-port", value_name = "PORT", value_parser = value::port)]
    #[arg(default_value = "9444")]
    pub supervisor_port: u16,
    /// The host at which job pods reach that port. Without it, the webhook's Service.
    #[arg(long = "supervisor-host", value_name = "HOST", value_parser = value::domain)]
    pub supervisor_host: Option<String>,
    /// The image in which a Worker waits for its Master, when there is no agent image.
    #[arg(long = "pytorch-init-container-image", value_name = "IMAGE", value_parser = value::required)]
    #[arg(default_value = "alpine:3.22")]
    pub init_image: String,
    /// If this file exists, the containers in it replace that init container. It is read at the start.
    #[arg(long = "pytorch-init-container-template-file", value_name = "PATH", value_parser = value::text)]
    #[arg(default_value = "/etc/config/initContainer.yaml")]
    pub init_template_file: String,
    /// Lookups of the Master before a Worker gives up. Without it, there is no limit.
    #[arg(long = "pytorch-init-container-max-tries", value_name = "N", value_parser = value::count)]
    pub init_max_tries: Option<u32>,
    /// The image that brings `kubectl` to an MPI launcher, when there is no agent image.
    #[arg(long = "mpi-kubectl-delivery-image", value_name = "IMAGE", value_parser = value::required)]
    #[arg(default_value = "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest")]
    pub delivery_image: String,
    /// `PerReplica` or `Shared`, for jobs that do not set `runPolicy.serviceMode`.
    #[arg(long = "default-service-mode", value_name = "MODE", value_parser = value::service_mode)]
    #[arg(default_value = "PerReplica")]
    pub service_mode: ServiceMode,
    /// A `runPolicy` in YAML or JSON, whose fields new jobs get where they set none.
    #[arg(long = "default-run-policy", value_name = "POLICY", value_parser = value::text)]
    pub default_run_policy: Option<String>,
    /// The conditions, labels and taints by which a node reports a fault, as in `defaults,label:KEY=VALUE`.
    #[arg(long = "node-fault-signs", value_name = "LIST", value_parser = value::text)]
    #[arg(default_value = "defaults")]
    pub node_fault_signs: String,
    /// The cluster's DNS domain. Without it: the one in `/etc/resolv.conf`, else `cluster.local`.
    #[arg(long = "cluster-domain", value_name = "DOMAIN", value_parser = value::domain)]
    pub cluster_domain: Option<String>,
}

#[derive(Debug, PartialEq, Args)]
pub struct Webhook {
    /// `on` or `off`. Off serves nothing and needs no Secret; the CRDs and the controller still check jobs.
    #[arg(long = "webhook", value_name = "MODE", value_parser = value::on_or_off)]
    #[arg(default_value = "on", action = Set)]
    pub is_on: bool,
    /// The longest that a vanished operator blocks new jobs: 5 to 86400. At 0 the lease never lapses.
    #[arg(long = "webhook-lease-seconds", value_name = "N", value_parser = value::lease)]
    #[arg(default_value = "120")]
    pub lease: Duration,
    /// The HTTPS port, on all interfaces.
    #[arg(long = "webhook-server-port", value_name = "PORT", value_parser = value::port)]
    #[arg(default_value = "9443")]
    pub port: u16,
    /// The Service in front of the webhook. The certificate is for `<name>.<namespace>.svc`.
    #[arg(long = "webhook-service-name", value_name = "NAME", value_parser = value::name)]
    #[arg(default_value = installation::SERVICE)]
    pub service: String,
    /// The Secret that holds the certificate, in the operator's namespace.
    #[arg(long = "webhook-secret-name", value_name = "NAME", value_parser = value::name)]
    #[arg(default_value = installation::SECRET)]
    pub secret: String,
    /// The ValidatingWebhookConfiguration that the operator maintains.
    #[arg(long = "webhook-configuration-name", value_name = "NAME", value_parser = value::name)]
    #[arg(default_value = installation::WEBHOOK_CONFIGURATION)]
    pub configuration: String,
    /// `self` issues and rotates certificates. `external` reads the Secret, and writes neither it nor
    /// `caBundle`.
    #[arg(long = "cert-source", value_name = "SOURCE", value_parser = cert_source, default_value = "self")]
    pub cert_source: CertSource,
    /// How long a serving certificate is valid: at least 10. The default is a year.
    #[arg(long = "cert-lifetime-seconds", value_name = "N", value_parser = value::lifetime)]
    #[arg(default_value = "31536000")]
    pub leaf_lifetime: Duration,
    /// How long a CA is valid: no less than a serving certificate. The default is ten years.
    #[arg(long = "ca-lifetime-seconds", value_name = "N", value_parser = value::lifetime)]
    #[arg(default_value = "315360000")]
    pub ca_lifetime: Duration,
}

#[derive(Debug, PartialEq, Args)]
pub struct Logs {
    /// True means the console format at debug level; false means JSON at info level.
    #[arg(long = "zap-devel", value_name = "BOOL", value_parser = value::boolean)]
    #[arg(default_value = "true", action = Set)]
    pub development: bool,
    /// `console` or `json`.
    #[arg(long = "zap-encoder", value_name = "FORMAT", value_parser = value::log_format)]
    pub format: Option<LogFormat>,
    /// `debug`, `info`, `error`, `panic`, or a number: 1 is debug, 2 adds more detail, 3 adds libraries.
    #[arg(long = "zap-log-level", value_name = "LEVEL", value_parser = value::log_level)]
    pub level: Option<LogLevel>,
    /// `epoch`, `millis`, `nanos`, `iso8601`, `rfc3339` or `rfc3339nano`.
    #[arg(long = "zap-time-encoding", value_name = "FORMAT", value_parser = value::time_format)]
    #[arg(default_value = "rfc3339")]
    pub time: TimeFormat,
    /// `info`, `error` or `panic`. Accepted, and ignored.
    #[arg(long = "zap-stacktrace-level", value_name = "LEVEL", value_parser = value::stacktrace_level)]
    _stacktrace_level: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CertSource {
    Own,
    External,
}

fn cert_source(text: &str) -> Result<CertSource, String> {
    value::choice(text, &[("self", CertSource::Own), ("external", CertSource::External)])
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum JobSets {
    Off,
    On,
    Only,
}

fn job_sets(text: &str) -> Result<JobSets, String> {
    value::choice(text, &[("off", JobSets::Off), ("on", JobSets::On), ("only", JobSets::Only)])
}

fn mpi_version(text: &str) -> Result<Kind, String> {
    value::choice(text, &[Kind::Mpi, Kind::MpiV2].map(|kind| (kind.version(), kind)))
}

impl Process {
    pub fn names_kinds(&self) -> bool {
        !self.schemes.is_empty()
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.kubeflow_kinds()
            .into_iter()
            .chain((self.job_sets != JobSets::Off).then_some(Kind::JobSet))
            .collect()
    }

    /// Those that the webhook reviews. JobSet has a webhook of its own.
    pub fn kubeflow_kinds(&self) -> Vec<Kind> {
        let is_enabled = |kind: &Kind| !self.names_kinds() || self.schemes.contains(&Some(*kind));
        Kind::V1
            .into_iter()
            .filter(|kind| self.job_sets != JobSets::Only && is_enabled(kind))
            .map(|kind| if kind == Kind::Mpi { self.mpi } else { kind })
            .collect()
    }

    /// Requests a second, and the burst. One flag alone gets upstream's default for the other.
    pub fn rate(&self) -> Option<(NonZeroU32, NonZeroU32)> {
        let positive = |number: i64| NonZeroU32::new(number.clamp(0, u32::MAX.into()) as u32);
        self.qps.or(self.burst)?;
        let burst = positive(self.burst.unwrap_or(30)).unwrap_or(NonZeroU32::MIN);
        Some((positive(self.qps.unwrap_or(20))?, burst))
    }
}
