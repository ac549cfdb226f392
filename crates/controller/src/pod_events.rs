//! Reads the latest Event of a pod that does not start, where alone its kubelet says why.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use training_api::resources::Resource;
use training_plan::{Metadata, PodEvent};

use crate::api::List;
use crate::context::Context;
use crate::entry::Entry;
use crate::job::escape;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredEvent {
    metadata: Metadata,
    r#type: String,
    reason: String,
    message: String,
    last_timestamp: Option<Timestamp>,
}

pub(crate) fn start_reading(context: &Arc<Context>, entry: &mut Entry, pod_uid: Box<str>) {
    if !entry.begin_reading_pod_events() {
        return;
    }
    let (shared, key) = (context.clone(), entry.key().clone());
    context.spawn(async move {
        let _slot = shared.lookup_slots.take(&key.namespace).await;
        let uri = format!(
            "{}?fieldSelector=involvedObject.uid%3D{}",
            key.collection(Resource::Event),
            escape(&pod_uid)
        );
        let events = shared.api.get::<List<StoredEvent>>(&uri).await.ok().and_then(|list| list.items);
        let StoredEvent { reason, message, .. } = latest(events.unwrap_or_default());
        if let Some(entry) = shared.index.lock().get(&key) {
            entry.read_pod_event(PodEvent { pod_uid, reason, message, read_at: shared.now() });
        }
    });
}

/// The pod has its node, so what the scheduler said is past.
fn latest(events: Vec<StoredEvent>) -> StoredEvent {
    let events =
        events.into_iter().filter(|event| !matches!(&*event.reason, "Scheduled" | "FailedScheduling"));
    let order = |event: &StoredEvent| {
        (event.last_timestamp.or(event.metadata.creation_timestamp), event.r#type == "Warning")
    };
    events.max_by_key(order).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_word_of_the_kubelet_counts_and_a_warning_wins_a_tie() {
        type Events = &'static [(i64, &'static str, &'static str)];
        let cases: [(Events, &str); 4] = [
            (&[(1, "Warning", "FailedMount"), (2, "Normal", "Pulling")], "Pulling"),
            (&[(2, "Warning", "FailedMount"), (2, "Normal", "SuccessfulAttachVolume")], "FailedMount"),
            (&[(1, "Warning", "FailedMount"), (3, "Warning", "FailedScheduling")], "FailedMount"),
            (&[(1, "Normal", "Scheduled")], ""),
        ];
        for (events, expected) in cases {
            let events = events.iter().map(|&(second, kind, reason)| StoredEvent {
                r#type: kind.into(),
                reason: reason.into(),
                last_timestamp: Timestamp::from_second(second).ok(),
                ..StoredEvent::default()
            });
            assert_eq!(latest(events.collect()).reason, expected);
        }
    }
}
