//! A failure that reused pods may have caused costs time once, and never the job.

use serde_json::json;
use training_api::supervision::Evidence::{Output, Steps};
use training_api::supervision::{Awaited, Cause, Examination, Motion, ProcessFailure, Pulse};

use crate::fixture::Spec;
use crate::supervised::*;

fn reusing_pods() -> Spec {
    in_place().with("run.failurePolicy.avoidNodes", "Never")
}

fn killed() -> ProcessFailure {
    ProcessFailure { cause: Cause::Signal, exit_code: 137, ..ProcessFailure::default() }
}

fn error(signature: u32) -> ProcessFailure {
    ProcessFailure { exit_code: 1, signature, ..ProcessFailure::default() }
}

#[test]
fn a_new_failure_in_old_pods_is_free_if_leftovers_could_explain_it() {
    // Each failure, how far its attempt came, and the restarts spent and the epoch after it.
    for (case, limit, story) in [
        (
            "before the first step",
            6,
            vec![(killed(), Steps, (1, 0)), (error(1), Output, (1, 1)), (killed(), Steps, (2, 2))],
        ),
        (
            "after steps",
            6,
            vec![(killed(), Steps, (1, 0)), (error(1), Steps, (2, 0)), (error(3), Steps, (3, 0))],
        ),
        (
            "twice in a row",
            6,
            vec![(killed(), Output, (1, 0)), (error(1), Output, (2, 0)), (error(1), Output, (1, 1))],
        ),
        ("at the limit", 1, vec![(killed(), Steps, (1, 0)), (error(1), Steps, (1, 1))]),
        ("as in new pods", 6, vec![(error(1), Steps, (1, 0)), (error(1), Output, (2, 0))]),
        ("a kill", 6, vec![(error(1), Steps, (1, 0)), (killed(), Output, (2, 0))]),
        (
            "the program's own after all",
            6,
            vec![
                (killed(), Steps, (1, 0)),
                (error(1), Output, (1, 1)),
                (error(1), Output, (2, 1)),
                (error(1), Output, (3, 1)),
            ],
        ),
    ] {
        let mut scene = start(reusing_pods().with("run.backoffLimit", limit));
        for (position, (failure, evidence, expected)) in story.into_iter().enumerate() {
            scene.suffer(failure, evidence);
            assert_eq!(
                (scene.restarts_and_epoch(), scene.state()),
                (expected, "Restarting"),
                "{case}, {position}"
            );
        }
    }
}

#[test]
fn no_node_is_blamed_for_leftovers() {
    let mut scene = start(in_place());
    scene.suffer(killed(), Steps);
    scene.suffer(error(1), Output);
    assert_eq!((scene.restarts_and_epoch(), scene.status.avoided_nodes.len()), ((1, 1), 0));
}

#[test]
fn the_last_try_in_new_pods_is_the_last() {
    let mut scene = start(reusing_pods().with("run.backoffLimit", 1));
    [killed(), error(1), error(3)].into_iter().for_each(|failure| scene.suffer(failure, Steps));
    assert_eq!((scene.state(), scene.status.failures.len()), ("Failed", 3));
}

#[test]
fn a_rule_fails_the_job_for_an_error_after_steps() {
    let rule = json!([{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1]}}]);
    for (evidence, state) in [(Steps, "Failed"), (Output, "Restarting")] {
        let mut scene = start(reusing_pods().with("run.failurePolicy.rules", rule.clone()));
        scene.suffer(killed(), Steps);
        scene.suffer(error(1), evidence);
        assert_eq!(scene.state(), state);
    }
}

#[test]
fn a_hang_before_the_first_step_ends_only_an_attempt_in_old_pods() {
    for (has_restarted, step) in [(false, "Training"), (true, "Stopping")] {
        let mut scene = start(reusing_pods());
        has_restarted.then(|| scene.suffer(killed(), Output));
        let examination = Some(Examination { motion: Motion::Still, places: Vec::new() });
        let pulse = Pulse {
            evidence: Output,
            is_quiet: true,
            awaits: Some(Awaited::Setup),
            examination,
            ..steps(700, 700)
        };
        scene.pods().iter().for_each(|pod| _ = scene.hear_pulse(pod, pulse.clone()));
        let tracking = scene.status.tracking.unwrap();
        assert_eq!(
            (tracking.stall.is_some(), &*format!("{:?}", tracking.in_place.unwrap().step)),
            (true, step)
        );
    }
}
