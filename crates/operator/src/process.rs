//! The life of the operator: start, serve, lead, stop.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow};
use prometheus::Registry;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};
use training_controller::client::{Bulk, Clients, Rate};
use training_controller::election::Elector;
use training_flags::{Address, Options};
use training_webhook::{CertSource, Lifetimes, Webhook};

use crate::endpoints::{self, listen};
use crate::settings::{self, Identity};

pub(crate) fn run(options: &Options) -> ExitCode {
    crate::log::init(&options.logs);
    // This fails only on a second call.
    let _ = training_webhook::crypto().install_default();
    let outcome = runtimes().context("cannot start threads").and_then(|(main, controller)| {
        let outcome = main.block_on(operate(options, controller.handle()));
        controller.shutdown_background();
        main.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!(error = format!("{error:#}"), "exiting");
            ExitCode::FAILURE
        }
    }
}

/// The controller has a thread to itself, so that admission and leases never wait for a large pass.
/// More threads would cost memory and wake each other, and the API server would still set the pace.
fn runtimes() -> std::io::Result<(Runtime, Runtime)> {
    let controller =
        Builder::new_multi_thread().worker_threads(1).thread_name("controller").enable_all().build()?;
    Ok((Builder::new_current_thread().enable_all().build()?, controller))
}

async fn operate(options: &Options, controller_thread: &Handle) -> anyhow::Result<()> {
    let mut signals = Signals::catch().context("cannot catch signals")?;
    info!(version = crate::VERSION, "starting");
    if !options.ignored.is_empty() {
        warn!(
            arguments = options.ignored.join(" "),
            "ignoring these arguments; give a boolean its value after ="
        );
    }
    let Operator { webhook, mut elector, controller } = tokio::select! {
        operator = Operator::start(options) => operator?,
        () = signals.next() => return Ok(()),
    };
    tokio::select! {
        error = lead(elector.as_mut(), &webhook, controller, controller_thread) => return Err(error),
        () = signals.next() => info!("stopping"),
    }
    let step_down = async {
        webhook.resign().await;
        if let Some(elector) = &mut elector {
            elector.release().await;
        }
    };
    // Outside a pod, no Service is about to turn requests away from us.
    let drain = async {
        if settings::is_in_pod() {
            webhook.drain().await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(step_down, drain) } => info!("stopped"),
        () = signals.next() => warn!("stopping at once on a second signal"),
    }
    Ok(())
}

/// Waits for the leadership and works until it is lost. Dropping it stops the work.
async fn lead(
    mut elector: Option<&mut Elector>,
    webhook: &Webhook,
    controller: Controller,
    thread: &Handle,
) -> anyhow::Error {
    if let Some(elector) = &mut elector {
        elector.acquire().await;
    }
    let hold = async {
        match elector {
            Some(elector) => elector.hold().await,
            None => std::future::pending().await,
        }
    };
    let Controller { client, config, metrics } = controller;
    tokio::select! {
        biased;
        lost = hold => lost,
        () = webhook.lead() => anyhow!("the webhook's upkeep ended"),
        ended = training_controller::run(client, config, metrics, thread) => ended,
    }
}

struct Operator {
    webhook: Arc<Webhook>,
    elector: Option<Elector>,
    controller: Controller,
}

struct Controller {
    client: Bulk,
    config: training_controller::Config,
    metrics: training_controller::Metrics,
}

impl Operator {
    /// Starts what every replica serves.
    async fn start(options: &Options) -> anyhow::Result<Operator> {
        let cluster = settings::cluster(options).await?;
        let identity = Identity::new(&cluster.config);
        let registry = Registry::new();
        let started = Arc::new(OnceLock::new());
        serve_endpoints(options, &registry, started.clone()).await?;

        let clients = Clients::new(cluster, &registry)?;
        let direct = clients.direct()?;
        let settings = settings::resolve(options, &identity, &direct).await?;
        let supervisors = settings.image_of_supervisor().is_some().then(|| training_controller::PortConfig {
            port: options.jobs.supervisor_port,
            namespace: identity.namespace.clone(),
            secret: training_api::installation::supervisor_secret(&options.webhook.service),
        });
        let config = training_controller::Config {
            kinds: options.process.kinds(),
            namespace: settings::watched_namespace(options),
            status_writes_in_flight: options.process.status_writes_in_flight,
            settings,
            own_namespace: identity.namespace.clone(),
            node_memory: training_api::installation::node_memory(&options.webhook.service),
            fault_signs: settings::fault_signs(options).map_err(anyhow::Error::msg)?,
            supervisors,
        };
        let Identity { pod, lease_namespace, .. } = &identity;
        let elector = options
            .process
            .leader_elect
            .then(|| {
                Elector::new(direct.clone(), lease_namespace, &options.process.election_id, pod, &registry)
            })
            .transpose()?;
        let rate = options.process.rate().map(|(per_second, burst)| Rate { per_second, burst });
        let client = clients.bulk(rate, elector.as_ref().map(Elector::term))?;
        let job_settings = Arc::new(config.settings.clone());
        let controller =
            Controller { client, config, metrics: training_controller::Metrics::register(&registry)? };

        let address = Address { host: None, port: options.webhook.port };
        let listener =
            if options.webhook.is_on { Some(listen(&address, "webhook-server-port").await?) } else { None };
        let webhook =
            Webhook::start(direct, webhook_config(options, identity), job_settings, listener, &registry)?;
        let webhook = started.get_or_init(|| Arc::new(webhook)).clone();
        Ok(Operator { webhook, elector, controller })
    }
}

async fn serve_endpoints(
    options: &Options,
    registry: &Registry,
    webhook: Arc<OnceLock<Arc<Webhook>>>,
) -> anyhow::Result<()> {
    if let Some(address) = &options.process.health_address {
        let listener = listen(address, "health-probe-bind-address").await?;
        let is_ready = move || webhook.get().is_some_and(|webhook| webhook.is_ready());
        tokio::spawn(endpoints::serve(listener, move |path| endpoints::health(is_ready(), path)));
    }
    if let Some(address) = &options.process.metrics_address {
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let (listener, registry) = (listen(address, "metrics-bind-address").await?, registry.clone());
        tokio::spawn(endpoints::serve(listener, move |path| endpoints::metrics(&registry, path)));
    }
    Ok(())
}

fn webhook_config(options: &Options, identity: Identity) -> training_webhook::Config {
    training_webhook::Config {
        namespace: identity.namespace,
        pod: identity.pod,
        service: options.webhook.service.clone(),
        secret: options.webhook.secret.clone(),
        configuration: options.webhook.configuration.clone(),
        kinds: options.process.kubeflow_kinds(),
        lease: Some(options.webhook.lease).filter(|lease| !lease.is_zero()),
        cert_source: match options.webhook.cert_source {
            training_flags::CertSource::External => CertSource::External,
            training_flags::CertSource::Own => CertSource::Own(Lifetimes {
                leaf: options.webhook.leaf_lifetime,
                ca: options.webhook.ca_lifetime,
            }),
        },
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn catch() -> std::io::Result<Signals> {
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
