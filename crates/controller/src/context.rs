//! What the controller's tasks share. They run on one thread, and none holds a lock across an await.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use training_api::Kind;
use training_plan::nodes::{FaultSigns, Lesson};
use training_plan::{Cluster, Settings};

use crate::api::Api;
use crate::client::Bulk;
use crate::events::Recorder;
use crate::index::{Index, Queue};
use crate::metrics::Metrics;
use crate::slots::Slots;

/// One namespace gets half of these, which is more than one job may take.
const WRITE_SLOTS: usize = 48;
const LOOKUP_SLOTS: usize = 32;

pub struct Config {
    pub kinds: Vec<Kind>,
    /// The one namespace to watch; `None` means all.
    pub namespace: Option<String>,
    /// For each kind.
    pub status_writes_in_flight: usize,
    pub settings: Settings,
    pub own_namespace: String,
    /// The name of the ConfigMap with what is remembered of nodes.
    pub node_memory: String,
    pub fault_signs: FaultSigns,
    /// Absent if no pod can have a supervisor.
    pub supervisors: Option<PortConfig>,
}

/// The port for supervisors.
pub struct PortConfig {
    pub port: u16,
    /// Where the Secret with the key is.
    pub namespace: String,
    pub secret: String,
}

pub(crate) struct Context {
    pub(crate) config: Config,
    pub(crate) api: Api,
    pub(crate) index: Mutex<Index>,
    pub(crate) cluster: Mutex<Cluster>,
    /// What the cluster's memory of nodes has, and its ConfigMap does not.
    pub(crate) unstored_lessons: Mutex<Vec<Lesson>>,
    pub(crate) events: Recorder,
    pub(crate) metrics: Metrics,
    pub(crate) status_slots: HashMap<Kind, Slots>,
    /// By `Lane`, so that deletes never wait behind creates.
    pub(crate) write_slots: [Slots; 2],
    /// For logs and for the Events of pods.
    pub(crate) lookup_slots: Slots,
    pub(crate) stop: CancellationToken,
}

impl Context {
    pub(crate) fn new(client: Bulk, config: Config, metrics: Metrics) -> (Context, Vec<Queue>) {
        let status_writes = config.status_writes_in_flight.max(1);
        config.kinds.iter().for_each(|kind| metrics.enable(*kind, status_writes));
        let (index, queues) = Index::new(&config.kinds, metrics.clone());
        let (api, stop) = (Api(client), CancellationToken::new());
        let context = Context {
            index: Mutex::new(index),
            cluster: Mutex::new(Cluster {
                settings: Arc::new(config.settings.clone()),
                opening_port_since: config.supervisors.is_some().then(|| api.0.now()),
                ..Cluster::default()
            }),
            unstored_lessons: Mutex::default(),
            events: Recorder::new(api.clone(), &metrics, stop.clone()),
            status_slots: config.kinds.iter().map(|kind| (*kind, Slots::new(status_writes))).collect(),
            write_slots: [Slots::new(WRITE_SLOTS), Slots::new(WRITE_SLOTS)],
            lookup_slots: Slots::new(LOOKUP_SLOTS),
            config,
            api,
            metrics,
            stop,
        };
        (context, queues)
    }

    /// By the API server's clock.
    pub(crate) fn now(&self) -> Timestamp {
        self.api.0.now()
    }

    /// The task ends with the controller at the latest.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}
