//! When a quiet job counts as stalled, who is named, and what follows.

use serde_json::json;
use training_api::supervision::Motion::{Moving, Still, Transferring};
use training_api::supervision::Suspicion::{Stopped, Waiting, Working};
use training_api::supervision::{
    Ability, Awaited, Cause, Evidence, Examination, Motion, Phase, Place, ProcessFailure, Pulse, Step,
    Suspicion,
};

use crate::fixture::*;
use crate::supervised::*;

const PODS: [&str; 3] = [MASTER, FIRST, SECOND];
const WAITS: (Suspicion, &str) = (Waiting, "in all_reduce");
const LOADS: (Suspicion, &str) = (Working, "in load");

fn quiet(silent: u64, rank: i32, motion: Motion, (suspicion, text): (Suspicion, &str)) -> Pulse {
    let places = vec![Place { text: text.into(), suspicion, count: 1, ranks: vec![rank], steps: None }];
    Pulse { is_quiet: true, examination: Some(Examination { motion, places }), ..steps(silent, silent) }
}

/// Rank 1 hangs, and the others wait for it.
fn hang(scene: &mut Scene, silent: u64, change: impl Fn(i32, &mut Pulse)) {
    for (rank, pod) in (0..).zip(PODS) {
        let mut pulse = quiet(silent, rank, Still, if rank == 1 { LOADS } else { WAITS });
        change(rank, &mut pulse);
        scene.hear_pulse(pod, pulse);
    }
}

fn restarting(spec: Spec) -> Scene {
    start(spec.with("run.supervisor.stall", json!({"afterSeconds": 60, "action": "Restart"})))
}

#[test]
fn the_limit_follows_the_policy_the_gaps_and_what_the_processes_do() {
    for (after, evidence, gap, motion, limit) in [
        (None, Evidence::Output, 1, Still, 600),
        (None, Evidence::Output, 200, Still, 1000),
        (Some(60), Evidence::Steps, 200, Still, 60),
        (Some(60), Evidence::None, 0, Still, 1800),
        (Some(60), Evidence::Steps, 0, Moving, 300),
        (Some(60), Evidence::Steps, 0, Transferring, 1800),
    ] {
        let mut scene = start(in_place().with("run.supervisor.stall.afterSeconds", after));
        hang(&mut scene, limit - 1, |rank, pulse| {
            (pulse.evidence, pulse.longest_gap_seconds) = (evidence, gap);
            pulse.examination.iter_mut().filter(|_| rank == 0).for_each(|found| found.motion = motion);
        });
        assert_eq!((scene.blocked(), scene.seconds_to_wake()), ("", Some(1)), "{limit}");
        scene.wait(1);
        assert_eq!((scene.blocked(), scene.status.attempt), ("Stalled", Some(0)), "{limit}");
    }
}

#[test]
fn processes_are_examined_only_while_the_whole_job_is_past_its_limit() {
    let mut scene = restarting(in_place());
    let examines = |scene: &Scene| scene.plan().requests.order.is_some_and(|order| order.examine);
    hang(&mut scene, 70, |rank, pulse| (pulse.examination, pulse.is_quiet) = (None, rank != 2));
    assert!(!examines(&scene));
    hang(&mut scene, 70, |_, pulse| pulse.examination = None);
    assert!(examines(&scene) && scene.blocked().is_empty());
}

#[test]
fn a_pod_that_cannot_be_heard_makes_no_stall() {
    let mut scene = restarting(in_place());
    hang(&mut scene, 59, |_, _| {});
    scene.disconnect(SECOND);
    scene.wait(3600);
    assert_eq!((scene.blocked(), scene.order()), ("", (Step::Run, 0)));
}

