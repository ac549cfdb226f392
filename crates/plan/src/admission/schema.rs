//! Holds the run-policy annotation to the schema that the API server applies to the same fields in a spec.

use std::sync::LazyLock;

use serde_json::Value;

use super::Review;

static SCHEMA: LazyLock<Value> = LazyLock::new(training_api::additions_schema);

pub(crate) fn check_annotation(path: &str, value: &Value, review: &mut Review) {
    check(path, value, &SCHEMA, review);
}

fn check(path: &str, value: &Value, schema: &Value, review: &mut Review) {
    let bound = |keyword: &str| schema[keyword].as_i64();
    let mut check_length = |length: usize, least, most| {
        if let Some(least) = bound(least).filter(|least| (length as i64) < *least) {
            review.required(path, format!("must have a length of at least {least}"));
        }
        if let Some(most) = bound(most).filter(|most| length as i64 > *most) {
            review.invalid(path, length, format!("must have a length of at most {most}"));
        }
    };
    match (schema["type"].as_str().unwrap_or_default(), value) {
        ("object", Value::Object(fields)) => {
            for name in words(&schema["required"]).into_iter().filter(|name| !fields.contains_key(*name)) {
                review.required(format!("{path}.{name}"), "add it");
            }
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                match schema["properties"].get(name) {
                    Some(schema) => check(&path, field, schema, review),
                    None => {
                        let known =
                            schema["properties"].as_object().into_iter().flat_map(|known| known.keys());
                        review.unsupported(path, name, &known.map(String::as_str).collect::<Vec<_>>());
                    }
                }
            }
        }
        ("array", Value::Array(items)) => {
            check_length(items.len(), "minItems", "maxItems");
            for (position, item) in items.iter().enumerate() {
                check(&format!("{path}[{position}]"), item, &schema["items"], review);
            }
        }
        ("string", Value::String(text)) => {
            check_length(text.len(), "minLength", "maxLength");
            let choices = words(&schema["enum"]);
            if !choices.is_empty() && !choices.contains(&text.as_str()) {
                review.unsupported(path, text, &choices);
            }
        }
        ("integer", Value::Number(number)) if number.is_i64() => {
            review.at_least(path, number.as_i64(), bound("minimum").unwrap_or(i64::MIN));
        }
        ("boolean", Value::Bool(_)) => {}
        (wanted, _) => {
            review.invalid(path, format_args!("{value}"), format!("must be of type {wanted}"));
        }
    }
}

fn words(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}
