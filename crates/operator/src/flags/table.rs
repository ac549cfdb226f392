//! Every flag: the parser, `--help` and `docs/flags.md` all read this table.

use std::time::Duration;

use training_api::{Kind, installation};

use super::Options;
use super::value::{address, boolean, choice, domain, integer, name, optional, ranged, required};
use crate::log::{self, Encoder, TimeEncoding};

pub(super) struct Flag {
    pub(super) name: &'static str,
    /// How `--help` shows the value. A boolean has none.
    pub(super) value: &'static str,
    /// Parsed like a given value. Empty leaves the option unset.
    pub(super) default: &'static str,
    pub(super) help: &'static str,
    /// An error says what would be right.
    pub(super) set: fn(&mut Options, &str) -> Result<(), String>,
}

impl Flag {
    pub(super) fn is_boolean(&self) -> bool {
        self.value.is_empty()
    }
}

macro_rules! flag {
    ($name:literal, $value:literal, $default:expr, $help:literal, |$options:pat_param, $text:ident| $set:expr) => {
        Flag {
            name: $name,
            value: $value,
            default: $default,
            help: $help,
            set: |$options, $text| {
                $set;
                Ok(())
            },
        }
    };
}

const YEAR: i64 = 365 * 24 * 3600;

pub(super) const FLAGS: &[(&str, &[Flag])] =
    &[("Process", PROCESS), ("Jobs", JOBS), ("Webhook", WEBHOOK), ("Logs", LOGS)];

#[rustfmt::skip]
const PROCESS: &[Flag] = &[
    flag!("kubeconfig", "PATH", "",
        "The kubeconfig to use. Without it: `KUBECONFIG`, the pod's service account, then `~/.kube/config`.",
        |o, v| o.kubeconfig = optional(v).map(Into::into)),
    flag!("namespace", "NAME", "",
        "The one namespace to watch. Without it: `KUBEFLOW_NAMESPACE`, else all. Empty means all.",
        |o, v| o.namespace = Some(if v.is_empty() { String::new() } else { name(v)? })),
    flag!("enable-scheme", "KIND", "",
        "Serve this kind, in any case; repeat it for more. Without it, all six. `mxjob` is accepted and ignored.",
        |o, v| o.schemes.push(scheme(v)?)),
    flag!("controller-threads", "N", "64",
        "Status writes of each kind that may be in flight. It limits nothing else.",
        |o, v| o.threads = integer(v)?.clamp(1, 65536) as usize),
    flag!("kube-api-qps", "N", "",
        "The controller's requests a second. With neither this nor the burst, or at 0 or less, there is no \
         rate limit. 20 if only the burst is given.",
        |o, v| o.qps = Some(integer(v)?)),
    flag!("kube-api-burst", "N", "",
        "Requests that may go at once above that rate. 30 if only the rate is given.",
        |o, v| o.burst = Some(integer(v)?)),
    flag!("leader-elect", "", "false",
        "Act only while holding a Lease. Needed with more than one replica.",
        |o, v| o.leader_elect = boolean(v)?),
    flag!("leader-election-id", "NAME", installation::LEASE,
        "The name of that Lease.",
        |o, v| o.election_id = name(v)?),
    flag!("metrics-bind-address", "ADDRESS", ":8080",
        "Where `/metrics` is served, over plain HTTP. `0` turns it off.",
        |o, v| o.metrics_address = address(if v.is_empty() { ":8080" } else { v })?),
    flag!("health-probe-bind-address", "ADDRESS", ":8081",
        "Where `/healthz` and `/readyz` are served. `0` or empty turns them off.",
        |o, v| o.health_address = address(v)?),
    flag!("monitoring-port", "PORT", "",
        "Accepted from v1.7 manifests, and ignored.",
        |_, v| integer(v)?),
];

#[rustfmt::skip]
const JOBS: &[Flag] = &[
    flag!("gang-scheduler-name", "NAME", "",
        "`volcano`, or the name of a scheduler that runs scheduler-plugins' coscheduling. The operator exits \
         if the matching PodGroup CRD is missing.",
        |o, v| o.gang_scheduler = v.into()),
    flag!("agent-image", "IMAGE", "",
        "Run the injected init containers from this image of the operator. `self` is the image of the \
         operator's own pod.",
        |o, v| o.agent_image = optional(v)),
    flag!("pytorch-init-container-image", "IMAGE", "alpine:3.22",
        "The image in which a Worker waits for its Master, when there is no agent image.",
        |o, v| o.init_image = required(v)?),
    flag!("pytorch-init-container-template-file", "PATH", "/etc/config/initContainer.yaml",
        "If this file exists, the containers in it replace that init container. It is read at the start.",
        |o, v| o.init_template_file = v.into()),
    flag!("pytorch-init-container-max-tries", "N", "",
        "Lookups of the Master before a Worker gives up. Without it, there is no limit.",
        |o, v| o.init_max_tries = Some(ranged(v, 0..=u32::MAX.into())? as u32)),
    flag!("mpi-kubectl-delivery-image", "IMAGE", "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest",
        "The image that brings `kubectl` to an MPI launcher, when there is no agent image.",
        |o, v| o.delivery_image = required(v)?),
    flag!("default-service-mode", "MODE", "PerReplica",
        "`PerReplica` or `Shared`, for jobs that do not set `runPolicy.serviceMode`.",
        |o, v| o.service_mode = Some(v.parse().map_err(|_| "use PerReplica or Shared")?)),
    flag!("cluster-domain", "DOMAIN", "",
        "The cluster's DNS domain. Without it: the one in `/etc/resolv.conf`, else `cluster.local`.",
        |o, v| o.cluster_domain = domain(v)?),
];

