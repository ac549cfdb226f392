//! A stored job, reduced to what the operator reads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{JobStatus, Kind, jobset, kueue, label};

/// The spec stays raw JSON, so that a bad one is reported on its own job and blocks no other.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub metadata: JobMeta,
    pub spec: Option<Box<RawValue>>,
    #[serde(deserialize_with = "null_as_default")]
    pub status: JobStatus,
    #[serde(skip)]
    pub job_set: Option<Box<JobSetParts>>,
}

/// What only a JobSet has. Its [`Job::status`] comes from its record.
#[derive(Clone, Debug, Default)]
pub struct JobSetParts {
    /// The status on the JobSet itself.
    pub published: jobset::Status,
    pub has_record: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobMeta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    /// Only Kueue's.
    #[serde(deserialize_with = "only_kueues")]
    pub labels: Vec<(String, String)>,
    #[serde(deserialize_with = "without_last_applied")]
    pub annotations: Vec<(String, String)>,
    #[serde(rename = "ownerReferences", deserialize_with = "maker")]
    pub maker: Maker,
}

/// The owners that change how a job is treated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Maker {
    #[default]
    Other,
    KatibTrial,
    /// Kueue queues the wrapper, and not the job in it.
    AppWrapper,
    TrainJob,
}

impl JobMeta {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

impl Job {
    /// A JobSet is read as if it had no record.
    pub fn read(kind: Kind, json: &str) -> serde_json::Result<Box<Job>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct JobSet {
            metadata: JobMeta,
            spec: Option<Box<RawValue>>,
            #[serde(deserialize_with = "null_as_default")]
            status: jobset::Status,
        }
        if kind != Kind::JobSet {
            return serde_json::from_str(json);
        }
        let JobSet { metadata, spec, status: published } = serde_json::from_str(json)?;
        let status = published.without_record();
        let job_set = Some(Box::new(JobSetParts { published, has_record: false }));
        Ok(Box::new(Job { metadata, spec, status, job_set }))
    }

    /// Whether it is a JobSet that does not name this operator.
    pub fn is_anothers_job_set(&self) -> bool {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec<'a> {
            managed_by: &'a str,
        }
        let names_us = || {
            serde_json::from_str(self.spec_json())
                .is_ok_and(|it: Spec| it.managed_by == Kind::JobSet.manager())
        };
        self.job_set.is_some() && !names_us()
    }

    /// The spec as JSON text; an absent one reads as empty.
    pub fn spec_json(&self) -> &str {
        self.spec.as_deref().map_or("{}", RawValue::get)
    }

    /// Drops what only an unfinished job needs, which is most of its memory.
    pub fn shrink_if_finished(&mut self) {
        // An edit must first be compared with what ran.
        let is_edited = self.status.observed_generation.is_some_and(|seen| seen != self.metadata.generation);
        if self.status.verdict().is_none() || is_edited {
            return;
        }
        if let Ok(mut fields) = serde_json::from_str::<BTreeMap<&str, &RawValue>>(self.spec_json()) {
            fields.retain(|name, _| {
                matches!(*name, "runPolicy" | "cleanPodPolicy" | "managedBy" | "ttlSecondsAfterFinished")
            });
            self.spec = serde_json::value::to_raw_value(&fields).ok();
        }
        self.metadata
            .annotations
            .retain(|(name, _)| [label::RUN_POLICY, label::SUBMITTED_BY].contains(&&**name));
        self.metadata.annotations.shrink_to_fit();
        self.status.conditions.shrink_to_fit();
        self.status.failures.shrink_to_fit();
    }
}

fn only_kueues<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(String, String)>, D::Error> {
    let all: BTreeMap<String, Option<String>> = null_as_default(input)?;
    Ok(all
        .into_iter()
        .filter(|(name, _)| name.starts_with(kueue::PREFIX))
        .filter_map(|(name, it)| Some((name, it?)))
        .collect())
}

fn maker<'de, D: Deserializer<'de>>(input: D) -> Result<Maker, D::Error> {
    let owners: Vec<serde_json::Value> = null_as_default(input)?;
    let known = owners.iter().find_map(|owner| match owner["kind"].as_str()? {
        "Trial" => Some(Maker::KatibTrial),
        "TrainJob" => Some(Maker::TrainJob),
        "AppWrapper" => Some(Maker::AppWrapper),
        _ => None,
    });
    Ok(known.unwrap_or_default())
}

/// kubectl keeps a whole copy of the job in one annotation.
fn without_last_applied<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(String, String)>, D::Error> {
    let all: BTreeMap<String, String> = null_as_default(input)?;
    Ok(all
        .into_iter()
        .filter(|(name, _)| name != "kubectl.kubernetes.io/last-applied-configuration")
        .collect())
}

/// The API server drops nulls, so a file that has them means the same as one that does not.
fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
