//! Applies an OpenAPI schema as the API server does under kubectl's strict field validation.

use std::collections::{HashMap, HashSet};

use regex::Regex;
use serde_json::{Map, Value};

use crate::review::Review;
use crate::text::closest;

const QUANTITY: &str = "a quantity such as 2, 500m or 4Gi";
/// An object with no more fields than this gets them listed beside an unknown one.
const FIELDS_LISTED: usize = 8;

pub struct Schema {
    root: Value,
    patterns: HashMap<String, Regex>,
}

impl Schema {
    pub fn new(root: Value) -> Schema {
        let mut patterns = HashMap::new();
        compile_patterns(&root, &mut patterns);
        Schema { root, patterns }
    }

    /// Fills in defaults and drops nulls. Unknown and mistyped fields are reported and dropped.
    pub fn conform(&self, path: &str, value: &mut Value, review: &mut Review) {
        Walk { patterns: &self.patterns, review }.value(value, &self.root, path, &Value::Null);
    }
}

fn compile_patterns(schema: &Value, patterns: &mut HashMap<String, Regex>) {
    if let Some(pattern) = schema["pattern"].as_str().filter(|pattern| !patterns.contains_key(*pattern)) {
        patterns.extend(Regex::new(pattern).map(|regex| (pattern.into(), regex)));
    }
    schema.as_object().into_iter().flat_map(Map::values).for_each(|inner| compile_patterns(inner, patterns));
}

struct Walk<'a> {
    patterns: &'a HashMap<String, Regex>,
    review: &'a mut Review,
}