#[rustfmt::skip]
const WEBHOOK: &[Flag] = &[
    flag!("webhook", "MODE", "on",
        "`on` or `off`. Off serves nothing and needs no Secret; the CRDs and the controller still check jobs.",
        |o, v| o.webhook = choice(v, &[("on", true), ("off", false)])?),
    flag!("webhook-lease-seconds", "N", "120",
        "The longest that a vanished operator blocks new jobs: 5 to 86400. At 0 the lease never lapses.",
        |o, v| o.webhook_lease = lease(v)?),
    flag!("webhook-server-port", "PORT", "9443",
        "The HTTPS port, on all interfaces.",
        |o, v| o.webhook_port = ranged(v, 1..=65535)? as u16),
    flag!("webhook-service-name", "NAME", installation::SERVICE,
        "The Service in front of the webhook. The certificate is for `<name>.<namespace>.svc`.",
        |o, v| o.webhook_service = name(v)?),
    flag!("webhook-secret-name", "NAME", installation::SECRET,
        "The Secret that holds the certificate, in the operator's namespace.",
        |o, v| o.webhook_secret = name(v)?),
    flag!("webhook-configuration-name", "NAME", installation::WEBHOOK_CONFIGURATION,
        "The ValidatingWebhookConfiguration that the operator maintains.",
        |o, v| o.webhook_configuration = name(v)?),
    flag!("cert-source", "SOURCE", "self",
        "`self` issues and rotates certificates. `external` reads the Secret, and writes neither it nor `caBundle`.",
        |o, v| o.external_certificates = choice(v, &[("self", false), ("external", true)])?),
    flag!("cert-lifetime-seconds", "N", "31536000",
        "How long a serving certificate is valid: at least 10. The default is a year.",
        |o, v| o.leaf_lifetime = lifetime(v)?),
    flag!("ca-lifetime-seconds", "N", "315360000",
        "How long a CA is valid: no less than a serving certificate. The default is ten years.",
        |o, v| o.ca_lifetime = lifetime(v)?),
];

#[rustfmt::skip]
const LOGS: &[Flag] = &[
    flag!("zap-devel", "", "true",
        "True means the console format at debug level; false means JSON at info level.",
        |o, v| o.log.development = boolean(v)?),
    flag!("zap-encoder", "FORMAT", "",
        "`console` or `json`.",
        |o, v| o.log.encoder = Some(choice(v, &[("console", Encoder::Console), ("json", Encoder::Json)])?)),
    flag!("zap-log-level", "LEVEL", "",
        "`debug`, `info`, `error`, `panic`, or a number: 1 is debug, 2 adds more detail, 3 adds libraries.",
        |o, v| o.log.verbosity = Some(log::Verbosity::parse(v)?)),
    flag!("zap-time-encoding", "FORMAT", "rfc3339",
        "`epoch`, `millis`, `nanos`, `iso8601`, `rfc3339` or `rfc3339nano`.",
        |o, v| o.log.time = choice(v, TimeEncoding::NAMES)?),
    flag!("zap-stacktrace-level", "LEVEL", "",
        "`info`, `error` or `panic`. Accepted, and ignored.",
        |_, v| choice(v, &[("info", ()), ("error", ()), ("panic", ())])?),
];

fn scheme(text: &str) -> Result<Option<Kind>, String> {
    let mut schemes = Kind::ALL.map(|kind| (kind.singular(), Some(kind))).to_vec();
    schemes.push(("mxjob", None));
    choice(text, &schemes).map_err(|cure| cure + ", and repeat the flag for each")
}

fn lease(text: &str) -> Result<Option<Duration>, String> {
    match integer(text)? {
        0 => Ok(None),
        seconds @ 5..=86400 => Ok(Some(Duration::from_secs(seconds.unsigned_abs()))),
        _ => Err("use 0, or a number from 5 to 86400".into()),
    }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_secs(ranged(text, 10..=100 * YEAR)?.unsigned_abs()))
}
