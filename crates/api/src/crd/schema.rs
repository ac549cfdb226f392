//! Turns a Rust type into the structural schema that a CRD needs.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

const QUANTITY_PATTERN: &str = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";

pub(super) fn of<T: JsonSchema>() -> Value {
    let generator =
        SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    visit(&mut schema, "", &mut make_structural);
    schema
}

/// Calls `change` on every node, parents first, with the name of the field that holds it.
/// The items of a list `ports` are called `ports[]`, and the values of a map `limits{}`.
pub(super) fn visit(node: &mut Value, name: &str, change: &mut impl FnMut(&str, &mut Map<String, Value>)) {
    let Some(node) = node.as_object_mut() else { return };
    change(name, node);
    for (field, child) in node.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        visit(child, field, change);
    }
    for (keyword, suffix) in [("items", "[]"), ("additionalProperties", "{}")] {
        if let Some(child) = node.get_mut(keyword) {
            visit(child, &format!("{name}{suffix}"), change);
        }
    }
}

fn make_structural(name: &str, node: &mut Map<String, Value>) {
    drop_null(node);
    node.remove("$schema");
    node.remove("title");
    if let Some(Value::String(text)) = node.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    if node.remove(INT_OR_STRING).is_some() {
        node.retain(|keyword, _| keyword == "description" && !name.ends_with("{}"));
        let scalar = if name == "port" { int_or_string() } else { quantity() };
        node.extend(scalar.as_object().cloned().unwrap_or_default());
    }
}

/// An optional field is simply one that is not required.
fn drop_null(node: &mut Map<String, Value>) {
    if let Some(Value::Array(choices)) = node.remove("anyOf") {
        let present = choices.into_iter().find(|choice| choice["type"] != "null");
        for (keyword, value) in present.and_then(|choice| choice.as_object().cloned()).unwrap_or_default() {
            node.entry(keyword).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = node.get("type") {
        node["type"] = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
    }
    if let Some(Value::Array(values)) = node.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
}

fn int_or_string() -> Value {
    json!({"anyOf": [{"type": "integer"}, {"type": "string"}], INT_OR_STRING: true})
}

/// Int-or-string would refuse `cpu: 0.5`, and a structural schema has no other union. So the field
/// has no type, and bounds that no object, list or boolean can meet keep those out.
fn quantity() -> Value {
    json!({
        "x-kubernetes-preserve-unknown-fields": true,
        "pattern": QUANTITY_PATTERN,
        "minProperties": 1, "maxProperties": 0,
        "minItems": 1, "maxItems": 0,
        "not": {"enum": [true, false]},
    })
}
