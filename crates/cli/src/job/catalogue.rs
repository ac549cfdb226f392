//! Keeps the views of all jobs of a namespace, or of the cluster, up to date.

use std::collections::{BTreeMap, HashMap};

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use kube::api::{DynamicObject, ListParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use serde_json::json;
use training_api::Kind;
use training_api::jobset::Record;
use training_api::resources::Resource;

use super::changes::{changes, code_and_reason};
use super::view::JobView;
use super::{Job, NO_KINDS, job_sets};
use crate::cluster::{self, Cluster};

/// The namespace and the name.
type Key = (String, String);

/// A kind of job, or without one the records of JobSets.
type Source = Option<Kind>;

enum Entry {
    Job(Box<JobView>),
    JobSet(Box<DynamicObject>),
    Record(Box<Record>),
}

#[derive(Default)]
enum Listing {
    #[default]
    Awaited,
    Listed,
    NotInstalled,
    Forbidden(String),
}

#[derive(Default)]
struct Shelf {
    listing: Listing,
    entries: HashMap<Key, Entry>,
    /// Those of a list that is under way. They replace the others when it is complete.
    next_entries: HashMap<Key, Entry>,
}

pub(crate) struct Catalogue {
    shelves: BTreeMap<Source, Shelf>,
    changes: SelectAll<BoxStream<'static, (Source, watcher::Result<Event<DynamicObject>>)>>,
}

impl Catalogue {
    pub(crate) fn new(cluster: &Cluster, namespace: Option<&str>) -> Catalogue {
        let sources = || Kind::ALL.into_iter().map(Some).chain([None]);
        let watch = |source: Source| {
            let (api, selector): (Api<DynamicObject>, _) = match source {
                Some(kind) => (cluster::jobs(&cluster.streams, kind, namespace), ""),
                None => (
                    job_sets::api(&cluster.streams, Resource::Record, namespace),
                    Resource::Record.facts().selector.unwrap_or_default(),
                ),
            };
            // The API server answers such a list from its cache, and in one piece.
            let config = watcher::Config::default().labels(selector).any_semantic();
            let read = {
                let api = api.clone();
                move || {
                    let api = api.clone();
                    async move { Ok(api.list(&ListParams::default().labels(selector)).await?.items) }
                }
            };
            changes(api, config, read).map(move |change| (source, change)).boxed()
        };
        Catalogue {
            shelves: sources().map(|source| (source, Shelf::default())).collect(),
            changes: sources().map(watch).collect(),
        }
    }

    /// Waits for one piece of news. Loses none when cancelled.
    pub(crate) async fn changed(&mut self) -> anyhow::Result<()> {
        let Some((source, change)) = self.changes.next().await else { return std::future::pending().await };
        let shelf = self.shelves.entry(source).or_default();
        let key = |object: &DynamicObject| (object.namespace().unwrap_or_default(), object.name_any());
        match change {
            Ok(Event::Init) => shelf.next_entries.clear(),
            Ok(Event::InitApply(object)) => {
                shelf.next_entries.extend(Some(key(&object)).zip(entry(source, object)?))
            }
            Ok(Event::InitDone) => {
                (shelf.listing, shelf.entries) = (Listing::Listed, std::mem::take(&mut shelf.next_entries));
            }
            Ok(Event::Apply(object)) => shelf.entries.extend(Some(key(&object)).zip(entry(source, object)?)),
            Ok(Event::Delete(object)) => _ = shelf.entries.remove(&key(&object)),
            Err(error) => match code_and_reason(&error) {
                (Some(403), reason) => {
                    *shelf = Shelf { listing: Listing::Forbidden(reason), ..Shelf::default() }
                }
                (Some(404), _) => *shelf = Shelf { listing: Listing::NotInstalled, ..Shelf::default() },
                // The watch has expired, or the API server is filling its cache. Another try follows.
                (Some(410 | 429), _) => {}
                // A connection that breaks is made again, and that fails if the API server has gone.
                _ if matches!(error, watcher::Error::WatchFailed(_)) => {}
                _ => return Err(error.into()),
            },
        }
        Ok(())
    }

    /// Whether every kind has been listed or refused.
    pub(crate) fn is_complete(&self) -> bool {
        !self.shelves.values().any(|shelf| matches!(shelf.listing, Listing::Awaited))
    }

    /// What the user may not list. It is an error if that leaves nothing.
    pub(crate) fn forbidden(&self) -> anyhow::Result<Vec<&'static str>> {
        let kinds = || self.shelves.iter().filter_map(|(source, shelf)| Some(((*source)?, &shelf.listing)));
        let refusals = || {
            kinds().filter_map(
                |(kind, it)| if let Listing::Forbidden(why) = it { Some((kind, why)) } else { None },
            )
        };
        if !kinds().any(|(_, listing)| matches!(listing, Listing::Listed)) {
            match refusals().next() {
                Some((_, why)) => anyhow::bail!("you may not list jobs here: {why}"),
                None => anyhow::bail!(NO_KINDS),
            }
        }
        // The API server forbids a kind that is not installed, too. Users seldom have rights to what is not there.
        let is_listed = |name| kinds().any(|(kind, it)| kind.name() == name && matches!(it, Listing::Listed));
        let mut names =
            Vec::from_iter(refusals().map(|(kind, _)| kind.name()).filter(|name| !is_listed(*name)));
        names.dedup();
        let lacks_records = matches!(self.shelves[&None].listing, Listing::Forbidden(_));
        let has_job_sets = !self.shelves[&Some(Kind::JobSet)].entries.is_empty();
        names.extend((lacks_records && has_job_sets).then_some("ConfigMap"));
        Ok(names)
    }

    /// Calls `take` with every job, in no order.
    pub(crate) fn for_each(&self, mut take: impl FnMut(&JobView)) -> anyhow::Result<()> {
        for ((namespace, _), entry) in self.shelves.values().flat_map(|shelf| &shelf.entries) {
            match entry {
                Entry::Job(view) => take(view),
                Entry::JobSet(object) => {
                    let record = match self.shelves[&None]
                        .entries
                        .get(&(namespace.clone(), job_sets::record_name(object)))
                    {
                        Some(Entry::Record(record)) => Some((**record).clone()),
                        _ => None,
                    };
                    take(&JobView::of(&Job::with_record(Kind::JobSet, (**object).clone(), record)?, &[]));
                }
                Entry::Record(_) => {}
            }
        }
        Ok(())
    }
}

/// Nothing for another controller's JobSet.
fn entry(source: Source, object: DynamicObject) -> anyhow::Result<Option<Entry>> {
    Ok(match source {
        None => Some(Entry::Record(Record::read(&json!(object)).into())),
        Some(Kind::JobSet) => job_sets::names_us(&object.data["spec"]).then(|| Entry::JobSet(object.into())),
        Some(kind) => Some(Entry::Job(JobView::of(&Job::new(kind, object)?, &[]).into())),
    })
}
