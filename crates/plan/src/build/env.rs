//! Merges the operator's variables with the user's.

use serde_json::{Value, json};

use crate::json;

const MAX_VARIABLE_BYTES: usize = 128 * 1024;

pub(crate) struct EnvVar {
    name: &'static str,
    source: EnvSource,
    yields: bool,
}

enum EnvSource {
    Text(String),
    PodField(&'static str),
}

impl EnvVar {
    /// Replaces the user's variable of the same name.
    pub(crate) fn fixed(name: &'static str, value: impl ToString) -> EnvVar {
        EnvVar { name, source: EnvSource::Text(value.to_string()), yields: false }
    }

    pub(crate) fn pod_field(name: &'static str, path: &'static str) -> EnvVar {
        EnvVar { name, source: EnvSource::PodField(path), yields: false }
    }

    pub(crate) fn unbuffered_python() -> EnvVar {
        EnvVar::fixed("PYTHONUNBUFFERED", 1).yielding()
    }

    /// Gives way to the user's variable of the same name.
    pub(crate) fn yielding(self) -> EnvVar {
        EnvVar { yields: true, ..self }
    }

    /// Its name and size, if Linux would start no process with it. The limit counts `=` and the closing zero.
    pub(crate) fn oversized(&self) -> Option<(&'static str, usize)> {
        let EnvSource::Text(text) = &self.source else { return None };
        let bytes = self.name.len() + text.len() + 2;
        (bytes > MAX_VARIABLE_BYTES).then_some((self.name, bytes))
    }

    fn refers_to(&self, entry: &Value) -> bool {
        let EnvSource::Text(text) = &self.source else { return false };
        text.contains("$(") && entry["name"].as_str().is_some_and(|name| text.contains(&format!("$({name})")))
    }

    fn to_json(&self) -> Value {
        match &self.source {
            EnvSource::Text(text) => json!({"name": self.name, "value": text}),
            EnvSource::PodField(path) => {
                json!({"name": self.name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}})
            }
        }
    }
}

/// `$(NAME)` expands only for an earlier variable. So ours go first, unless one refers to the user's.
pub(super) fn inject(container: &mut Value, ours: &[EnvVar]) {
    if ours.is_empty() {
        return;
    }
    let env = json::list(container, &["env"]);
    env.retain(|entry| !ours.iter().any(|ours| !ours.yields && entry["name"] == ours.name));
    let missing = ours.iter().filter(|ours| !env.iter().any(|entry| entry["name"] == ours.name));
    let (last, first): (Vec<_>, Vec<_>) =
        missing.partition(|ours| env.iter().any(|entry| ours.refers_to(entry)));
    env.splice(0..0, first.into_iter().map(EnvVar::to_json));
    env.extend(last.into_iter().map(EnvVar::to_json));
}
