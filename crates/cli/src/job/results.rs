//! Where a submitted job keeps its replicas' working folders. This layout is stored data.

use kube::ResourceExt;
use training_api::label;

use super::Job;

/// Where a pod has its working folder.
pub(crate) const PROJECT: &str = "/project";
/// Where it has the whole claim.
pub(crate) const CLAIM: &str = "/var/run/training-checkpoints";

/// A folder on a claim. It holds one for each pod, by the pod's name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Results {
    pub claim: String,
    pub folder: String,
}

impl Results {
    /// `unique` is the job's name with a suffix. Without a claim of the user's, it names the claim too.
    pub(crate) fn new(claim: Option<&str>, unique: &str) -> Results {
        Results { claim: claim.unwrap_or(unique).into(), folder: format!("training-results/{unique}") }
    }

    pub(crate) fn of(job: &Job) -> Option<Results> {
        Results::read(job.object.annotations().get(label::RESULTS)?)
    }

    pub(crate) fn read(annotation: &str) -> Option<Results> {
        let (claim, unique) = annotation.split_once("/training-results/")?;
        let [claim, unique] = [claim, unique].map(|it| crate::cluster::object_name(it).ok());
        Some(Results::new(Some(&claim?), &unique?))
    }

    /// Whether the claim was made for this job, and holds nothing else.
    pub(crate) fn has_own_claim(&self) -> bool {
        *self == Results::new(None, &self.claim)
    }

    /// In a pod that has the claim.
    pub(crate) fn path(&self) -> String {
        format!("{CLAIM}/{}", self.folder)
    }
}

impl std::fmt::Display for Results {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.claim, self.folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_can_name_nothing_but_a_folder_of_results() {
        for (text, has_own_claim) in [
            ("owl-x7k2p/training-results/owl-x7k2p", Some(true)),
            ("models/training-results/owl-x7k2p", Some(false)),
            ("models/training-results/..", None),
            ("models/training-results/", None),
            ("models/data", None),
        ] {
            let results = Results::read(text).inspect(|it| assert_eq!(it.to_string(), text));
            assert_eq!(results.map(|it| it.has_own_claim()), has_own_claim, "{text}");
        }
    }
}
