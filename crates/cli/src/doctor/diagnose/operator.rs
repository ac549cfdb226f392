//! Whether the operator runs, leads, and has its CRDs and permissions.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use training_api::{GROUP, Kind};

use super::{Check, Finding, Level, Shell, helm_release, network, some_of};
use crate::doctor::facts::{Crd, Facts, Operator};
use crate::doctor::needs::Need;
use crate::terminal::span;

/// Several lease durations, since our clock is not the leader's.
const STALE_LEASE_SECONDS: i64 = 60;

pub(super) fn check(operator: &Operator, facts: &Facts, shell: &Shell) -> Vec<Finding> {
    let mut findings = vec![pods(operator, shell)];
    findings.extend(leader(operator, facts, shell));
    findings.extend(crds(operator, facts, shell));
    findings.push(permissions(operator, facts, shell));
    findings
}

/// There is one operator for any job: no fewer, and no more.
pub(super) fn census(facts: &Facts, shell: &Shell) -> Option<Finding> {
    let check = Check("operators");
    if let Err(reason) = &facts.search {
        return Some(check.skipped(reason));
    }
    if facts.operators.is_empty() {
        let place = if facts.saw_every_operator { "" } else { " where you asked" };
        let finding = check.problem(format!("no training operator is installed{place}, so no job gets pods"));
        return Some(finding.look(shell.kubectl(&["get", "deployments", "-A", "-l", "control-plane"])));
    }
    let running: Vec<_> =
        facts.operators.iter().filter(|one| wanted(one) > 0).map(|one| &one.setup).collect();
    let mut pairs =
        running.iter().enumerate().flat_map(|(i, a)| running[i + 1..].iter().map(move |b| (a, b)));
    let (a, b) = pairs.find(|(a, b)| {
        (a.watched.is_none() || b.watched.is_none() || a.watched == b.watched)
            && a.kinds.iter().any(|kind| b.kinds.contains(kind))
    })?;
    Some(check.problem(format!(
        "{}/{} and {}/{} both run the same jobs; uninstall one, or give each a namespace of its own to watch",
        a.namespace, a.name, b.namespace, b.name
    )))
}

/// Beside an operator that serves v1 it does no harm.
pub(super) fn mpi_operator(facts: &Facts, shell: &Shell) -> Option<Finding> {
    let serves = |one: &&Operator| wanted(one) > 0 && one.setup.kinds.contains(&Kind::MpiV2);
    let ours = &facts.operators.iter().find(serves)?.setup;
    let check = Check("mpi-operator");
    Some(check.given(&facts.mpi_operator, |leases| {
        let is_held = |lease: &&Lease| {
            let spec = lease.spec.as_ref().filter(|spec| spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty()));
            let renewed = spec.and_then(|spec| spec.renew_time.as_ref());
            renewed.is_some_and(|time| facts.now.as_second() - time.0.as_second() < STALE_LEASE_SECONDS)
        };
        let Some(namespace) = leases.iter().find(is_held).and_then(|lease| lease.namespace()) else {
            return check.ok("the MPI Operator does not run");
        };
        let message = format!(
            "the MPI Operator runs in namespace {namespace}, and would start a second launcher for each MPIJob of {}/{}",
            ours.namespace, ours.name
        );
        check.problem(message).cure(shell.kubectl(&["-n", &namespace, "scale", "deployment/mpi-operator", "--replicas=0"]))
    }))
}

fn wanted(operator: &Operator) -> i32 {
    operator.deployment.spec.replicas.unwrap_or(1)
}

pub(super) fn ready(operator: &Operator) -> i32 {
    operator.deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0)
}

fn pods(operator: &Operator, shell: &Shell) -> Finding {
    let check = Check("pods");
    let deployment = format!("deployment/{}", operator.setup.name);
    let (wanted, ready) = (wanted(operator), ready(operator));
    if wanted == 0 {
        let cure = shell.kubectl_at(operator, &["scale", &deployment, "--replicas=1"]);
        return check.problem("the Deployment is scaled to 0, so no job gets pods").cure(cure);
    }
    let mut conditions =
        operator.deployment.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let refusal = conditions.find(|condition| condition.type_.as_deref() == Some("ReplicaFailure"));
    let stuck = operator.pods.iter().flatten().find_map(|pod| Some((pod, trouble(pod)?)));
    let summary = format!("{ready} of {wanted} ready");
    let level = if ready == 0 { Level::Problem } else { Level::Warning };
    if let Some(message) = refusal.and_then(|condition| condition.message.as_ref()) {
        let look = shell.kubectl_at(operator, &["describe", &deployment]);
        check.at(level, format!("{summary}; a pod is refused: {message}")).look(look)
    } else if let Some(policy) = network::silencing_policy(operator).filter(|_| ready == 0) {
        let message = format!("{summary}; NetworkPolicy {policy} keeps the operator from the API server");
        check.problem(message).cure(network::open_egress(operator, shell))
    } else if let Some((pod, trouble)) = stuck {
        let name = pod.name_any();
        let finding = check.at(level, format!("{summary}; {name} {trouble}"));
        let revision = operator.deployment.annotations().get("deployment.kubernetes.io/revision");
        match (trouble.contains("CrashLoop"), trouble.contains("Image") && revision.is_some_and(|n| n != "1"))
        {
            (true, _) => finding.look(shell.kubectl_at(operator, &["logs", &name, "--previous"])),
            (_, true) => finding.cure(shell.kubectl_at(operator, &["rollout", "undo", &deployment])),
            _ => finding.look(shell.kubectl_at(operator, &["describe", "pod", &name])),
        }
    } else if ready < wanted {
        check.at(level, summary).look(shell.logs(operator))
    } else {
        check.ok(summary)
    }
}

