//! A Workload of Kueue's, as it is stored.

use jiff::Timestamp;
use serde_json::Value;
use training_api::label;

use crate::fingerprint;
use crate::json::{items, text};
use crate::model::Object;

pub(crate) const ADMITTED: &str = "Admitted";
pub(crate) const EVICTED: &str = "Evicted";
pub(crate) const FINISHED: &str = "Finished";
pub(crate) const PODS_READY: &str = "PodsReady";
pub(crate) const QUOTA_RESERVED: &str = "QuotaReserved";

pub(crate) struct Workload<'a> {
    pub(crate) object: &'a Object,
    pub(crate) body: Value,
}

impl<'a> Workload<'a> {
    pub(crate) fn read(object: &'a Object) -> Workload<'a> {
        let body = object.body.as_deref().and_then(|body| serde_json::from_str(body).ok());
        Workload { object, body: body.unwrap_or_default() }
    }

    pub(crate) fn annotation(&self, key: &str) -> &str {
        text(&self.body["metadata"]["annotations"][key])
    }

    /// Which of the job's Workloads it is. One that Kueue made has no number.
    pub(crate) fn number(&self) -> Option<i32> {
        self.annotation(label::WORKLOAD_NUMBER).parse().ok()
    }

    pub(crate) fn demand_hash(&self) -> Option<u64> {
        fingerprint::read(self.annotation(label::DEMAND_HASH))
    }

    pub(crate) fn queue(&self) -> &str {
        text(&self.body["spec"]["queueName"])
    }

    /// Null if it has none of this type.
    pub(crate) fn condition(&self, kind: &str) -> &Value {
        items(&self.body["status"]["conditions"]).find(|it| it["type"] == kind).unwrap_or(&Value::Null)
    }

    pub(crate) fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    /// Over all its admissions.
    pub(crate) fn admitted_seconds(&self, now: Timestamp) -> i64 {
        let since =
            text(&self.condition(ADMITTED)["lastTransitionTime"]).parse().ok().filter(|_| self.is(ADMITTED));
        let past = self.body["status"]["accumulatedPastExecutionTimeSeconds"].as_i64().unwrap_or(0);
        past.saturating_add(since.map_or(0, |since| now.duration_since(since).as_secs().max(0)))
    }

    pub(crate) fn lets_pods_run(&self) -> bool {
        self.is(ADMITTED) && self.is(QUOTA_RESERVED) && !self.is(EVICTED)
    }

    /// In Kueue's own words, where it has any.
    pub(crate) fn why_waiting(&self) -> String {
        let message = |kind| text(&self.condition(kind)["message"]);
        let mut checks = items(&self.body["status"]["admissionChecks"]);
        let unready = checks.find(|check| check["state"] != "Ready").filter(|_| self.is(QUOTA_RESERVED));
        let why = if self.body["spec"]["active"] == false {
            let how = Some(message(EVICTED)).filter(|it| !it.is_empty()).unwrap_or("it is deactivated");
            format!("{how}; set spec.active of Workload {} to true to queue it again", self.object.name)
        } else if self.is(EVICTED) && self.is(QUOTA_RESERVED) {
            format!("{}; the quota goes back when the pods have stopped", message(EVICTED))
        } else if let Some(check) = unready {
            let [name, state, message] = ["name", "state", "message"].map(|field| text(&check[field]));
            format!(
                "admission check {name} is {state}{}{message}",
                if message.is_empty() { "" } else { ": " }
            )
        } else {
            let known = message(if self.is(QUOTA_RESERVED) { ADMITTED } else { QUOTA_RESERVED });
            Some(known).filter(|it| !it.is_empty()).unwrap_or("Kueue has not considered it yet").into()
        };
        format!("in queue {}: {why}", self.queue())
    }
}
