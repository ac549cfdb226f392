//! The changes of some objects: by a watch, or by asking again and again if the user may not watch.

use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Error, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::cluster::{explain, refusal_code};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// `read` returns all the objects. It is called only after the API server has forbidden the list or the watch.
pub(super) fn changes<K, Read, Answer>(
    api: Api<K>,
    config: watcher::Config,
    read: Read,
) -> BoxStream<'static, watcher::Result<Event<K>>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    Read: Fn() -> Answer + Send + 'static,
    Answer: Future<Output = kube::Result<Vec<K>>> + Send + 'static,
{
    let is_allowed = |event: &watcher::Result<_>| {
        let (Err(Error::InitialListFailed(cause)) | Err(Error::WatchStartFailed(cause))) = event else {
            return future::ready(!matches!(event, Err(Error::WatchError(status)) if status.code == 403));
        };
        future::ready(refusal_code(cause) != Some(403))
    };
    let polls = stream::repeat_with(read).then(|answer| async {
        tokio::time::sleep(POLL_INTERVAL).await;
        stream::iter(match answer.await {
            Ok(objects) => {
                let listed = objects.into_iter().map(Event::InitApply);
                [Event::Init].into_iter().chain(listed).chain([Event::InitDone]).map(Ok).collect()
            }
            Err(error) => vec![Err(Error::InitialListFailed(error))],
        })
    });
    watcher(api, config).default_backoff().take_while(is_allowed).chain(polls.flatten()).boxed()
}

/// The HTTP status with which the API server refused, if it did, and a sentence for people.
pub(super) fn code_and_reason(error: &Error) -> (Option<u16>, String) {
    match error {
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause) => {
            (refusal_code(cause), explain(cause))
        }
        Error::WatchError(status) => (Some(status.code), status.message.clone()),
        other => (None, other.to_string()),
    }
}