#[test]
fn an_elastic_job_that_has_lost_a_worker_is_still_watched() {
    let spec = job(training_api::Kind::TensorFlow, &[("Worker", 2)]).with("spec.enableDynamicWorker", true);
    let mut scene = restarting(with_command(spec).restart("Never"));
    scene.fail(SECOND, 1);
    assert_eq!(scene.state(), "Running");
    scene.hear_pulse(FIRST, quiet(60, 0, Still, LOADS));
    assert_eq!((scene.blamed().2, scene.status.attempt), ("Stalled", Some(1)));
}

#[test]
fn the_odd_rank_is_blamed_and_a_tie_blames_none() {
    let stopped = (Stopped, "stopped by a signal");
    for (places, words, rank) in [
        ([WAITS, LOADS, WAITS], "rank 1 is in load; ranks 0, 2 are in all_reduce", Some(1)),
        ([LOADS, LOADS, (Working, "in item")], "rank 2 is in item; ranks 0, 1 are in load", Some(2)),
        (
            [WAITS, LOADS, stopped],
            "rank 2 is stopped by a signal; rank 1 is in load; rank 0 is in all_reduce",
            Some(2),
        ),
        ([WAITS, WAITS, WAITS], "ranks 0, 1, 2 are in all_reduce", None),
        (
            [WAITS, LOADS, (Working, "in a\x1b")],
            "rank 2 is in a ; rank 1 is in load; rank 0 is in all_reduce",
            None,
        ),
    ] {
        let mut scene = restarting(with_command(torch()));
        hang(&mut scene, 60, |rank, pulse| *pulse = quiet(60, rank, Still, places[rank as usize]));
        let failure = &scene.status.failures[0];
        assert_eq!(failure.message, format!("no progress for over 1m0s: {words}"));
        assert_eq!((failure.rank, failure.node.is_empty()), (rank, rank.is_none()));
        assert_eq!(scene.deleted().len(), 3, "a stall restarts the whole job, whatever its restartPolicy");
    }
}

#[test]
fn a_stall_is_the_cause_of_a_restart_in_place_even_under_a_new_operator() {
    let mut scene = restarting(in_place());
    hang(&mut scene, 60, |_, _| {});
    assert_eq!(scene.order(), (Step::Prepare, 1));
    scene.restart_operator();
    scene.settle();
    PODS.iter().for_each(|pod| scene.tell(pod, Phase::Stopped, None));
    assert_eq!((scene.blamed(), scene.order()), ((FIRST, Some(1), "Stalled"), (Step::Run, 1)));
    assert_eq!((scene.blocked(), scene.status.restarts), ("", Some(1)));
}

#[test]
fn a_reported_stall_ends_with_progress_or_explains_a_collectives_timeout() {
    let mut scene = start(in_place());
    hang(&mut scene, 600, |_, _| {});
    assert!(scene.hear_pulse(MASTER, steps(0, 0)) && scene.blocked().is_empty());

    hang(&mut scene, 600, |_, _| {});
    scene.fail_and_stop(&[(MASTER, failure(Cause::LostPeer, 0, 1)), (FIRST, None), (SECOND, None)]);
    assert_eq!(scene.blamed(), (FIRST, Some(1), "Stalled"));
}

#[test]
fn pods_are_recreated_after_three_attempts_without_progress_and_not_after_those_with() {
    for (evidence, pause, expected) in [(Evidence::None, 900, [0, 0, 3]), (Evidence::Steps, 10, [0, 0, 0])] {
        let mut scene = start(in_place().with("run.failurePolicy.avoidNodes", "Never"));
        let replaced = [(); 3].map(|()| {
            scene.tell(FIRST, Phase::Running, failure(Cause::Error, 1, 1));
            for pod in PODS {
                scene.hear(pod, |report| {
                    (report.heard, report.phase) = (report.attempt + 1, Phase::Stopped);
                    report.pulse = Pulse { evidence, ..Pulse::default() };
                });
            }
            let replaced = scene.deleted().len();
            scene.wait(pause);
            replaced
        });
        assert_eq!(replaced, expected);
    }
}

