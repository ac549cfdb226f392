//! The life of the operator: start, serve, lead, stop.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow};
use prometheus::Registry;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};
use training_controller::client::{Bulk, Clients};
use training_controller::election::Elector;
use training_webhook::Webhook;

use crate::endpoints::{self, Address};
use crate::flags::Options;
use crate::settings::{self, Identity};

pub(crate) fn run(options: &Options) -> ExitCode {
    crate::log::init(&options.log);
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
        let identity = Identity::new(&cluster);
        let registry = Registry::new();
        let started = Arc::new(OnceLock::new());
        serve_endpoints(options, &registry, started.clone()).await?;

        let clients = Clients::new(cluster, &registry)?;
        let direct = clients.direct()?;
        let config = training_controller::Config {
            kinds: options.kinds(),
            namespace: settings::watched_namespace(options),
            threads: options.threads,
            settings: settings::resolve(options, &identity, &direct).await?,
        };
        let Identity { pod, lease_namespace, .. } = &identity;
        let elector = options
            .leader_elect
            .then(|| Elector::new(direct.clone(), lease_namespace, &options.election_id, pod, &registry))
            .transpose()?;
        let client = clients.bulk(options.rate(), elector.as_ref().map(Elector::term))?;
        let controller =
            Controller { client, config, metrics: training_controller::Metrics::register(&registry)? };

        let address = Address { host: None, port: options.webhook_port };
        let listener =
            if options.webhook { Some(address.listen("webhook-server-port").await?) } else { None };
        let webhook = Webhook::start(direct, webhook_config(options, identity), listener, &registry)?;
        let webhook = started.get_or_init(|| Arc::new(webhook)).clone();
        Ok(Operator { webhook, elector, controller })
    }
}

async fn serve_endpoints(
    options: &Options,
    registry: &Registry,
    webhook: Arc<OnceLock<Arc<Webhook>>>,
) -> anyhow::Result<()> {
    if let Some(address) = &options.health_address {
        let listener = address.listen("health-probe-bind-address").await?;
        let is_ready = move || webhook.get().is_some_and(|webhook| webhook.is_ready());
        tokio::spawn(endpoints::serve(listener, move |path| endpoints::health(is_ready(), path)));
    }
    if let Some(address) = &options.metrics_address {
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let (listener, registry) = (address.listen("metrics-bind-address").await?, registry.clone());
        tokio::spawn(endpoints::serve(listener, move |path| endpoints::metrics(&registry, path)));
    }
    Ok(())
}

fn webhook_config(options: &Options, identity: Identity) -> training_webhook::Config {
    training_webhook::Config {
        namespace: identity.namespace,
        pod: identity.pod,
        service: options.webhook_service.clone(),
        secret: options.webhook_secret.clone(),
        configuration: options.webhook_configuration.clone(),
        kinds: options.kinds(),
        lease: options.webhook_lease,
        cert_source: options.cert_source(),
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
