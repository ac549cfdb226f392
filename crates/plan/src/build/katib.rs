//! Keeps a supervised command whole under Katib, which joins its words with spaces unless it starts with `sh -c`.

use serde_json::{Value, json};

use crate::json;

fn words(container: &Value) -> impl Iterator<Item = &str> {
    let lists = ["command", "args"].into_iter().filter_map(|field| container[field].as_array());
    lists.flatten().filter_map(Value::as_str)
}

pub(super) fn is_script(container: &Value) -> bool {
    matches!(words(container).take(2).collect::<Vec<_>>()[..], ["sh" | "bash", "-c"])
}

/// A word that a shell would read travels in a variable, where Kubernetes fills in `$(NAME)` as it did before.
pub(super) fn make_script(container: &mut Value) {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=".contains(c))
    };
    let (mut script, mut variables) = (Vec::new(), Vec::new());
    for word in words(container) {
        if is_plain(word) {
            script.push(word.to_string());
        } else {
            let name = format!("TRAINING_WORD_{}", variables.len());
            script.push(format!("\"${name}\""));
            variables.push(json!({"name": name, "value": word}));
        }
    }
    json::list(container, &["env"]).extend(variables);
    json::set(container, &["command"], json!(["sh", "-c", script.join(" ")]));
    json::set(container, &["args"], Value::Null);
}
