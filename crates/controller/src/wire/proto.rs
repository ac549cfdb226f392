//! The fields that we read of Kubernetes' protobuf messages. The tags are those of its `generated.proto`.
//!
//! Text is kept as bytes: Go does not check that a string is UTF-8, and one bad byte must not hide a pod.

use std::borrow::Cow;

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;

/// Every whole object starts so.
const MAGIC: &[u8] = b"k8s\0";

pub(super) fn text(bytes: &Bytes) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

pub(super) fn timestamp(time: Option<Time>) -> Option<Timestamp> {
    Timestamp::from_second(time?.seconds?).ok()
}

/// The message inside a whole object.
pub(super) fn open(object: Bytes) -> anyhow::Result<Bytes> {
    anyhow::ensure!(object.starts_with(MAGIC), "the API server's reply is not protobuf");
    Ok(Unknown::decode(object.slice(MAGIC.len()..))?.raw)
}

#[derive(Message)]
struct Unknown {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

#[derive(Message)]
pub(super) struct WatchEvent {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) verb: Bytes,
    #[prost(message, required, tag = "2")]
    pub(super) object: RawExtension,
}

#[derive(Message)]
pub(super) struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) raw: Bytes,
}

#[derive(Message)]
pub(super) struct Status {
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) message: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) reason: Bytes,
    #[prost(int32, tag = "6")]
    pub(super) code: i32,
}

/// A list of any type.
#[derive(Message)]
pub(super) struct List {
    #[prost(message, required, tag = "1")]
    pub(super) metadata: ListMeta,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(super) items: Vec<Bytes>,
}

#[derive(Message)]
pub(super) struct ListMeta {
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) resource_version: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) next_page: Bytes,
}

/// An object of any type.
#[derive(Message)]
pub(super) struct Object {
    #[prost(message, required, tag = "1")]
    pub(super) metadata: ObjectMeta,
}

#[derive(Message)]
pub(super) struct ObjectMeta {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) namespace: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub(super) uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub(super) resource_version: Bytes,
    #[prost(message, tag = "8")]
    pub(super) creation_timestamp: Option<Time>,
    #[prost(message, tag = "9")]
    pub(super) deletion_timestamp: Option<Time>,
    #[prost(int64, tag = "10")]
    pub(super) deletion_grace_period_seconds: i64,
    #[prost(message, repeated, tag = "11")]
    pub(super) labels: Vec<Entry>,
    #[prost(message, repeated, tag = "12")]
    pub(super) annotations: Vec<Entry>,
    #[prost(message, repeated, tag = "13")]
    pub(super) owner_references: Vec<OwnerReference>,
}

/// One entry of a map.
#[derive(Message)]
pub(super) struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) value: Bytes,
}

pub(super) fn look_up<'a>(map: &'a [Entry], key: &str) -> Option<Cow<'a, str>> {
    map.iter().find(|entry| entry.key == key).map(|entry| text(&entry.value))
}

#[derive(Message)]
pub(super) struct OwnerReference {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) kind: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) uid: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub(super) api_version: Bytes,
    #[prost(bool, tag = "6")]
    pub(super) controller: bool,
}

/// A time that was never set is present, and empty.
#[derive(Clone, Copy, Message)]
pub(super) struct Time {
    #[prost(int64, optional, tag = "1")]
    pub(super) seconds: Option<i64>,
}

#[derive(Message)]
pub(super) struct Pod {
    #[prost(message, required, tag = "1")]
    pub(super) metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    pub(super) spec: PodSpec,
    #[prost(message, required, tag = "3")]
    pub(super) status: PodStatus,
}

#[derive(Message)]
pub(super) struct PodSpec {
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) restart_policy: Bytes,
    #[prost(int64, optional, tag = "5")]
    pub(super) active_deadline_seconds: Option<i64>,
    #[prost(bytes = "bytes", tag = "10")]
    pub(super) node_name: Bytes,
    #[prost(message, repeated, tag = "20")]
    pub(super) init_containers: Vec<Container>,
}

#[derive(Message)]
pub(super) struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) name: Bytes,
    #[prost(bytes = "bytes", tag = "24")]
    pub(super) restart_policy: Bytes,
}

#[derive(Message)]
pub(super) struct PodStatus {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub(super) conditions: Vec<PodCondition>,
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) message: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) reason: Bytes,
    #[prost(message, repeated, tag = "8")]
    pub(super) container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    pub(super) init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Message)]
pub(super) struct PodCondition {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) kind: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) status: Bytes,
    #[prost(message, tag = "4")]
    pub(super) last_transition_time: Option<Time>,
    #[prost(bytes = "bytes", tag = "5")]
    pub(super) reason: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub(super) message: Bytes,
}

#[derive(Message)]
pub(super) struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) name: Bytes,
    #[prost(message, required, tag = "2")]
    pub(super) state: ContainerState,
    #[prost(int32, tag = "5")]
    pub(super) restart_count: i32,
}

#[derive(Message)]
pub(super) struct ContainerState {
    #[prost(message, tag = "1")]
    pub(super) waiting: Option<Waiting>,
    #[prost(message, tag = "2")]
    pub(super) running: Option<()>,
    #[prost(message, tag = "3")]
    pub(super) terminated: Option<Terminated>,
}

#[derive(Message)]
pub(super) struct Waiting {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) reason: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) message: Bytes,
}

#[derive(Message)]
pub(super) struct Terminated {
    #[prost(int32, tag = "1")]
    pub(super) exit_code: i32,
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) reason: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) message: Bytes,
    #[prost(message, tag = "6")]
    pub(super) finished_at: Option<Time>,
}
