//! Keeps each subject up to date for as long as some page asks for it. All pages share one set of watches.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::job::JobAddress;
use super::link::{self, Link};
use super::publisher::{Publisher, Snapshot, Trouble, TroubleKind};
use super::{job, jobs, ranks};
use crate::cluster::Cluster;
use crate::nodes;

const RETRY_PAUSE: Duration = Duration::from_secs(2);
const NODES_INTERVAL: Duration = Duration::from_secs(5);
/// After this long, a request is answered with neither data nor trouble.
const WAIT_FOR_FIRST: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// Of a namespace, or of all.
    Jobs(Option<String>),
    Job(JobAddress),
    Ranks(JobAddress),
    /// With the operator's namespace, if the user has named it.
    Nodes(Option<String>),
}

impl Subject {
    /// The list of jobs is dear to read and cheap to keep. Ranks are asked again and again.
    fn kept_unseen_for(&self) -> Duration {
        Duration::from_secs(if matches!(self, Subject::Jobs(_)) { 300 } else { 15 })
    }

    async fn follow(&self, cluster: &Cluster, publisher: &Publisher) -> anyhow::Result<Infallible> {
        match self {
            Subject::Jobs(namespace) => jobs::follow(cluster, namespace.as_deref(), publisher).await,
            Subject::Job(address) => job::follow(cluster, address, publisher).await,
            Subject::Ranks(address) => ranks::follow(cluster, address, publisher).await,
            Subject::Nodes(namespace) => loop {
                publisher
                    .publish(Ok(nodes::list(&cluster.client, namespace.as_deref(), Timestamp::now()).await?));
                sleep(NODES_INTERVAL).await;
            },
        }
    }
}

/// Each subject's latest snapshot, and when a page last asked for it.
type Running = HashMap<Subject, (watch::Receiver<Snapshot>, Instant)>;

#[derive(Clone)]
pub(super) struct Feeds {
    link: Arc<Link>,
    running: Arc<Mutex<Running>>,
}

impl Feeds {
    pub(super) fn new(link: Link) -> Feeds {
        Feeds { link: link.into(), running: Arc::default() }
    }

    pub(super) fn cluster(&self) -> Cluster {
        self.link.cluster()
    }

    pub(super) fn subscribe(&self, subject: Subject) -> watch::Receiver<Snapshot> {
        let mut running = self.running.lock();
        let (receiver, asked) = running.entry(subject).or_insert_with_key(|subject| {
            let (sender, receiver) = watch::channel(Snapshot::default());
            tokio::spawn(self.clone().feed(subject.clone(), Publisher(sender)));
            (receiver, Instant::now())
        });
        *asked = Instant::now();
        receiver.clone()
    }

    pub(super) async fn latest(&self, subject: Subject) -> Snapshot {
        let mut receiver = self.subscribe(subject);
        _ = timeout(WAIT_FOR_FIRST, receiver.wait_for(|it| it.data.is_some() || it.trouble.is_some())).await;
        receiver.borrow().clone()
    }

    async fn feed(self, subject: Subject, publisher: Publisher) {
        tokio::select! {
            () = self.forget_when_unseen(&subject) => {}
            never = self.follow_through_troubles(&subject, &publisher) => match never {},
        }
    }

    async fn forget_when_unseen(&self, subject: &Subject) {
        loop {
            sleep(RETRY_PAUSE).await;
            let mut running = self.running.lock();
            if running.get(subject).is_none_or(|(_, asked)| asked.elapsed() > subject.kept_unseen_for()) {
                running.remove(subject);
                return;
            }
        }
    }

    async fn follow_through_troubles(&self, subject: &Subject, publisher: &Publisher) -> Infallible {
        loop {
            let cluster = self.cluster();
            let Err(error) = tokio::select! {
                end = subject.follow(&cluster, publisher) => end,
                end = link::until_lost(&cluster) => end,
            };
            let trouble = Trouble::of(&error);
            let needs_credentials = trouble.kind == TroubleKind::Unauthorized;
            publisher.interrupt(trouble);
            sleep(RETRY_PAUSE).await;
            if needs_credentials {
                self.link.renew().await;
            }
        }
    }
}