impl Walk<'_> {
    fn invalid(&mut self, path: &str, value: &Value, rule: String) {
        self.review.invalid(path, format_args!("{}", brief(value)), rule);
    }

    /// Whether the value has the right type. `outer` is the schema of the object that holds it.
    fn value(&mut self, value: &mut Value, schema: &Value, path: &str, outer: &Value) -> bool {
        if let Some(wanted) = unmet_type(value, schema) {
            self.invalid(path, value, format!("must be {wanted}"));
            return false;
        }
        let choices: Vec<&str> = strings(&schema["enum"]).collect();
        if let Some(text) = value.as_str().filter(|text| !choices.is_empty() && !choices.contains(text)) {
            self.review.unsupported(path, text, &choices);
        } else if let Some(rule) = self.broken_rule(value, schema) {
            self.invalid(path, value, rule);
        }
        match value {
            Value::Object(fields) => self.object(fields, schema, path, outer),
            Value::Array(items) => self.list(items, schema, path, outer),
            _ => {}
        }
        true
    }

    fn object(&mut self, fields: &mut Map<String, Value>, schema: &Value, path: &str, outer: &Value) {
        let child = |key: &str| if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
        let known = schema["properties"].as_object();
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true || known.is_none();
        let is_declared =
            |key: &str| schema["properties"].get(key).or(schema.get("additionalProperties")).is_some();
        fields.retain(|key, value| !(value.is_null() && is_declared(key)));
        for (key, field) in known.into_iter().flatten() {
            if let Some(default) = field.get("default") {
                fields.entry(key).or_insert_with(|| default.clone());
            }
        }
        for key in strings(&schema["required"]).filter(|key| !fields.contains_key(*key)) {
            self.review.required(child(key), "add it");
        }
        fields.retain(|key, value| {
            match (schema["properties"].get(key), schema.get("additionalProperties")) {
                (Some(field), _) => self.value(value, field, &child(key), schema),
                (None, Some(entry)) => self.value(value, entry, &format!("{path}[{key}]"), schema),
                (None, None) if is_open => true,
                (None, None) => {
                    self.review.add(child(key), &unknown_field(key, schema, outer), "");
                    false
                }
            }
        });
    }

    fn list(&mut self, items: &mut [Value], schema: &Value, path: &str, outer: &Value) {
        let mut seen = HashSet::new();
        for (index, item) in items.iter_mut().enumerate() {
            let path = format!("{path}[{index}]");
            if !self.value(item, &schema["items"], &path, outer) {
                continue;
            }
            let identity = match schema["x-kubernetes-list-type"].as_str() {
                Some("set") => item.clone(),
                Some("map") => strings(&schema["x-kubernetes-list-map-keys"])
                    .map(|key| (key, item[key].clone()))
                    .collect(),
                _ => continue,
            };
            if !seen.insert(identity.to_string()) {
                self.review.add(&path, &format!("Duplicate value: {}", brief(&identity)), "remove one");
            }
        }
    }

    fn broken_rule(&self, value: &Value, schema: &Value) -> Option<String> {
        let (size, least, most, unit) = match value {
            Value::Number(number) => (number.as_f64()?, "minimum", "maximum", ""),
            Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", " characters"),
            Value::Array(items) => (items.len() as f64, "minItems", "maxItems", " items"),
            Value::Object(fields) => (fields.len() as f64, "minProperties", "maxProperties", " entries"),
            _ => return None,
        };
        let verb = if unit.is_empty() { "be" } else { "have" };
        if let Some(limit) = schema[least].as_f64().filter(|limit| size < *limit) {
            return Some(format!("must {verb} at least {limit}{unit}"));
        }
        if let Some(limit) = schema[most].as_f64().filter(|limit| size > *limit) {
            return Some(format!("must {verb} at most {limit}{unit}"));
        }
        if schema["format"] == "int32" && value.as_i64().is_some_and(|number| i32::try_from(number).is_err())
        {
            return Some("must fit in 32 bits".into());
        }
        let text = value.as_str()?;
        if schema["format"] == "date-time" && text.parse::<jiff::Timestamp>().is_err() {
            return Some("must be a time such as 2026-01-31T12:00:00Z".into());
        }
        let pattern = schema["pattern"].as_str()?;
        let regex = self.patterns.get(pattern)?;
        match (regex.is_match(text), regex.is_match("1.5Gi")) {
            (true, _) => None,
            (false, true) => Some(format!("must be {QUANTITY}")),
            (false, false) => Some(format!("must match {pattern}")),
        }
    }
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn unmet_type(value: &Value, schema: &Value) -> Option<&'static str> {
    let is_scalar = value.is_number() || value.is_boolean();
    Some(match schema["type"].as_str() {
        Some("object") if !value.is_object() => "a mapping",
        Some("array") if !value.is_array() => "a list",
        Some("string") if is_scalar => "a string; put it in quotes",
        Some("string") if !value.is_string() => "a string",
        Some("integer") if !value.is_i64() => "a whole number",
        Some("number") if !value.is_number() => "a number",
        Some("boolean") if !value.is_boolean() => "true or false",
        None if schema["x-kubernetes-int-or-string"] == true && !value.is_i64() && !value.is_string() => {
            "a whole number or a string"
        }
        None if schema.get("pattern").is_some() && !value.is_number() && !value.is_string() => QUANTITY,
        _ => return None,
    })
}

/// A field is unknown mostly through a slip in its spelling or in its indentation.
fn unknown_field(key: &str, schema: &Value, outer: &Value) -> String {
    let known = || schema["properties"].as_object().into_iter().flatten();
    let holds_key =
        |field: &Value| field["properties"].get(key).or(field["items"]["properties"].get(key)).is_some();
    let hint = if let Some(name) = closest(key, known().map(|(name, _)| name.as_str())) {
        format!("; did you mean {name:?}?")
    } else if holds_key(outer) {
        "; it belongs one level further out".into()
    } else {
        let holders: Vec<String> =
            known().filter(|(_, field)| holds_key(field)).map(|(name, _)| format!("{name:?}")).collect();
        if !holders.is_empty() {
            format!("; it belongs under {}", holders.join(" or "))
        } else if known().count() <= FIELDS_LISTED {
            format!(
                "; the fields are {}",
                known().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
            )
        } else {
            String::new()
        }
    };
    format!("unknown field{hint}")
}

fn brief(value: &Value) -> String {
    const ROOM: usize = 60;
    let text = value.to_string();
    match text.char_indices().nth(ROOM) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
