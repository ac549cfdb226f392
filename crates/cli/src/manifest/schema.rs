//! A job's schema as the API server applies it. The CRD's CEL rules are left to admission, which has them all.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::generate::SchemaSettings;
use serde_json::Value;
use training_api::Kind;
use training_plan::{Review, Schema};

use super::Fault;

/// Builds each on first use.
#[derive(Default)]
pub(super) struct Schemas(HashMap<Kind, Schema>);

impl Schemas {
    pub(super) fn conform(&mut self, kind: Kind, job: &mut Value) -> Vec<Fault> {
        // A create ignores the status, which a file saved from a cluster still has.
        if let Some(fields) = job.as_object_mut() {
            fields.remove("status");
        }
        let mut review = Review::default();
        self.0.entry(kind).or_insert_with(|| Schema::new(schema_of(kind))).conform("", job, &mut review);
        review.errors.iter().map(Fault::from).collect()
    }
}

fn schema_of(kind: Kind) -> Value {
    let mut schema = training_api::crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    let generator =
        SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator();
    schema["properties"]["metadata"] = generator.into_root_schema_for::<ObjectMeta>().to_value();
    schema
}
