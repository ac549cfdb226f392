//! The part of `spec` that every kind has.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::api::resource;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Job, Kind};

/// The fields of a spec that hold its run policy and its replicas, still undecoded.
#[derive(Debug)]
pub struct CommonSpec<'a> {
    pub run_policy: Option<&'a RawValue>,
    pub replica_map: Option<&'a RawValue>,
    /// MPIJob's older spelling of `runPolicy.cleanPodPolicy`.
    pub clean_pod_policy: Option<&'a RawValue>,
    /// The rest, which belongs to the kind.
    pub options: BTreeMap<Cow<'a, str>, Option<&'a RawValue>>,
}

impl<'a> CommonSpec<'a> {
    /// A spec that is no object reads as empty.
    pub fn of(kind: Kind, job: &'a Job) -> Self {
        let mut fields: BTreeMap<Cow<'a, str>, Option<&'a RawValue>> =
            serde_json::from_str(job.spec_json()).unwrap_or_default();
        let mut field = |name: &str| fields.remove(name).flatten();
        CommonSpec {
            run_policy: field("runPolicy"),
            replica_map: field(kind.replica_map()),
            clean_pod_policy: field("cleanPodPolicy").filter(|_| kind == Kind::Mpi),
            options: fields,
        }
    }
}

/// The pods of one replica type.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSpec {
    /// The number of pods. Defaults to 1, or to 0 for an MPIJob's Worker.
    pub replicas: Option<i32>,
    /// Always, OnFailure, Never or ExitCode. ExitCode replaces a pod that exits with 128 or more and
    /// fails the job on any other code. Defaults to OnFailure for PyTorchJob and PaddleJob, else Never.
    pub restart_policy: Option<String>,
    /// The template of the pods.
    pub template: Option<PodTemplate>,
}

/// Raw JSON, so that fields newer than our types reach the pod.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct PodTemplate(Box<RawValue>);

impl PodTemplate {
    pub fn json(&self) -> &str {
        self.0.get()
    }
}

impl JsonSchema for PodTemplate {
    fn schema_name() -> Cow<'static, str> {
        "PodTemplate".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        PodTemplateSpec::json_schema(generator)
    }
}

/// A Kubernetes quantity as the user wrote it: a string or a number.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Quantity(pub serde_json::Value);

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        resource::Quantity::json_schema(generator)
    }
}
