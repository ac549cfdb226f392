//! Reads watched objects straight into compact records; fields that nothing reads are never built.

mod encoding;
mod meta;
mod pod;
mod proto;

use bytes::Bytes;
pub(crate) use encoding::{Encoding, WatchEvent, refusal};
pub(crate) use meta::Header;
use meta::Meta;
pub(crate) use pod::pod;
use prost::Message;
use serde::Deserialize;
use serde_json::Value;
use training_api::{Job, JobMeta};
use training_plan::Resource;

use crate::feeds::Item;

/// An object's resource version, and what the index keeps of it.
pub(crate) type Decoded = anyhow::Result<(String, Item)>;

pub(crate) fn job(json: Bytes) -> Decoded {
    #[derive(Deserialize)]
    struct Unreadable {
        metadata: Box<JobMeta>,
    }
    match serde_json::from_slice::<Box<Job>>(&json) {
        Ok(job) => Ok((job.metadata.resource_version.clone(), Item::Job(job))),
        Err(error) => {
            let Unreadable { metadata } = serde_json::from_slice(&json)?;
            Ok((metadata.resource_version.clone(), Item::UnreadableJob(metadata, error.to_string())))
        }
    }
}

pub(crate) fn service(message: Bytes) -> Decoded {
    let service = proto::Object::decode(message)?;
    let metadata = Meta::from(&service.metadata);
    let owner = metadata.owner().filter(|_| metadata.is_member());
    Ok(metadata.into_object(Resource::Service, owner, None))
}

/// An object that gets updated is kept whole, since upstream's role may replace it but not patch it.
pub(crate) fn object(resource: Resource, json: Bytes) -> Decoded {
    let Header { metadata } = serde_json::from_slice(&json)?;
    let Some(owner) = metadata.owner() else { return Ok(metadata.into_object(resource, None, None)) };
    let mut body: Value = serde_json::from_slice(&json)?;
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    Ok(metadata.into_object(resource, Some(owner), Some(body.to_string().into())))
}

pub(crate) fn priority_class(json: Bytes) -> Decoded {
    #[derive(Deserialize)]
    struct PriorityClass<'a> {
        #[serde(borrow)]
        metadata: Meta<'a>,
        #[serde(default)]
        value: i32,
    }
    let PriorityClass { metadata, value } = serde_json::from_slice(&json)?;
    Ok((metadata.resource_version, Item::Priority(metadata.name.into(), value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_an_unreadable_status_is_still_identified() {
        let text = r#"{"metadata": {"name": "j", "resourceVersion": "7"}, "status": {"startTime": "soon"}}"#;
        assert!(
            matches!(job(text.into()).unwrap(), (version, Item::UnreadableJob(meta, _)) if version == "7" && meta.name == "j")
        );
    }
}
