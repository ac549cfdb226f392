//! Applies a CRD's schema as the API server does under kubectl's strict field validation.
//! The CRD's CEL rules are left to admission, which has them all.

use std::collections::{HashMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regex::Regex;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};
use training_api::Kind;

use super::{Fault, closest};

const QUANTITY: &str = "a quantity such as 2, 500m or 4Gi";

/// Builds each schema and pattern on first use.
#[derive(Default)]
pub(super) struct Schemas {
    kinds: HashMap<Kind, Value>,
    patterns: HashMap<String, Option<Regex>>,
}

impl Schemas {
    /// Fills in defaults and drops nulls. Unknown and mistyped fields are reported and dropped.
    pub(super) fn conform(&mut self, kind: Kind, job: &mut Value) -> Vec<Fault> {
        // A create ignores the status, which a file saved from a cluster still has.
        if let Some(fields) = job.as_object_mut() {
            fields.remove("status");
        }
        let schema = self.kinds.entry(kind).or_insert_with(|| schema_of(kind));
        let mut walk = Walk { patterns: &mut self.patterns, faults: Vec::new() };
        walk.value(job, schema, "", &Value::Null);
        walk.faults
    }
}

fn schema_of(kind: Kind) -> Value {
    let mut schema = training_api::crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    let generator =
        SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator();
    schema["properties"]["metadata"] = generator.into_root_schema_for::<ObjectMeta>().to_value();
    schema
}

struct Walk<'a> {
    patterns: &'a mut HashMap<String, Option<Regex>>,
    faults: Vec<Fault>,
}

impl Walk<'_> {
    fn fault(&mut self, field: &str, message: String) {
        self.faults.push(Fault { field: field.into(), message });
    }

    /// Whether the value has the right type. `outer` is the schema of the object that holds it.
    fn value(&mut self, value: &mut Value, schema: &Value, path: &str, outer: &Value) -> bool {
        if let Some(message) = type_fault(value, schema) {
            self.fault(path, message);
            return false;
        }
        if let Some(message) = self.range_fault(value, schema) {
            self.fault(path, message);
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
            self.fault(&child(key), "Required value".into());
        }
        fields.retain(|key, value| {
            match (schema["properties"].get(key), schema.get("additionalProperties")) {
                (Some(field), _) => self.value(value, field, &child(key), schema),
                (None, Some(entry)) => self.value(value, entry, &format!("{path}[{key}]"), schema),
                (None, None) if is_open => true,
                (None, None) => {
                    self.fault(&child(key), unknown_field(key, schema, outer));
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
                self.fault(&path, format!("Duplicate value: {}", brief(&identity)));
            }
        }
    }

    fn range_fault(&mut self, value: &Value, schema: &Value) -> Option<String> {
        let invalid = |rule: String| Some(format!("Invalid value: {}: {rule}", brief(value)));
        if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
            let allowed: Vec<String> = allowed.iter().map(Value::to_string).collect();
            return Some(format!(
                "Unsupported value: {}: supported values: {}",
                brief(value),
                allowed.join(", ")
            ));
        }
        let (size, least, most, unit) = match value {
            Value::Number(number) => (number.as_f64()?, "minimum", "maximum", ""),
            Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", " characters"),
            Value::Array(items) => (items.len() as f64, "minItems", "maxItems", " items"),
            Value::Object(fields) => (fields.len() as f64, "minProperties", "maxProperties", " entries"),
            _ => return None,
        };
        let verb = if unit.is_empty() { "be" } else { "have" };
        if let Some(limit) = schema[least].as_f64().filter(|limit| size < *limit) {
            return invalid(format!("must {verb} at least {limit}{unit}"));
        }
        if let Some(limit) = schema[most].as_f64().filter(|limit| size > *limit) {
            return invalid(format!("must {verb} at most {limit}{unit}"));
        }
        if schema["format"] == "int32" && value.as_i64().is_some_and(|number| i32::try_from(number).is_err())
        {
            return invalid("must fit in 32 bits".into());
        }
        let text = value.as_str()?;
        if schema["format"] == "date-time" && text.parse::<jiff::Timestamp>().is_err() {
            return invalid("must be a time such as 2026-01-31T12:00:00Z".into());
        }
        let pattern = schema["pattern"].as_str()?;
        let regex =
            self.patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok()).as_ref()?;
        match (regex.is_match(text), regex.is_match("1.5Gi")) {
            (true, _) => None,
            (false, true) => invalid(format!("must be {QUANTITY}")),
            (false, false) => invalid(format!("must match {pattern}")),
        }
    }
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn type_fault(value: &Value, schema: &Value) -> Option<String> {
    let is_scalar = value.is_number() || value.is_boolean();
    let wanted = match schema["type"].as_str() {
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
    };
    Some(format!("Invalid value: {}: must be {wanted}", brief(value)))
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
        if holders.is_empty() {
            String::new()
        } else {
            format!("; it belongs under {}", holders.join(" or "))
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
