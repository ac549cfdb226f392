//! What the page is told of a subject: the latest data, and what keeps newer from coming.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::cluster::explain;
use crate::job::shell::MayNotExec;
use crate::nodes::OperatorUnknown;

#[derive(Clone, Default, Serialize)]
pub(super) struct Snapshot {
    pub data: Option<Arc<RawValue>>,
    /// When the data was current.
    pub time: Timestamp,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Serialize)]
pub(super) struct Trouble {
    pub kind: TroubleKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum TroubleKind {
    Unreachable,
    Unauthorized,
    Forbidden,
    OperatorUnknown,
    Other,
}

impl Trouble {
    pub(super) fn of(error: &anyhow::Error) -> Trouble {
        let of_client = error.chain().find_map(|cause| match cause.downcast_ref::<kube::Error>()? {
            kube::Error::Api(status) if status.code == 401 => Some(TroubleKind::Unauthorized),
            kube::Error::Api(status) if status.code == 403 => Some(TroubleKind::Forbidden),
            kube::Error::Auth(_) => Some(TroubleKind::Unauthorized),
            kube::Error::Service(_) | kube::Error::HyperError(_) => Some(TroubleKind::Unreachable),
            _ => None,
        });
        let kind = match of_client {
            None | Some(TroubleKind::Forbidden) if error.is::<OperatorUnknown>() => {
                TroubleKind::OperatorUnknown
            }
            Some(kind) => kind,
            None if error.is::<tokio::time::error::Elapsed>() => TroubleKind::Unreachable,
            None if error.is::<MayNotExec>() => TroubleKind::Forbidden,
            None => TroubleKind::Other,
        };
        Trouble { kind, message: explain(error.as_ref()) }
    }
}

impl Snapshot {
    pub(super) fn of(outcome: anyhow::Result<impl Serialize>) -> Snapshot {
        let time = Timestamp::now();
        match outcome.and_then(|data| Ok(serde_json::value::to_raw_value(&data)?)) {
            Ok(data) => Snapshot { data: Some(data.into()), time, trouble: None },
            Err(error) => Snapshot { data: None, time, trouble: Some(Trouble::of(&error)) },
        }
    }
}

pub(super) struct Publisher(pub watch::Sender<Snapshot>);

impl Publisher {
    /// It replaces all that was known.
    pub(super) fn publish(&self, outcome: anyhow::Result<impl Serialize>) {
        self.0.send_replace(Snapshot::of(outcome));
    }

    /// The last data stays, for the page to show as out of date.
    pub(super) fn interrupt(&self, trouble: Trouble) {
        self.0.send_modify(|snapshot| snapshot.trouble = Some(trouble));
    }
}
