//! The parts of the `ValidatingWebhookConfiguration` that the operator owns.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations, ValidatingWebhook};
use training_api::installation::{CREATE_ENTRY, PROBE_ENTRY, UPDATE_ENTRY, expiry_condition, read_expiry};
use training_api::{GROUP, Kind, label};

use crate::Configuration;

/// Whether creating a job has to pass the webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Enforcement {
    Off,
    Until(Timestamp),
    Always,
}

impl Enforcement {
    pub(crate) fn holds_at(self, now: Timestamp) -> bool {
        match self {
            Enforcement::Off => false,
            Enforcement::Until(expiry) => now < expiry,
            Enforcement::Always => true,
        }
    }
}

fn entries(configuration: &Configuration) -> impl Iterator<Item = &ValidatingWebhook> {
    configuration.webhooks.iter().flatten()
}

pub(crate) fn has_ours(configuration: &Configuration) -> bool {
    entries(configuration).any(|entry| [CREATE_ENTRY, UPDATE_ENTRY, PROBE_ENTRY].contains(&&*entry.name))
}

pub(crate) fn has_upstreams(configuration: &Configuration) -> bool {
    entries(configuration).any(is_upstreams)
}

fn is_upstreams(entry: &ValidatingWebhook) -> bool {
    entry.name.starts_with("validator.") && entry.name.ends_with("job.training-operator.kubeflow.org")
}

pub(crate) fn remove_upstreams(configuration: &mut Configuration) {
    if let Some(entries) = &mut configuration.webhooks {
        entries.retain(|entry| !is_upstreams(entry));
    }
}

pub(crate) fn all_trust(configuration: &Configuration, bundle: Option<&ByteString>) -> bool {
    entries(configuration).all(|entry| entry.client_config.ca_bundle.as_ref() == bundle)
}

pub(crate) fn set_bundle(configuration: &mut Configuration, bundle: &ByteString) {
    for entry in configuration.webhooks.iter_mut().flatten() {
        entry.client_config.ca_bundle = Some(bundle.clone());
    }
}

pub(crate) fn enforcement(configuration: &Configuration) -> Enforcement {
    let has_rules = |entry: &&ValidatingWebhook| entry.rules.as_ref().is_some_and(|rules| !rules.is_empty());
    let Some(entry) = entries(configuration).filter(has_rules).find(|entry| entry.name == CREATE_ENTRY)
    else {
        return Enforcement::Off;
    };
    let expiry =
        entry.match_conditions.iter().flatten().find_map(|condition| read_expiry(&condition.expression));
    expiry.map_or(Enforcement::Always, Enforcement::Until)
}

pub(crate) fn set_enforcement(configuration: &mut Configuration, enforcement: Enforcement, kinds: &[Kind]) {
    for entry in configuration.webhooks.iter_mut().flatten() {
        (entry.rules, entry.match_conditions) = match (&*entry.name, enforcement) {
            (CREATE_ENTRY | UPDATE_ENTRY, Enforcement::Off) => (None, None),
            (CREATE_ENTRY, Enforcement::Always) => (Some(rules("CREATE", kinds)), None),
            (CREATE_ENTRY, Enforcement::Until(expiry)) => {
                (Some(rules("CREATE", kinds)), Some(before(expiry)))
            }
            (UPDATE_ENTRY, _) => (Some(rules("UPDATE", kinds)), Some(worth_reviewing())),
            _ => continue,
        };
    }
}

fn rules(operation: &str, kinds: &[Kind]) -> Vec<RuleWithOperations> {
    let of_one_version = kinds.chunk_by(|a, b| a.version() == b.version()).map(|kinds| RuleWithOperations {
        api_groups: Some(vec![GROUP.into()]),
        api_versions: Some(vec![kinds[0].version().into()]),
        operations: Some(vec![operation.into()]),
        resources: Some(kinds.iter().map(|kind| kind.plural().into()).collect()),
        scope: Some("Namespaced".into()),
    });
    of_one_version.collect()
}

fn before(expiry: Timestamp) -> Vec<MatchCondition> {
    vec![MatchCondition { name: "lease".into(), expression: expiry_condition(expiry) }]
}

/// Finalizers, labels and a queue's eviction never wait for the webhook.
fn worth_reviewing() -> Vec<MatchCondition> {
    let differs = |path: &str| format!("object.{path} != oldObject.{path}");
    let annotation = format!("metadata.?annotations[?'{}'].orValue('')", label::RUN_POLICY);
    let suspended = "?spec.?runPolicy.?suspend.orValue(false)";
    vec![
        MatchCondition {
            name: "changes-the-spec".into(),
            expression: format!("{} || {}", differs("?spec.orValue({})"), differs(&annotation)),
        },
        MatchCondition {
            name: "does-not-suspend".into(),
            expression: format!("object.{suspended} != true || oldObject.{suspended} == true"),
        },
    ]
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const OURS: [&str; 3] = [CREATE_ENTRY, UPDATE_ENTRY, PROBE_ENTRY];

    pub(crate) fn configuration(names: &[&str]) -> Configuration {
        let entry = |name: &&str| ValidatingWebhook { name: (*name).into(), ..Default::default() };
        Configuration { webhooks: Some(names.iter().map(entry).collect()), ..Default::default() }
    }

    #[test]
    fn what_is_written_is_read_back() {
        let mut written = configuration(&OURS);
        let until = Enforcement::Until(Timestamp::from_second(1_800_000_000).unwrap());
        for wanted in [until, Enforcement::Always, until, Enforcement::Off] {
            set_enforcement(&mut written, wanted, &Kind::KUBEFLOW);
            assert_eq!(enforcement(&written), wanted);
        }
        assert_eq!(written, configuration(&OURS));
    }

    #[test]
    fn only_our_two_entries_get_rules_and_only_for_enabled_kinds() {
        let mut written = configuration(&[CREATE_ENTRY, UPDATE_ENTRY, PROBE_ENTRY, "policy.example.com"]);
        set_enforcement(&mut written, Enforcement::Always, &[Kind::Jax]);
        let resources = |entry: &ValidatingWebhook| entry.rules.as_ref()?[0].resources.clone();
        let jax = Some(vec!["jaxjobs".to_string()]);
        assert_eq!(entries(&written).map(resources).collect::<Vec<_>>(), [jax.clone(), jax, None, None]);
    }
}
