//! A series for each trouble of a job, by which an alert can name the job and its owner.

use std::collections::BTreeSet;

use training_api::{Job, Kind, Maker, label};

use super::Metrics;

/// So that a sweep of failing jobs cannot flood Prometheus, or hide the jobs of other namespaces.
const MOST_IN_A_NAMESPACE: usize = 100;
const LONGEST_OWNER: usize = 253;

/// The namespace, the name, the kind, the owner, and the trouble's type and reason.
type Labels = [String; 6];

#[derive(Default)]
pub(crate) struct TroubledJobs {
    found: Vec<(Option<jiff::Timestamp>, Labels)>,
    published: BTreeSet<Labels>,
}

impl TroubledJobs {
    pub(crate) fn look_at(&mut self, kind: Kind, job: &Job) {
        let meta = &job.metadata;
        for [trouble_type, reason] in training_plan::troubles(&job.status) {
            let kind = if meta.maker == Maker::TrainJob { "TrainJob" } else { kind.name() };
            let owner = meta.annotation(label::SUBMITTED_BY).unwrap_or_default();
            let owner = &owner[..owner.floor_char_boundary(LONGEST_OWNER)];
            let labels = [&*meta.namespace, &meta.name, kind, owner, trouble_type, reason].map(String::from);
            self.found.push((meta.creation_timestamp, labels));
        }
    }

    /// Ends a round of looking at all jobs. A series that stands is left alone, since a gap would restart its alert.
    pub(crate) fn publish(&mut self, metrics: &Metrics) {
        let mut found = std::mem::take(&mut self.found);
        found.sort_by(|(a_created, a), (b_created, b)| (&a[0], a_created, a).cmp(&(&b[0], b_created, b)));
        let oldest =
            found.chunk_by(|(_, a), (_, b)| a[0] == b[0]).flat_map(|it| it.iter().take(MOST_IN_A_NAMESPACE));
        let standing = BTreeSet::from_iter(oldest.map(|(_, labels)| labels.clone()));
        self.published.difference(&standing).for_each(|gone| _ = metrics.troubled.remove_label_values(gone));
        standing.difference(&self.published).for_each(|new| metrics.troubled.with_label_values(new).set(1));
        self.published = standing;
    }
}

#[cfg(test)]
mod tests {
    use prometheus::Registry;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_namespace_has_a_bounded_share_and_a_series_goes_with_its_trouble() {
        let (metrics, mut troubled) = (Metrics::register(&Registry::new()).unwrap(), TroubledJobs::default());
        let mut publish = |namespaces: &[(&str, usize)]| {
            for (namespace, number) in
                namespaces.iter().flat_map(|(name, jobs)| (0..*jobs).map(move |it| (name, it)))
            {
                let annotations = json!({label::SUBMITTED_BY: "é".repeat(9999)});
                let metadata =
                    json!({"namespace": namespace, "name": format!("j{number}"), "annotations": annotations});
                let job = json!({"metadata": metadata, "status": {"blocked": {"reason": "ImagePull"}}});
                troubled.look_at(Kind::Jax, &Job::read(Kind::Jax, &job.to_string()).unwrap());
            }
            troubled.publish(&metrics);
            assert!(troubled.published.iter().all(|labels| labels[3].len() <= LONGEST_OWNER));
            prometheus::core::Collector::collect(&metrics.troubled)[0].get_metric().len()
        };
        assert_eq!(publish(&[("sweep", 500), ("lab", 2)]), MOST_IN_A_NAMESPACE + 2);
        assert_eq!(publish(&[("lab", 1)]), 1);
    }
}
