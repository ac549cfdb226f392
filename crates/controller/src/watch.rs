//! Lists and then watches one collection, for ever.
//!
//! kube's watcher starts a streaming list at resource version 0, which may serve a state older than
//! the last leader's writes, and has no fallback to paging. This one always starts from the present.

use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Api, ApiError, JSON, escape};
use crate::feeds::{Change, Feed, Item, Report};

const WATCH_SECONDS: u64 = 600;
/// The API server sends a bookmark every minute.
const SILENCE: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
const PAGE_SIZE: usize = 250;

/// Reads one object into its resource version and what the index keeps of it.
pub(crate) type Decode = fn(&str) -> serde_json::Result<(String, Item)>;

pub(crate) struct Watch {
    pub(crate) api: Api,
    pub(crate) feed: Feed,
    pub(crate) path: String,
    pub(crate) selector: &'static str,
    pub(crate) accept: &'static str,
    pub(crate) decode: Decode,
    pub(crate) reports: mpsc::Sender<Report>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    verb: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Bookmark {
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
    annotations: serde_json::Value,
}

#[derive(Default)]
struct Progress {
    /// Where to resume; `None` until a list is complete.
    version: Option<String>,
    uses_pages: bool,
}

impl Watch {
    pub(crate) async fn run(self) {
        let mut progress = Progress::default();
        let mut delay = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let ended = match progress.version {
                None if progress.uses_pages => self.list(&mut progress).await,
                _ => self.stream(&mut progress).await,
            };
            if began.elapsed() > LONGEST_RETRY {
                delay = FIRST_RETRY;
            }
            if let Err(error) = ended {
                // The version is too old or too new, or the collection itself has gone.
                if matches!(error.code, 403 | 404 | 410 | 504) {
                    progress.version = None;
                }
                if error.code != 410 {
                    self.report(vec![Change::Failed(error)]).await;
                }
            }
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = (delay * 2).min(LONGEST_RETRY);
        }
    }

    async fn report(&self, changes: Vec<Change>) {
        if !changes.is_empty() {
            // The receiver goes only when the whole controller does.
            let _ = self.reports.send(Report { feed: self.feed, changes }).await;
        }
    }

    fn uri(&self, query: &str) -> String {
        format!("{}?labelSelector={}&{query}", self.path, escape(self.selector))
    }

    fn read(&self, object: &RawValue) -> Option<(String, Item)> {
        let item = (self.decode)(object.get());
        item.inspect_err(
            |error| tracing::warn!(path = self.path, %error, "skipping an object that cannot be read"),
        )
        .ok()
    }

    async fn list(&self, progress: &mut Progress) -> Result<(), ApiError> {
        let began = Instant::now();
        let mut token = String::new();
        loop {
            let bytes = self
                .api
                .get(&self.uri(&format!("limit={PAGE_SIZE}&continue={}", escape(&token))), JSON)
                .await?;
            let page: Page = serde_json::from_slice(&bytes).map_err(ApiError::other)?;
            let mut changes = Vec::from_iter(token.is_empty().then_some(Change::ListBegan(began)));
            changes.extend(
                page.items.into_iter().flatten().filter_map(|object| Some(Change::Saw(self.read(object)?.1))),
            );
            token = page.metadata.r#continue;
            if token.is_empty() {
                changes.push(Change::ListEnded);
                progress.version = Some(page.metadata.resource_version);
            }
            self.report(changes).await;
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    async fn stream(&self, progress: &mut Progress) -> Result<(), ApiError> {
        let began = Instant::now();
        let start = match &progress.version {
            Some(version) => format!("resourceVersion={}", escape(version)),
            None => "sendInitialEvents=true&resourceVersionMatch=NotOlderThan".into(),
        };
        let seconds = WATCH_SECONDS + fastrand::u64(..WATCH_SECONDS);
        let uri = self.uri(&format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&{start}"));
        let streamed = self.follow(&uri, began, progress).await;
        // Servers without streaming lists refuse the parameters; an old etcd makes them fail later.
        if progress.version.is_none()
            && streamed.as_ref().is_err_and(|error| matches!(error.code, 400 | 422 | 500))
        {
            tracing::debug!(path = self.path, "the API server streams no lists, so they are read in pages");
            progress.uses_pages = true;
            return self.list(progress).await;
        }
        streamed
    }

    async fn follow(&self, uri: &str, began: Instant, progress: &mut Progress) -> Result<(), ApiError> {
        let mut body = self.api.open(Method::GET, uri, self.accept, Vec::new()).await?;
        self.report(vec![if progress.version.is_none() {
            Change::ListBegan(began)
        } else {
            Change::Resumed
        }])
        .await;
        let mut unread = Vec::new();
        while let Some(frame) = timeout(SILENCE, body.frame()).await.map_err(ApiError::other)? {
            let Ok(data) = frame.map_err(ApiError::other)?.into_data() else { continue };
            let mut changes = Vec::new();
            let mut failure = Ok(());
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &data) {
                let line = if unread.is_empty() {
                    &data[start..end]
                } else {
                    unread.extend_from_slice(&data[start..end]);
                    &unread
                };
                failure = self.read_line(line, progress).map(|change| changes.extend(change));
                (unread, start) = (Vec::new(), end + 1);
                if failure.is_err() {
                    break;
                }
            }
            unread.extend_from_slice(&data[start..]);
            self.report(changes).await;
            failure?;
        }
        Ok(())
    }

    fn read_line(&self, line: &[u8], progress: &mut Progress) -> Result<Option<Change>, ApiError> {
        let line: Line = serde_json::from_slice(line).map_err(ApiError::other)?;
        let is_listing = progress.version.is_none();
        match line.verb {
            "ERROR" => Err(serde_json::from_str(line.object.get()).unwrap_or_else(ApiError::other)),
            "BOOKMARK" => {
                let position =
                    serde_json::from_str::<Bookmark>(line.object.get()).map_err(ApiError::other)?.metadata;
                let ends_list = is_listing && position.annotations["k8s.io/initial-events-end"] == "true";
                if ends_list || !is_listing {
                    progress.version = Some(position.resource_version);
                }
                Ok(ends_list.then_some(Change::ListEnded))
            }
            verb => Ok(self.read(line.object).map(|(version, item)| {
                if !is_listing {
                    progress.version = Some(version);
                }
                if verb == "DELETED" { Change::Lost(item) } else { Change::Saw(item) }
            })),
        }
    }
}
