//! Watches one object by name, which a Role limited by `resourceNames` allows.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;
use training_api::retry::Delays;

const PAUSES: Delays = Delays::doubling(Duration::from_secs(1), Duration::from_secs(8));

#[derive(Clone)]
pub(crate) enum Seen<K> {
    NotYet,
    Forbidden,
    Absent,
    Present(Arc<K>),
}

impl<K> Seen<K> {
    pub(crate) fn object(&self) -> Option<Arc<K>> {
        match self {
            Seen::Present(object) => Some(object.clone()),
            _ => None,
        }
    }
}

pub(crate) async fn publish_changes<K>(api: Api<K>, name: String, seen: watch::Sender<Seen<K>>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut failed_lists: u32 = 0;
    // Each error starts over with a list, so that a watch that cannot resume leaves nothing stale.
    loop {
        let mut changes = pin!(watcher::watch_object(api.clone(), &name));
        let error = loop {
            match changes.next().await {
                Some(Ok(object)) => {
                    seen.send_replace(object.map_or(Seen::Absent, |object| Seen::Present(Arc::new(object))));
                }
                Some(Err(error)) => break error,
                None => return,
            }
            failed_lists = 0;
        };
        if let watcher::Error::InitialListFailed(error) = error {
            if matches!(&error, kube::Error::Api(status) if status.is_forbidden()) {
                seen.send_replace(Seen::Forbidden);
            }
            if failed_lists == 0 {
                warn!(kind = %K::kind(&()), name, error = crate::describe(error), "cannot watch; will keep trying");
            }
            failed_lists = failed_lists.saturating_add(1);
        }
        // The first two tries are a second apart.
        tokio::time::sleep(PAUSES.after(failed_lists.saturating_sub(2))).await;
    }
}
