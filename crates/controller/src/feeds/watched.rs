//! The two slim forms in which kube's watcher decodes objects. Neither fails on a bad one, which would
//! make a list fail for ever.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use training_plan::Metadata;
use training_plan::pod_object::PodObject;

use crate::api::Header;

/// Anything but a pod: its metadata, and its text to be read later.
#[derive(Clone, Debug)]
pub(super) struct RawObject {
    pub(super) metadata: Metadata,
    pub(super) json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(input)?;
        let Header { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(RawObject { metadata, json })
    }
}

pub(super) trait HasMetadata {
    fn metadata(&self) -> &Metadata;
}

impl HasMetadata for RawObject {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl HasMetadata for PodObject {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// Makes an object a `kube::Resource`. The watcher needs only the collection's path and each version.
#[derive(Clone, Debug)]
pub(super) struct Watched<T> {
    version: ObjectMeta,
    pub(super) object: T,
}

impl<'de, T: Deserialize<'de> + HasMetadata> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let object = T::deserialize(input)?;
        let resource_version = Some(object.metadata().resource_version.clone());
        Ok(Watched { version: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

impl<T> kube::Resource for Watched<T> {
    /// The URL path of the collection.
    type DynamicType = String;
    type Scope = kube::core::DynamicResourceScope;

    fn url_path(path: &String, _: Option<&str>) -> String {
        path.clone()
    }

    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.version
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.version
    }
}
