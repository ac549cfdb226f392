//! Reads the end of a failed container's log before a restart deletes it, and keeps it in the job's ConfigMap.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};
use training_api::resources::Resource;
use training_api::retry::Delays;
use training_plan::LogRequest;
use training_plan::kept_logs::{self, BYTES};

use crate::api::{Api, ApiError};
use crate::context::Context;
use crate::job::{JobKey, JobRef, escape};

/// For all of one status write's logs together. A restart waits for them.
const TIME_ALLOWED: Duration = Duration::from_millis(900);
/// A log can be asked for only by lines, and a progress bar makes a line of any length.
const FIRST_LINES: usize = 200;
const TRIES_TO_KEEP: u32 = 5;
const RETRIES: Delays = Delays::tripling(Duration::from_millis(300), Duration::from_secs(10));
/// A kubelet answers 200 with these when the container's log is gone.
const EXCUSES: [&str; 2] = ["unable to retrieve container logs", "failed to try resolving symlinks"];

/// One that cannot be read in time is empty. `earlier` were read for a status that was not stored, and are not read again.
pub(crate) async fn read(
    context: &Context,
    key: &JobKey,
    requests: Vec<LogRequest>,
    earlier: &[(LogRequest, String)],
) -> Vec<(LogRequest, String)> {
    let deadline = Instant::now() + TIME_ALLOWED;
    let reads = requests.into_iter().map(|request| async move {
        if let Some((_, log)) = earlier.iter().find(|(old, _)| old.is_for_same_log(&request)) {
            return (request, log.clone());
        }
        let mut log = Vec::new();
        let reading = async {
            let _slot = context.lookup_slots.take(&key.namespace).await;
            read_enough(&context.api, key, &request, &mut log).await
        };
        if let Err(error) = timeout_at(deadline, reading).await.map_err(ApiError::other).flatten() {
            tracing::debug!(namespace = &*key.namespace, pod = request.pod, %error, "cannot read the log");
        }
        let log = Some(into_text(&log)).filter(|log| !EXCUSES.iter().any(|excuse| log.starts_with(excuse)));
        (request, log.unwrap_or_default())
    });
    futures::future::join_all(reads).await
}

/// Asks for more lines until they fill the space. `log` always holds the last complete answer.
async fn read_enough(
    api: &Api,
    key: &JobKey,
    request: &LogRequest,
    log: &mut Vec<u8>,
) -> Result<(), ApiError> {
    let (path, container) = (key.path(Resource::Pod, &request.pod), escape(&request.container));
    let mut lines = FIRST_LINES;
    loop {
        let uri = format!("{path}/log?container={container}&previous={}&tailLines={lines}", request.previous);
        let (mut body, mut end) = (api.stream(&uri).await?, Vec::new());
        while let Some(frame) = body.frame().await {
            end.extend(frame.map_err(ApiError::boxed)?.into_data().unwrap_or_default());
            if end.len() > 2 * BYTES {
                end.drain(..end.len() - BYTES);
            }
        }
        *log = end;
        // A runtime stores a long line in parts of 16 KiB, and each counts as a line.
        let is_whole = log.iter().filter(|byte| **byte == b'\n').count() < lines / 2;
        if is_whole || log.len() >= BYTES || request.key.is_none() {
            return Ok(());
        }
        lines *= 2 * BYTES / log.len();
    }
}

fn into_text(log: &[u8]) -> String {
    let text = String::from_utf8_lossy(log);
    text[text.ceil_char_boundary(text.len().saturating_sub(BYTES))..].into()
}

pub(crate) fn start_keeping(context: &Arc<Context>, job: &JobRef, logs: Vec<(LogRequest, String)>) {
    let logs: Vec<_> = logs
        .into_iter()
        .filter_map(|(request, log)| Some((request.key?, log)))
        .filter(|(_, log)| !log.is_empty())
        .collect();
    if logs.is_empty() {
        return;
    }
    let (shared, job) = (context.clone(), job.clone());
    context.spawn(async move {
        for attempt in 1..=TRIES_TO_KEEP {
            let Err(error) = keep(&shared, &job, &logs).await else { return };
            if attempt == TRIES_TO_KEEP || error.code == 403 {
                let JobKey { namespace, name, .. } = &job.key;
                return tracing::warn!(namespace = &**namespace, job = &**name, %error, "cannot keep a failed pod's log");
            }
            sleep(RETRIES.after(attempt - 1).max(error.retry_after)).await;
        }
    });
}

async fn keep(context: &Context, job: &JobRef, logs: &[(String, String)]) -> Result<(), ApiError> {
    let key = &job.key;
    let _slot = context.lookup_slots.take(&key.namespace).await;
    let (collection, name) =
        (key.collection(Resource::ConfigMap), kept_logs::config_map_name(&key.name, &job.uid));
    let stored: Option<Value> = context.api.find(&collection, &name).await?;
    // By the latest status, for a later failure may have had its log kept meanwhile.
    let wanted = context.index.lock().get(key).and_then(|entry| {
        let known = entry.job().filter(|known| *known.metadata.uid == *job.uid)?;
        Some(Vec::from_iter(kept_logs::keys(&known.status)))
    });
    let Some(wanted) = wanted else { return Ok(()) };
    let (method, path) = match stored {
        Some(_) => (Method::PUT, key.path(Resource::ConfigMap, &name)),
        None => (Method::POST, collection),
    };
    let body = kept_logs::config_map((key.kind, &key.name, &job.uid), stored, &wanted, logs);
    context.api.write(method, &path, body).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_text_of_at_most_the_limit() {
        assert_eq!(into_text(b"cut \xe2\x82"), "cut \u{fffd}");
        let text = into_text(&[&vec![0xff; BYTES][..], b"the end"].concat());
        assert!((BYTES - 3..=BYTES).contains(&text.len()) && text.ends_with("the end"));
    }
}
