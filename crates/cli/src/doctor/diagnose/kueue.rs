//! Whether a job with a queue label is queued, and whether Kueue and the operator agree on which jobs are.

use training_api::kueue::HOW_TO_TURN_ON;
use training_api::{GROUP, Kind};

use super::{Check, Finding, some_of};
use crate::doctor::facts::Facts;
use crate::doctor::kueue::KueueSettings;
use crate::doctor::setup::Setup;

const KUEUE: Check = Check("kueue");

pub(super) fn check(setup: &Setup, facts: &Facts) -> Option<Finding> {
    let unqueued = Vec::from_iter(
        facts.unqueued.iter().filter(|kind| setup.kinds.contains(kind)).map(|kind| kind.name()),
    );
    Some(match (&facts.has_kueue, setup.makes_workloads) {
        (Err(reason), true) => KUEUE.skipped(reason),
        (Ok(true), true) => match facts.kueue_settings.as_ref().map(|kueue| mismatches(setup, kueue)) {
            Err(reason) => KUEUE.skipped(reason),
            Ok(found) if found.is_empty() => KUEUE.ok("the operator makes the Workloads of jobs, and Kueue's settings match"),
            Ok(found) => KUEUE.problem(found.join(". ")),
        },
        (Ok(false), true) => KUEUE.problem(
            "jobs with a queue label wait for ever, since the cluster has no Workloads of kueue.x-k8s.io/v1beta2; \
             install or upgrade Kueue, or drop --kueue",
        ),
        (Ok(true), false) if !unqueued.is_empty() => {
            let kinds = some_of(unqueued);
            match facts.kueue_settings.as_ref().is_ok_and(|it| it.manage_jobs_without_queue_name) {
                true => KUEUE.problem(format!("Kueue does not queue {kinds}, and holds their pods one by one or not at all; {HOW_TO_TURN_ON}")),
                false => KUEUE.warning(format!(
                    "Kueue does not queue {kinds}, so such a job with a queue label does not start, and a LocalQueue named \
                     default admits the pods of others one by one; {HOW_TO_TURN_ON}"
                )),
            }
        }
        _ => return None,
    })
}

fn mismatches(setup: &Setup, kueue: &KueueSettings) -> Vec<String> {
    let (mut found, integrations) = (Vec::new(), &kueue.integrations);
    let external = |kind: Kind| format!("{}.{}.{GROUP}", kind.name(), kind.version());
    let is_built_in = |kind: Kind| {
        kind != Kind::Mpi && integrations.frameworks.contains(&format!("{GROUP}/{}", kind.singular()))
    };
    let unknown = setup.kubeflow_kinds().filter(|kind| !is_built_in(*kind)).map(external);
    let unknown = Vec::from_iter(unknown.filter(|name| !integrations.external_frameworks.contains(name)));
    if !unknown.is_empty() {
        found.push(format!(
            "Kueue may queue the pods of jobs a second time; add {} to its integrations.externalFrameworks",
            unknown.join(", ")
        ));
    }
    if kueue.manage_jobs_without_queue_name != setup.requires_queue {
        let wanted = kueue.manage_jobs_without_queue_name;
        let harm = if wanted { "runs outside all quota" } else { "waits, although Kueue would let it run" };
        found.push(format!(
            "A job without a queue label {harm}; give the operator --kueue-manage-jobs-without-queue-name={wanted}, which is the \
             chart's kueue.manageJobsWithoutQueueName"
        ));
    }
    let plain = |selector: Option<String>| selector.map(|it| it.replace(' ', "").replace("==", "="));
    if plain(kueue.namespace_selector()) != plain(setup.kueue_namespace_selector.clone()) {
        found.push(format!(
            "Kueue manages other namespaces than the operator does; give it --kueue-namespace-selector='{}', which is the \
             chart's kueue.namespaceSelector",
            kueue.namespace_selector().unwrap_or_default()
        ));
    }
    found
}
