//! The API server's rules for the metadata of any object.

use serde_json::Value;

use super::Fault;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_NAME: usize = 63;
/// As long as the suffix that the API server draws.
const GENERATED_SUFFIX: &str = "xxxxx";
const NAME_RULE: &str =
    "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit";

/// Checks the metadata, and names the job if it asks for a generated name.
pub(super) fn complete(job: &mut Value) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut fault =
        |field: &str, message: String| faults.push(Fault { field: format!("metadata.{field}"), message });
    let text = |field: &str| job["metadata"][field].as_str().unwrap_or_default().to_string();
    let (name, prefix, namespace) = (text("name"), text("generateName"), text("namespace"));

    if name.is_empty() && prefix.is_empty() {
        fault("name", "Required value: name or generateName is required".into());
    } else if name.is_empty() {
        let kept: String = prefix.chars().take(MAX_NAME - GENERATED_SUFFIX.len()).collect();
        job["metadata"]["name"] = (kept + GENERATED_SUFFIX).into();
    }
    if !namespace.is_empty() && (namespace.len() > MAX_NAME || !is_dns_label(&namespace)) {
        fault("namespace", format!("Invalid value: {namespace:?}: must be at most 63 of a-z, 0-9 and '-'"));
    }

    let entries = |field: &str| {
        let map = job["metadata"][field].as_object().into_iter().flatten();
        map.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
    };
    let bad_key = |key: &str| {
        format!("Invalid value: {key:?}: a key is an optional DNS name and '/', then {NAME_RULE}")
    };
    for (key, value) in entries("labels") {
        if !is_key(key) {
            fault(&format!("labels[{key}]"), bad_key(key));
        } else if !value.is_empty() && !is_name(value) {
            fault(&format!("labels[{key}]"), format!("Invalid value: {value:?}: must be {NAME_RULE}"));
        }
    }
    for (key, _) in entries("annotations").filter(|(key, _)| !is_key(&key.to_lowercase())) {
        fault(&format!("annotations[{key}]"), bad_key(key));
    }
    if entries("annotations").map(|(key, value)| key.len() + value.len()).sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        fault("annotations", format!("Too long: may not be more than {MAX_ANNOTATION_BYTES} bytes"));
    }
    faults
}

fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= MAX_NAME
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

fn is_dns_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-')
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_name(name),
        None => is_name(key),
    }
}
