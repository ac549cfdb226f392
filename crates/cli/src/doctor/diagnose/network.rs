//! What NetworkPolicies do to the operator's pods.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::{NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::{Shell, quote, some_of};
use crate::doctor::facts::Operator;

const WEBHOOK_PORT_NAME: &str = "webhook-server";
const SUPERVISOR_PORT_NAME: &str = "supervisors";

pub(super) fn pod_labels(operator: &Operator) -> BTreeMap<String, String> {
    operator.deployment.spec.template.metadata.as_ref().and_then(|pod| pod.labels.clone()).unwrap_or_default()
}

/// Policies add up: a pod that some select is closed, unless one of those opens it.
fn closing(
    operator: &Operator,
    direction: &str,
    opens: impl Fn(&NetworkPolicySpec) -> bool,
) -> Option<String> {
    let labels = pod_labels(operator);
    let selecting: Vec<_> = (operator.policies.iter().flatten())
        .filter_map(|policy| Some((policy.name_any(), policy.spec.as_ref()?)))
        .filter(|(_, spec)| spec.policy_types.iter().flatten().any(|listed| listed == direction))
        .filter(|(_, spec)| {
            Selector::try_from(spec.pod_selector.clone().unwrap_or_default())
                .is_ok_and(|it| it.matches(&labels))
        })
        .collect();
    let is_open = selecting.is_empty() || selecting.iter().any(|(_, spec)| opens(spec));
    (!is_open).then(|| some_of(selecting.into_iter().map(|(name, _)| name)))
}

/// The policies that close the webhook's port to some callers. The API server's address is not known.
pub(super) fn blocking_policy(operator: &Operator) -> Option<String> {
    closing(operator, "Ingress", |spec| {
        let mut rules = spec.ingress.iter().flatten();
        rules.any(|rule| {
            is_anyone(rule.from.as_deref())
                && has_port(rule.ports.as_deref(), operator.setup.port, WEBHOOK_PORT_NAME)
        })
    })
}

/// The policies that close this port to all pods of other namespaces. Which namespaces have jobs is not known.
pub(super) fn blocking_supervisors(operator: &Operator, port: i32) -> Option<String> {
    closing(operator, "Ingress", |spec| {
        spec.ingress.iter().flatten().any(|rule| {
            let is_for_jobs = |peer: &NetworkPolicyPeer| {
                peer.namespace_selector.is_some()
                    || operator.setup.watched.as_ref() == Some(&operator.setup.namespace)
            };
            (is_anyone(rule.from.as_deref()) || rule.from.iter().flatten().any(is_for_jobs))
                && has_port(rule.ports.as_deref(), port, SUPERVISOR_PORT_NAME)
        })
    })
}

/// The policies that surely keep the operator from an API server outside the pod network.
pub(super) fn silencing_policy(operator: &Operator) -> Option<String> {
    closing(operator, "Egress", |spec| {
        spec.egress.iter().flatten().any(|rule| {
            let has_address = rule.to.iter().flatten().any(|peer| peer.ip_block.is_some());
            (has_address || is_anyone(rule.to.as_deref()))
                && [443, 6443, 8443]
                    .iter()
                    .any(|port| has_port(rule.ports.as_deref(), *port, WEBHOOK_PORT_NAME))
        })
    })
}

fn is_anyone(peers: Option<&[NetworkPolicyPeer]>) -> bool {
    let is_world = |peer: &NetworkPolicyPeer| {
        peer.ip_block.as_ref().is_some_and(|block| block.cidr.ends_with("/0") && block.except.is_none())
    };
    peers.is_none_or(|peers| peers.is_empty() || peers.iter().any(is_world))
}

fn has_port(ports: Option<&[NetworkPolicyPort]>, wanted: i32, wanted_name: &str) -> bool {
    let covers = |entry: &NetworkPolicyPort| {
        entry.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
            && match &entry.port {
                None => true,
                Some(IntOrString::Int(first)) => {
                    (*first..=entry.end_port.unwrap_or(*first)).contains(&wanted)
                }
                Some(IntOrString::String(name)) => name == wanted_name,
            }
    };
    ports.is_none_or(|ports| ports.is_empty() || ports.iter().any(covers))
}

pub(super) fn open_ingress(operator: &Operator, shell: &Shell, name: &str, port: i32) -> String {
    add_policy(
        operator,
        shell,
        name,
        json!({"policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": port}]}]}),
    )
}

pub(super) fn open_egress(operator: &Operator, shell: &Shell) -> String {
    let ports = [443, 6443, 8443].map(|port| json!({"port": port}));
    add_policy(
        operator,
        shell,
        "allow-api-server",
        json!({"policyTypes": ["Egress"], "egress": [{"ports": ports}]}),
    )
}

fn add_policy(operator: &Operator, shell: &Shell, purpose: &str, mut spec: Value) -> String {
    spec["podSelector"] = json!(operator.deployment.spec.selector);
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": format!("{}-{purpose}", operator.setup.name)},
        "spec": spec,
    });
    format!("echo {} | {}", quote(&policy.to_string()), shell.kubectl_at(operator, &["apply", "-f", "-"]))
}
