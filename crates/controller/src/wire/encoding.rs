//! The two forms in which the API server sends lists, watches and errors.

use bytes::{Buf, Bytes};
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::proto::{self, look_up, text};
use crate::api::{ApiError, JSON};

const ENDS_LIST: &str = "k8s.io/initial-events-end";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Encoding {
    Json,
    /// Only built-in types have it. The API server encodes each change so for its own controllers
    /// anyway, and reuses that.
    Protobuf,
}

pub(crate) enum WatchEvent {
    Saw(Bytes),
    Lost(Bytes),
    Bookmark { version: String, ends_list: bool },
    Failed(ApiError),
}

pub(crate) struct Page {
    pub(crate) version: String,
    /// Empty on the last page.
    pub(crate) next: String,
    pub(crate) items: Vec<Bytes>,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    #[serde(rename = "type")]
    verb: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// A list, or a bookmark.
#[derive(Deserialize)]
struct JsonPage<'a> {
    metadata: JsonPosition,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonPosition {
    resource_version: String,
    r#continue: String,
    annotations: serde_json::Value,
}

impl Encoding {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Encoding::Json => JSON,
            Encoding::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    /// Takes the first event off a watch's stream, if all of it has arrived.
    pub(crate) fn take_frame(self, unread: &mut Bytes) -> Option<Bytes> {
        let (start, end) = match self {
            Encoding::Json => (0, memchr::memchr(b'\n', unread)? + 1),
            Encoding::Protobuf => (4, (u32::from_be_bytes(*unread.first_chunk()?) as usize).checked_add(4)?),
        };
        let mut frame = (end <= unread.len()).then(|| unread.split_to(end))?;
        frame.advance(start);
        Some(frame)
    }

    pub(crate) fn event(self, frame: Bytes) -> anyhow::Result<WatchEvent> {
        let (verb, object) = match self {
            Encoding::Json => {
                let JsonEvent { verb, object } = serde_json::from_slice(&frame)?;
                (frame.slice_ref(verb.as_bytes()), frame.slice_ref(object.get().as_bytes()))
            }
            Encoding::Protobuf => {
                let event = proto::WatchEvent::decode(frame)?;
                (event.verb, proto::open(event.object.raw)?)
            }
        };
        Ok(match &*verb {
            b"ERROR" => WatchEvent::Failed(self.status(object)?),
            b"BOOKMARK" => self.bookmark(object)?,
            b"DELETED" => WatchEvent::Lost(object),
            _ => WatchEvent::Saw(object),
        })
    }

    pub(crate) fn page(self, reply: Bytes) -> anyhow::Result<Page> {
        Ok(match self {
            Encoding::Json => {
                let JsonPage { metadata, items } = serde_json::from_slice(&reply)?;
                let items = items.into_iter().flatten().map(|item| reply.slice_ref(item.get().as_bytes()));
                Page { version: metadata.resource_version, next: metadata.r#continue, items: items.collect() }
            }
            Encoding::Protobuf => {
                let proto::List { metadata, items } = proto::List::decode(proto::open(reply)?)?;
                Page {
                    version: text(&metadata.resource_version).into(),
                    next: text(&metadata.next_page).into(),
                    items,
                }
            }
        })
    }

    fn bookmark(self, object: Bytes) -> anyhow::Result<WatchEvent> {
        let (version, ends_list) = match self {
            Encoding::Json => {
                let JsonPage { metadata, .. } = serde_json::from_slice(&object)?;
                (metadata.resource_version, metadata.annotations[ENDS_LIST] == "true")
            }
            Encoding::Protobuf => {
                let proto::Object { metadata } = proto::Object::decode(object)?;
                let ends_list =
                    look_up(&metadata.annotations, ENDS_LIST).is_some_and(|value| value == "true");
                (text(&metadata.resource_version).into(), ends_list)
            }
        };
        Ok(WatchEvent::Bookmark { version, ends_list })
    }

    fn status(self, object: Bytes) -> anyhow::Result<ApiError> {
        Ok(match self {
            Encoding::Json => serde_json::from_slice(&object)?,
            Encoding::Protobuf => {
                let proto::Status { code, reason, message } = proto::Status::decode(object)?;
                ApiError {
                    code: code.try_into()?,
                    reason: text(&reason).into(),
                    message: text(&message).into(),
                }
            }
        })
    }
}

/// The error in the body of a refusal, in whichever encoding. A proxy's may be neither.
pub(crate) fn refusal(body: Bytes) -> Option<ApiError> {
    match proto::open(body.clone()) {
        Ok(status) => Encoding::Protobuf.status(status).ok(),
        Err(_) => Encoding::Json.status(body).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_when_all_of_it_has_arrived() {
        let cases: [(Encoding, &[u8], [&str; 2]); 2] = [
            (Encoding::Json, b"one\nthree\n", ["one\n", "three\n"]),
            (Encoding::Protobuf, b"\0\0\0\x03one\0\0\0\x05th\nee", ["one", "th\nee"]),
        ];
        for (encoding, stream, expected) in cases {
            for cut in 0..=stream.len() {
                let (mut unread, mut frames) = (Bytes::new(), Vec::new());
                for chunk in [&stream[..cut], &stream[cut..]] {
                    unread = [&unread, chunk].concat().into();
                    frames.extend(std::iter::from_fn(|| encoding.take_frame(&mut unread)));
                }
                assert_eq!(
                    (frames, unread),
                    (expected.map(Bytes::from).into(), Bytes::new()),
                    "{encoding:?} {cut}"
                );
            }
        }
    }

    #[test]
    fn a_refusal_is_read_in_either_encoding() {
        let protobuf = b"k8s\0\x0a\x0c\x0a\x02v1\x12\x06Status\x12\x0d\x1a\x02no\x22\x04Gone\x30\x9a\x03";
        let json = br#"{"kind": "Status", "message": "no", "reason": "Gone", "code": 410}"#;
        for body in [&protobuf[..], json] {
            let error = refusal(Bytes::from_static(body)).unwrap();
            assert_eq!((error.code, &*error.reason, &*error.message), (410, "Gone", "no"));
        }
        assert!(refusal("<html>Bad Gateway".into()).is_none());
    }
}
