//! Hashes that are stored on pods and in status, and so must never change.

use serde_json::Value;

use crate::json;
use crate::quantity::Amount;

/// The fields of a pod spec that choose its node. Queues such as Kueue edit them.
const PLACEMENT: [&str; 4] = ["affinity", "nodeSelector", "schedulingGates", "tolerations"];

/// As it is stored.
pub(crate) fn write(hash: u64) -> String {
    format!("{hash:016x}")
}

pub(crate) fn read(stored: &str) -> Option<u64> {
    u64::from_str_radix(stored, 16).ok()
}

/// FNV-1a. The standard hasher does not promise to stay the same.
pub(crate) fn of_text(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The same for JSON that a Go client has read and written back.
pub(crate) fn of_value(mut value: Value) -> u64 {
    normalise(&mut value, false);
    of_text(&value.to_string())
}

/// A pod template without its labels, annotations and placement, together with the hash of other options.
pub(crate) fn of_program(template: &str, options_hash: u64) -> u64 {
    let mut template: Value = serde_json::from_str(template).unwrap_or_default();
    let mut spec = json::at(&mut template, &["spec"]).take();
    for field in PLACEMENT {
        json::set(&mut spec, &[field], Value::Null);
    }
    of_value(Value::Array(vec![spec, options_hash.into()]))
}

/// Go's types add and drop empty fields, and rewrite `0.5` as `500m`.
fn normalise(value: &mut Value, holds_quantities: bool) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            normalise(
                field,
                holds_quantities || matches!(name.as_str(), "resources" | "sizeLimit" | "overhead"),
            );
            !json::is_empty(field) && *field != ""
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| normalise(item, holds_quantities)),
        _ => {
            if let Some(amount) = Amount::from_json(value).filter(|_| holds_quantities) {
                *value = amount.nanos.to_string().into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hashes_stay_as_released() {
        assert_eq!(of_text("foobar"), 0x8594_4171_f739_67e8);
        let template = r#"{"spec": {"containers": [{"name": "jax", "resources": {"limits": {"cpu": 1}}}]}}"#;
        let hashed = r#"[{"containers":[{"name":"jax","resources":{"limits":{"cpu":"1000000000"}}}]},7]"#;
        assert_eq!(of_program(template, 7), of_text(hashed));
    }

    #[test]
    fn only_a_change_to_the_program_counts() {
        let hash = |metadata: Value, pod: Value, container: Value| {
            let mut template = json!({"metadata": metadata, "spec": pod});
            template["spec"]["containers"] = json!([container]);
            of_program(&template.to_string(), 0)
        };
        let plain =
            hash(json!(null), json!({}), json!({"image": "a", "resources": {"limits": {"cpu": 0.5}}}));
        let queued = hash(
            json!({"creationTimestamp": null, "labels": {"kueue.x-k8s.io/podset": "worker"}}),
            json!({"nodeSelector": {"pool": "spot"}, "tolerations": [{"key": "spot"}], "securityContext": {}}),
            json!({"image": "a", "resources": {"limits": {"cpu": "500m"}, "requests": {}}}),
        );
        let edited =
            hash(json!(null), json!({}), json!({"image": "b", "resources": {"limits": {"cpu": 0.5}}}));
        assert!(plain == queued && plain != edited);
    }
}
