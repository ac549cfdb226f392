//! A JobSet that names this operator just sits there unless one serves it, and so does its TrainJob.

use training_api::Kind;

use super::{Check, Finding, some_of};
use crate::doctor::facts::{Claimant, Facts, Operator};

const RUNTIMES: Check = Check("runtimes");

pub(super) fn check(facts: &Facts) -> Option<Finding> {
    let serving = Vec::from_iter(facts.operators.iter().filter(|it| it.setup.kinds.contains(&Kind::JobSet)));
    let claimants = match &facts.claimants {
        Ok(claimants) => claimants,
        Err(reason) => return (!serving.is_empty()).then(|| RUNTIMES.skipped(reason)),
    };
    let serves = |operator: &Operator, claimant: &Claimant| {
        operator.setup.watched.is_none()
            || claimant.namespace.is_none()
            || operator.setup.watched == claimant.namespace
    };
    let unserved = claimants.iter().filter(|claimant| !serving.iter().any(|it| serves(it, claimant)));
    let unserved = some_of(unserved.map(|it| &it.name));
    let faulty = claimants.iter().find_map(|it| Some((&it.name, it.fault.as_ref()?)));
    let runtimes = some_of(claimants.iter().map(|it| &it.name).filter(|name| !name.starts_with("JobSet")));
    Some(match faulty {
        _ if !unserved.is_empty() && facts.saw_every_operator => RUNTIMES.problem(format!(
            "no operator runs the jobs of {unserved}, so they get no pods; give it --jobsets=on, which is the chart's \
             kinds.jobset and the component jobset"
        )),
        Some((name, fault)) => RUNTIMES.problem(format!("every TrainJob of {name} fails, because of {fault}")),
        None if serving.is_empty() => return None,
        None if runtimes.is_empty() => RUNTIMES.ok("none names this operator, so it runs only JobSets that do"),
        None => RUNTIMES.ok(runtimes),
    })
}
