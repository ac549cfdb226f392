//! Reads and edits of users' JSON that cannot panic, whatever its shape.

use serde_json::{Map, Value};

/// The value at `path`, with objects made along the way.
pub(crate) fn at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, field| {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        &mut value[*field]
    })
}

/// The list at `path`, made if need be.
pub(crate) fn list<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Vec<Value> {
    let value = at(value, path);
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    match value {
        Value::Array(items) => items,
        _ => unreachable!("the value was just made a list"),
    }
}

/// Sets the value at `path`, or removes it for null.
pub(crate) fn set(value: &mut Value, path: &[&str], new: Value) {
    match (new, path.split_last()) {
        (Value::Null, Some((last, parents))) => {
            at(value, parents).as_object_mut().and_then(|fields| fields.remove(*last));
        }
        (new, _) => *at(value, path) = new,
    }
}

pub(crate) fn get<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, field| &value[*field])
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Null, or a collection with nothing in it.
pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.is_empty(),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    }
}

/// Drops null fields, as the API server does.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Gives `value` the fields of `fallback` that it lacks, at any depth. A list is one value.
pub(crate) fn fill(value: &mut Value, fallback: &Value) {
    match (value, fallback) {
        (Value::Object(fields), Value::Object(others)) => {
            others.iter().for_each(|(name, other)| fill(fields.entry(name).or_insert(Value::Null), other));
        }
        (value @ Value::Null, _) => value.clone_from(fallback),
        _ => {}
    }
}

/// Every value that has no fields of its own, with its path.
pub(crate) fn leaves(value: &Value) -> Vec<(Vec<&str>, &Value)> {
    let Some(fields) = value.as_object().filter(|fields| !fields.is_empty()) else {
        return vec![(Vec::new(), value)];
    };
    let below = fields.iter().flat_map(|(name, field)| {
        leaves(field).into_iter().map(move |(path, leaf)| ([vec![name.as_str()], path].concat(), leaf))
    });
    below.collect()
}