/// Rank 0's collective has timed out, a minute before the job's own limit. Each rank is at a place after some steps.
fn time_out(spec: Spec, places: [(Suspicion, &str, u64); 3]) -> Scene {
    let mut scene = start(spec);
    for (rank, (pod, (suspicion, text, steps_made))) in (0..3).zip(PODS.into_iter().zip(places)).rev() {
        let places = vec![Place {
            text: text.into(),
            suspicion,
            count: 1,
            ranks: vec![rank],
            steps: Some(steps_made),
        }];
        let pulse = Pulse { whereabouts: Some(Examination { motion: Still, places }), ..steps(900, 540) };
        let exception = "Watchdog caught collective operation timeout".into();
        let failure = failure(Cause::LostPeer, 0, 134).map(|it| ProcessFailure { exception, ..it });
        scene.hear(pod, |report| (report.pulse, report.failure) = (pulse, failure.filter(|_| rank == 0)));
    }
    scene
}

#[test]
fn a_collectives_timeout_names_the_rank_that_hung_and_none_that_waited() {
    for (places, expected) in [
        ([(Working, "in log", 9), (Working, "in load", 9), (Waiting, "in item", 9)], Some(1)),
        ([(Waiting, "in item", 9), (Working, "in log", 9), (Working, "in load", 8)], Some(2)),
        ([(Waiting, "in item", 9), (Waiting, "in item", 9), (Waiting, "in backward", 8)], Some(2)),
        ([(Waiting, "in item", 9), (Waiting, "in item", 9), (Waiting, "in backward", 9)], None),
    ] {
        let scene = time_out(in_place(), places);
        let stall = scene.status.tracking.as_ref().and_then(|it| it.stall.as_deref());
        assert_eq!(stall.and_then(|it| it.rank), expected, "{places:?}");
        assert_eq!(scene.order().0 == Step::Prepare, expected.is_some(), "a known cause is not waited for");
    }
}

#[test]
fn a_timeout_that_ends_only_its_pod_still_names_the_rank_that_hung() {
    let spec = with_command(torch()).restart("Never").with("run.supervisor", json!({}));
    let mut scene =
        time_out(spec, [(Waiting, "in item", 9), (Working, "in load", 9), (Waiting, "in item", 9)]);
    let message = "attempt 0: rank 0 lost a peer\nWatchdog caught collective operation timeout".into();
    let exit = Some(training_plan::Exit { message, ..scene.exit_with(134) });
    scene.report(MASTER, vec![training_plan::Container { exit, ..scene.main() }]);
    scene.change(MASTER, |pod| pod.phase = training_plan::Phase::Failed);
    scene.settle();
    scene.wait(5);
    assert_eq!((scene.state(), scene.blamed()), ("Failed", (MASTER, None, "LostPeer")));
    assert!(scene.status.failures[0].message.contains("timed out: rank 1 is in load"));
}

#[test]
fn the_first_step_has_the_start_ups_limit_whatever_was_printed() {
    let mut scene = start(in_place());
    hang(&mut scene, 1799, |_, pulse| {
        (pulse.evidence, pulse.awaits) = (Evidence::Output, Some(Awaited::FirstStep))
    });
    assert_eq!((scene.blocked(), scene.seconds_to_wake()), ("", Some(1)));
}

#[test]
fn supervisors_that_could_crash_a_rank_by_looking_are_asked_only_briefly() {
    for (abilities, silent, expected) in [(1, 100, true), (0, 70, true), (0, 100, false), (0, 300, true)] {
        let mut scene = restarting(in_place());
        for pod in PODS {
            scene.hear(pod, |report| {
                report.pulse = Pulse { is_quiet: true, ..steps(silent, silent) };
                report.abilities = vec![Ability::HarmlessStacks; abilities];
            });
        }
        assert_eq!(scene.plan().requests.order.unwrap().examine, expected, "{abilities} {silent}");
    }
}
