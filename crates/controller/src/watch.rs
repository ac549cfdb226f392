//! Lists and then watches one collection, for ever.
//!
//! kube's watcher starts a streaming list at resource version 0, which may serve a state older than
//! the last leader's writes, and has no fallback to paging. This one always starts from the present.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::Method;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Api, ApiError, escape};
use crate::feeds::{Change, Feed, Item, Report};
use crate::wire::{Decoded, Encoding, WatchEvent};

const WATCH_SECONDS: u64 = 600;
/// The API server sends a bookmark every minute.
const SILENCE: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
const PAGE_SIZE: usize = 250;

pub(crate) type Decode = fn(Bytes) -> Decoded;

pub(crate) struct Watch {
    pub(crate) api: Api,
    pub(crate) feed: Feed,
    pub(crate) path: String,
    pub(crate) selector: &'static str,
    pub(crate) encoding: Encoding,
    pub(crate) decode: Decode,
    pub(crate) reports: mpsc::Sender<Report>,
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

    fn read(&self, object: Bytes) -> Option<(String, Item)> {
        let item = (self.decode)(object);
        item.inspect_err(
            |error| tracing::warn!(path = self.path, %error, "skipping an object that cannot be read"),
        )
        .ok()
    }

    async fn list(&self, progress: &mut Progress) -> Result<(), ApiError> {
        let began = Instant::now();
        let mut token = String::new();
        loop {
            let uri = self.uri(&format!("limit={PAGE_SIZE}&continue={}", escape(&token)));
            let reply = self.api.get(&uri, self.encoding.media_type()).await?;
            let page = self.encoding.page(reply).map_err(ApiError::other)?;
            let mut changes = Vec::from_iter(token.is_empty().then_some(Change::ListBegan(began)));
            changes
                .extend(page.items.into_iter().filter_map(|object| Some(Change::Saw(self.read(object)?.1))));
            token = page.next;
            if token.is_empty() {
                changes.push(Change::ListEnded);
                progress.version = Some(page.version);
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
        let mut body = self.api.open(Method::GET, uri, self.encoding.media_type(), Vec::new()).await?;
        self.report(vec![if progress.version.is_none() {
            Change::ListBegan(began)
        } else {
            Change::Resumed
        }])
        .await;
        let mut unread = Bytes::new();
        while let Some(chunk) = timeout(SILENCE, body.frame()).await.map_err(ApiError::other)? {
            let Ok(chunk) = chunk.map_err(ApiError::boxed)?.into_data() else { continue };
            unread = join(unread, chunk);
            let mut changes = Vec::new();
            let outcome = std::iter::from_fn(|| self.encoding.take_frame(&mut unread))
                .try_for_each(|frame| self.read_event(frame, progress).map(|change| changes.extend(change)));
            if unread.is_empty() {
                // Even an empty slice keeps its whole buffer alive.
                unread = Bytes::new();
            }
            self.report(changes).await;
            outcome?;
        }
        Ok(())
    }

    fn read_event(&self, frame: Bytes, progress: &mut Progress) -> Result<Option<Change>, ApiError> {
        let is_listing = progress.version.is_none();
        let (object, change): (_, fn(Item) -> Change) =
            match self.encoding.event(frame).map_err(ApiError::other)? {
                WatchEvent::Failed(error) => return Err(error),
                WatchEvent::Bookmark { version, ends_list } => {
                    if ends_list || !is_listing {
                        progress.version = Some(version);
                    }
                    return Ok((ends_list && is_listing).then_some(Change::ListEnded));
                }
                WatchEvent::Saw(object) => (object, Change::Saw),
                WatchEvent::Lost(object) => (object, Change::Lost),
            };
        Ok(self.read(object).map(|(version, item)| {
            if !is_listing {
                progress.version = Some(version);
            }
            change(item)
        }))
    }
}

fn join(unread: Bytes, chunk: Bytes) -> Bytes {
    if unread.is_empty() {
        return chunk;
    }
    let mut joined = BytesMut::from(unread);
    joined.extend_from_slice(&chunk);
    joined.freeze()
}
