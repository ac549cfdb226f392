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

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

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

pub(crate) async fn follow<K>(api: Api<K>, name: String, seen: watch::Sender<Seen<K>>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut pause = FIRST_PAUSE;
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
            pause = FIRST_PAUSE;
        };
        if let watcher::Error::InitialListFailed(error) = error {
            if matches!(&error, kube::Error::Api(status) if status.is_forbidden()) {
                seen.send_replace(Seen::Forbidden);
            }
            if pause == FIRST_PAUSE {
                warn!(kind = %K::kind(&()), name, error = crate::describe(error), "cannot watch; will keep trying");
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        tokio::time::sleep(pause.max(Duration::from_secs(1))).await;
    }
}