fn trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unscheduled =
        status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    if let Some(condition) = unscheduled {
        return Some(format!("has no node: {}", condition.message.as_deref().unwrap_or_default()));
    }
    let waiting =
        status.container_statuses.iter().flatten().find_map(|it| it.state.as_ref()?.waiting.as_ref())?;
    let reason = waiting.reason.as_deref().filter(|reason| *reason != "ContainerCreating")?;
    Some(format!("is in {reason}: {}", waiting.message.as_deref().unwrap_or_default()))
}

fn leader(operator: &Operator, facts: &Facts, shell: &Shell) -> Option<Finding> {
    let name = operator.setup.lease.as_ref().filter(|_| ready(operator) > 0)?;
    let check = Check("leader");
    Some(check.given(&operator.lease, |lease| {
        let spec = lease.as_ref().and_then(|lease| lease.spec.as_ref());
        let holder =
            spec.and_then(|spec| spec.holder_identity.as_deref()).filter(|holder| !holder.is_empty());
        let fault = match holder.zip(spec.and_then(|spec| spec.renew_time.as_ref())) {
            Some((holder, renewed))
                if facts.now.as_second() - renewed.0.as_second() < STALE_LEASE_SECONDS =>
            {
                return check.ok(holder.split('_').next().unwrap_or(holder));
            }
            Some((_, renewed)) => format!("Lease {name} was last renewed {} ago", span(renewed.0, facts.now)),
            None => format!("nobody holds Lease {name}"),
        };
        check.problem(format!("{fault}, so no job gets pods")).look(shell.logs(operator))
    }))
}

fn crds(operator: &Operator, facts: &Facts, shell: &Shell) -> Vec<Finding> {
    let check = Check("crds");
    let setup = &operator.setup;
    let in_state = |state| -> Vec<Kind> {
        let is_ours_to_cure = |kind: &Kind| *kind != Kind::JobSet || state == Crd::Ours;
        setup
            .kinds
            .iter()
            .copied()
            .filter(|kind| facts.crds.get(kind) == Some(&Ok(state)) && is_ours_to_cure(kind))
            .collect()
    };
    let mut findings = Vec::new();
    for state in [Crd::Ours, Crd::Older, Crd::Missing, Crd::Foreign, Crd::Terminating] {
        let kinds = in_state(state);
        let Some(first) = kinds.first() else { continue };
        let names = some_of(&kinds);
        findings.push(match state {
            Crd::Ours => check.ok(names),
            Crd::Older => check
                .warning(format!("{names}: upstream's CRD, which checks little and drops the added fields"))
                .cure(shell.apply_crds(&kinds)),
            Crd::Missing => {
                let may_be_meant = !setup.names_kinds && kinds.len() < setup.kinds.len();
                let level = if may_be_meant { Level::Warning } else { Level::Problem };
                check.at(level, format!("{names}: no CRD, so the operator skips the kind")).cure(
                    helm_release(operator).map_or(shell.apply_crds(&kinds), |_| shell.reapply(operator)),
                )
            }
            Crd::Foreign if kinds.contains(&Kind::MpiV2) => check.problem(
                "MPIJob: the CRD does not serve v2beta1, so the operator skips the kind; \
                 remove --mpijob-version, or replace the CRD as the page on migrating says",
            ),
            Crd::Foreign => check.warning(format!(
                "{names}: the CRD is another project's and serves no v1, so the operator skips the kind; \
                 leave the kind out of your installation, or take the MPI Operator's place with --mpijob-version=v2beta1"
            )),
            Crd::Terminating => check
                .problem(format!(
                    "{names}: the CRD is being deleted, and waits for jobs that have finalizers"
                ))
                .look(shell.kubectl(&["get", &format!("{}.{GROUP}", first.plural()), "-A"])),
        });
    }
    if setup.kinds.contains(&Kind::JobSet)
        && matches!(facts.crds.get(&Kind::JobSet), Some(Ok(crd)) if *crd != Crd::Ours)
    {
        findings.push(check.problem(
            "JobSet: no CRD serves v1alpha2, so the operator skips the kind; install Trainer or JobSet",
        ));
    }
    let unread = setup.kinds.iter().find_map(|kind| facts.crds.get(kind)?.as_ref().err());
    findings.extend(unread.map(|reason| check.skipped(reason)));
    findings
}

fn permissions(operator: &Operator, facts: &Facts, shell: &Shell) -> Finding {
    let check = Check("permissions");
    let account = &operator.setup.account;
    check.given(&operator.denied, |denied| {
        let is_absent = |kind| matches!(facts.crds.get(&kind), Some(Ok(Crd::Missing | Crd::Foreign)));
        let denied: Vec<&Need> = denied.iter().filter(|need| !need.kind.is_some_and(is_absent)).collect();
        if denied.is_empty() {
            return check.ok(format!("service account {account} has what it needs"));
        }
        let is_fatal = denied.iter().any(|need| need.only_for.is_none());
        let shown: Vec<&Need> =
            denied.into_iter().filter(|need| need.only_for.is_none() == is_fatal).collect();
        let lacks = shown.chunk_by(|a, b| a.resource == b.resource).map(|needs| {
            let verbs: Vec<&str> = needs.iter().map(|need| need.verb).collect();
            let purpose = needs[0].only_for.map(|purpose| format!(" (for {purpose})")).unwrap_or_default();
            format!("{} {}{purpose}", verbs.join("/"), needs[0].resource)
        });
        let level = if is_fatal { Level::Problem } else { Level::Warning };
        check
            .at(level, format!("service account {account} may not {}", some_of(lacks)))
            .cure(shell.reapply(operator))
    })
}
