//! Webhook entries that stand in the way of jobs: leftovers of a training operator, and other projects'.

use serde_json::json;

use super::{Check, Finding, Level, Shell, some_of};
use crate::doctor::facts::{Backend, DryRunAnswer, Facts, WebhookEntry, is_in_force, is_training_hook};

const LEFTOVERS: Check = Check("leftovers");
const NEIGHBOURS: Check = Check("neighbours");

pub(super) fn check(facts: &Facts, shell: &Shell) -> Vec<Finding> {
    let mut findings = Vec::new();
    match &facts.webhooks {
        Err(reason) => findings.push(LEFTOVERS.skipped(reason)),
        Ok(entries) => {
            let configurations =
                entries.chunk_by(|a, b| (a.resource, &a.configuration) == (b.resource, &b.configuration));
            let or_fine = |found: Vec<Finding>, fine| if found.is_empty() { vec![fine] } else { found };
            let left = configurations.clone().filter_map(|entries| leftover(entries, facts, shell)).collect();
            findings.extend(or_fine(left, LEFTOVERS.ok("no webhook entry has outlived its operator")));
            let broken = configurations.filter_map(|entries| neighbour(entries, facts, shell)).collect();
            findings.extend(or_fine(broken, NEIGHBOURS.ok("no other webhook for jobs or pods is down")));
        }
    }
    let is_explained = findings.iter().any(|finding| finding.level == Level::Problem);
    findings.push(trials(facts, is_explained));
    findings
}

fn fails_closed(entry: &WebhookEntry, facts: &Facts) -> bool {
    entry.hook.failure_policy.as_deref() != Some("Ignore") && is_in_force(&entry.hook, facts.now)
}

fn state(entry: &WebhookEntry) -> Option<String> {
    let service = entry.hook.client_config.service.as_ref()?;
    let fault = match entry.backend? {
        Backend::Ready => return None,
        Backend::NoService => "is gone".into(),
        Backend::NoPort => format!("has no port {}", service.port.unwrap_or(443)),
        Backend::NoEndpoints => "has no ready pod".into(),
    };
    Some(format!("Service {}/{} {fault}", service.namespace, service.name))
}

fn delete(entry: &WebhookEntry, shell: &Shell) -> String {
    shell.kubectl(&["delete", entry.resource, &entry.configuration])
}

fn patch(entries: &[&WebhookEntry], field: &str, value: &str, shell: &Shell) -> String {
    let changes: Vec<_> =
        entries.iter().map(|entry| json!({"name": entry.hook.name, field: value})).collect();
    let patch = json!({"webhooks": changes}).to_string();
    shell.kubectl(&["patch", entries[0].resource, &entries[0].configuration, "-p", &patch])
}

fn leftover(entries: &[WebhookEntry], facts: &Facts, shell: &Shell) -> Option<Finding> {
    let training: Vec<&WebhookEntry> =
        entries.iter().filter(|entry| is_training_hook(&entry.hook.name)).collect();
    let first = *training.first()?;
    let name = &first.configuration;
    let owners = || facts.operators.iter().filter(|operator| operator.setup.configuration == *name);
    if owners().any(|owner| owner.setup.serves_webhook) {
        let upstreams: Vec<&WebhookEntry> =
            training.iter().copied().filter(|entry| entry.hook.name.starts_with("validator.")).collect();
        return (!upstreams.is_empty() && upstreams.len() < training.len()).then(|| {
            let message = format!(
                "{name} keeps upstream's entries beside ours; they refuse jobs whenever the operator is down"
            );
            LEFTOVERS.warning(message).cure(patch(&upstreams, "$patch", "delete", shell))
        });
    }
    // An operator that we did not look for may merely be restarting, but not without its Service.
    let why = match first.backend {
        _ if owners().next().is_some() => "its operator serves no webhook".into(),
        Some(Backend::NoService | Backend::NoPort) => state(first)?,
        Some(Backend::NoEndpoints) if facts.saw_every_operator => state(first)?,
        _ => return None,
    };
    let blocks =
        training.iter().any(|entry| !entry.hook.name.starts_with("probe.") && fails_closed(entry, facts));
    let (level, effect) =
        if blocks { (Level::Problem, "refuses jobs") } else { (Level::Warning, "blocks nothing") };
    Some(LEFTOVERS.at(level, format!("{name} is left over and {effect}: {why}")).cure(delete(first, shell)))
}

fn neighbour(entries: &[WebhookEntry], facts: &Facts, shell: &Shell) -> Option<Finding> {
    let failure = |entry: &WebhookEntry| {
        facts.trials.iter().find_map(|trial| match &trial.outcome {
            DryRunAnswer::CallFailed { webhook, error } if *webhook == entry.hook.name => {
                Some((trial, error))
            }
            _ => None,
        })
    };
    let down: Vec<&WebhookEntry> = (entries.iter())
        .filter(|entry| !is_training_hook(&entry.hook.name) && fails_closed(entry, facts))
        .filter(|entry| state(entry).is_some() || failure(entry).is_some())
        .collect();
    let first = *down.first()?;
    let name = &first.configuration;
    let finding = match down.iter().find_map(|entry| Some((entry, failure(entry)?))) {
        Some((entry, (trial, error))) => format!(
            "webhook {} of {name} refuses every {} in {}: {}",
            entry.hook.name,
            trial.kind,
            trial.namespace,
            state(entry).unwrap_or(error.clone())
        ),
        None => format!("{name} refuses the jobs or pods that it selects: {}", state(first)?),
    };
    let level =
        if down.iter().any(|entry| failure(entry).is_some()) { Level::Problem } else { Level::Warning };
    Some(if entries.iter().all(|entry| entry.backend == Some(Backend::NoService)) {
        NEIGHBOURS
            .at(level, format!("{finding}. Reinstall its project, or delete what it left"))
            .cure(delete(first, shell))
    } else {
        NEIGHBOURS
            .at(
                level,
                format!(
                    "{finding}. Repair its project, or do without its checks and changes while it is down"
                ),
            )
            .cure(patch(&down, "failurePolicy", "Ignore", shell))
    })
}

/// The proof of the whole: whether the API server takes a job and a pod.
fn trials(facts: &Facts, is_explained: bool) -> Finding {
    let check = Check("dry run");
    let failed = facts.trials.iter().find_map(|trial| match &trial.outcome {
        DryRunAnswer::CallFailed { webhook, error } => Some((trial, webhook, error)),
        _ => None,
    });
    if let Some((trial, webhook, error)) = failed {
        let level = if is_explained { Level::Warning } else { Level::Problem };
        let (kind, namespace) = (trial.kind, &trial.namespace);
        return check.at(level, format!("a {kind} in {namespace} fails at webhook {webhook}: {error}"));
    }
    let mut admitted = Vec::new();
    let mut excuse = "";
    for trial in &facts.trials {
        match &trial.outcome {
            DryRunAnswer::Denied(message) => {
                return check.warning(format!(
                    "a policy refuses a minimal {} in {}: {message}",
                    trial.kind, trial.namespace
                ));
            }
            DryRunAnswer::NotTried(reason) if excuse.is_empty() => excuse = reason,
            DryRunAnswer::Admitted { .. } if !admitted.contains(&trial.kind) => admitted.push(trial.kind),
            _ => {}
        }
    }
    if admitted.is_empty() {
        check.skipped(excuse)
    } else {
        check.ok(format!("the API server admits {}", some_of(admitted)))
    }
}
