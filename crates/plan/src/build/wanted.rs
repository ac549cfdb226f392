//! An object of which the operator owns some fields and leaves the rest alone.

use serde_json::Value;
use training_api::resources::Resource;

use super::Builder;
use super::identity::owned_object;
use crate::json;
use crate::quantity::Amount;

pub(crate) struct WantedObject {
    pub(crate) resource: Resource,
    pub(crate) name: String,
    /// No pod is created until it exists.
    pub(crate) comes_before_pods: bool,
    /// It is not created until the job owns the object of this type and the same name.
    pub(crate) prerequisite: Option<Resource>,
    /// What it starts with and others may change.
    initial: Value,
    /// What is kept as given; null means absent.
    fields: Vec<(&'static [&'static str], Value)>,
}

impl WantedObject {
    pub(crate) fn new(builder: &Builder, resource: Resource, name: &str) -> WantedObject {
        let initial = owned_object(&builder.job, resource, name);
        WantedObject {
            resource,
            name: name.into(),
            comes_before_pods: false,
            prerequisite: None,
            initial,
            fields: Vec::new(),
        }
    }

    pub(crate) fn field(mut self, path: &'static [&'static str], value: impl Into<Value>) -> WantedObject {
        self.fields.push((path, value.into()));
        self
    }

    pub(crate) fn initially(mut self, path: &[&str], value: impl Into<Value>) -> WantedObject {
        json::set(&mut self.initial, path, value.into());
        self
    }

    pub(crate) fn label(self, key: &str, value: &str) -> WantedObject {
        self.initially(&["metadata", "labels", key], value)
    }

    pub(crate) fn unowned(self) -> WantedObject {
        self.initially(&["metadata", "ownerReferences"], Value::Null)
            .initially(&["metadata", "labels"], Value::Null)
    }

    pub(crate) fn before_pods(self) -> WantedObject {
        WantedObject { comes_before_pods: true, ..self }
    }

    pub(crate) fn after(self, prerequisite: Resource) -> WantedObject {
        WantedObject { prerequisite: Some(prerequisite), ..self }
    }

    pub(crate) fn into_new(self) -> Value {
        apply(self.initial, self.fields)
    }

    /// `stored` with our fields put right, or nothing if they are.
    pub(crate) fn into_update(self, stored: Value) -> Option<Value> {
        let is_current = self.fields.iter().all(|(path, wanted)| {
            means_the_same(wanted, json::get(&stored, path), path.ends_with(&["minResources"]))
        });
        (!is_current).then(|| apply(stored, self.fields))
    }
}

fn apply(mut object: Value, fields: Vec<(&[&str], Value)>) -> Value {
    for (path, value) in fields {
        json::set(&mut object, path, value);
    }
    object
}

/// The API server rewrites quantities in canonical form and drops empty collections.
fn means_the_same(wanted: &Value, stored: &Value, is_quantity: bool) -> bool {
    match (wanted, stored) {
        (Value::Object(ours), Value::Object(theirs)) => ours.keys().chain(theirs.keys()).all(|key| {
            means_the_same(
                &wanted[key],
                &stored[key],
                is_quantity || matches!(key.as_str(), "value" | "averageValue"),
            )
        }),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(ours, theirs)| means_the_same(ours, theirs, false))
        }
        _ if wanted == stored || (json::is_empty(wanted) && json::is_empty(stored)) => true,
        _ => {
            is_quantity
                && Amount::from_json(wanted)
                    .zip(Amount::from_json(stored))
                    .is_some_and(|(a, b)| a.nanos == b.nanos)
        }
    }
}
