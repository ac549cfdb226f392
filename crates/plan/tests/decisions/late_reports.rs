//! The order in which kubelets report must not change a job's outcome.

use jiff::SignedDuration;
use serde_json::json;
use training_api::Kind;
use training_plan::{Container, Phase, Settings};

use crate::fixture::*;

fn whole_job() -> Spec {
    let rules = json!([
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
        {"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]},
    ]);
    torch().with("run.failurePolicy", json!({"restartScope": "Job", "rules": rules}))
}

fn of_every_kind() -> impl Iterator<Item = Spec> {
    Kind::V1.into_iter().map(|kind| job(kind, &[(kind.replica_types()[0], 1), ("Worker", 1)]))
}

#[test]
fn exit_0_under_a_disruption_is_no_success() {
    let disruptions: [fn(&mut Scene, &str); 3] = [
        |scene, pod| scene.mark(pod, "DisruptionTarget", "True", "TerminationByKubelet"),
        |scene, pod| scene.change(pod, |pod| pod.trouble.get_or_insert_default().reason = "Evicted".into()),
        |scene, pod| scene.delete(pod),
    ];
    for (spec, disrupt) in of_every_kind().flat_map(|spec| disruptions.map(|disrupt| (spec.clone(), disrupt)))
    {
        let mut scene = spec.restart("OnFailure").start();
        for pod in scene.pods() {
            disrupt(&mut scene, &pod);
            scene.exit(&pod, 0);
        }
        scene.decide();
        assert_eq!(scene.state(), "Restarting", "{}", scene.spec.kind);
    }
}

#[test]
fn the_rules_and_the_budget_follow_a_corrected_cause() {
    for (code, is_disrupted, expected) in
        [(137, false, ("Restarting", 1)), (42, false, ("Failed", 0)), (143, true, ("Restarting", 0))]
    {
        let mut scene = whole_job().start();
        let mut late = vec![Container { exit: Some(scene.exit_with(code)), ..scene.main() }];
        scene.wait(2);
        scene.fail("j-master-0", 1);
        assert_eq!((scene.state(), scene.status.restarts), ("Restarting", Some(1)));
        scene.report("j-worker-0", std::mem::take(&mut late));
        if is_disrupted {
            scene.mark("j-worker-0", "DisruptionTarget", "True", "TerminationByKubelet");
        }
        scene.decide();
        assert_eq!((scene.state(), scene.status.restarts.unwrap()), expected, "{code}");
        assert_eq!(Vec::from_iter(scene.status.failures.iter().map(|it| &*it.pod)), ["j-worker-0"]);
    }
}

#[test]
fn a_failing_verdict_waits_for_a_success_that_came_first() {
    for (master_ends_after, expected) in [(-1, "Succeeded"), (2, "Failed")] {
        let mut scene = torch().restart("Never").start();
        let end = scene.now + SignedDuration::from_secs(master_ends_after);
        scene.exit("j-worker-0", 1);
        scene.settle();
        assert_eq!((scene.state(), scene.seconds_to_wake()), ("Running", Some(5)));
        scene.wait(3);
        scene.change("j-master-0", |pod| (pod.phase, pod.completed) = (Phase::Succeeded, Some(end)));
        scene.decide();
        assert_eq!(scene.state(), expected);
    }
}

#[test]
fn a_success_before_a_suspension_stands_even_if_it_is_reported_after() {
    for (ended_before, expected) in [(2, "Succeeded"), (0, "Suspended")] {
        let mut scene = torch().start();
        let end = scene.now;
        scene.wait(ended_before);
        scene.edit("run.suspend", true);
        scene.change("j-master-0", |pod| (pod.phase, pod.completed) = (Phase::Succeeded, Some(end)));
        scene.settle();
        assert_eq!(scene.state(), expected);
    }
}

#[test]
fn a_success_before_a_deletion_stands_even_if_it_is_reported_after() {
    for (ended_before, expected) in [(2, ("Succeeded", Some(0))), (0, ("Restarting", Some(1)))] {
        let mut scene = torch().restart("OnFailure").start();
        let end = scene.now;
        scene.wait(ended_before);
        scene.delete("j-master-0");
        scene.settle();
        assert_eq!((scene.state(), scene.status.restarts), ("Restarting", Some(1)));
        scene.change("j-master-0", |pod| (pod.phase, pod.completed) = (Phase::Succeeded, Some(end)));
        scene.settle();
        assert_eq!((scene.state(), scene.status.restarts), expected);
    }
}

#[test]
fn no_deadline_runs_while_old_pods_are_going() {
    let spec = whole_job().with("run.activeDeadlineSeconds", 60).with("run.startupDeadlineSeconds", 8);
    let mut scene = spec.start();
    scene.wait(20);
    scene.fail("j-master-0", 1);
    scene.wait(500);
    assert_eq!((scene.state(), scene.blocked()), ("Restarting", "PodStuckTerminating"));
    scene.reap();
    assert_eq!((scene.seconds_to_wake(), scene.status.restarts), (Some(8), Some(1)));
    scene.run_all();
    assert_eq!(scene.seconds_to_wake(), Some(40));
}

#[test]
fn a_pod_that_its_kubelet_turns_away_costs_nothing_and_comes_back_ever_later() {
    let mut scene = jax(1).with("run.backoffLimit", 0).submit(Settings::default());
    let delays = [(); 5].map(|()| {
        scene.change("j-worker-0", |pod| {
            (pod.phase, pod.trouble.get_or_insert_default().reason) = (Phase::Failed, "OutOfcpu".into())
        });
        scene.settle();
        scene.reap();
        let delay = scene.seconds_to_wake().unwrap_or(0);
        scene.wait(delay);
        delay
    });
    assert_eq!((delays, scene.blocked(), scene.status.restarts), ([0, 1, 2, 4, 8], "PodTurnedAway", Some(0)));
    scene.run_all();
    assert_eq!((scene.state(), scene.blocked()), ("Running", ""));
}

#[test]
fn a_failed_main_container_fails_the_job_while_a_proxy_runs_on() {
    for spec in of_every_kind() {
        let mut scene = spec.restart("Never").start();
        scene.report("j-worker-0", vec![Container { exit: Some(scene.exit_with(1)), ..scene.main() }]);
        scene.decide();
        assert_eq!(scene.state(), "Failed", "{}", scene.spec.kind);
    }
}

#[test]
fn an_unreadable_policy_judges_nothing_until_it_is_corrected() {
    let policy = r#"{"failurePolicy": {"restartScope": "Job"}}"#;
    let mut scene = jax(2).annotated(policy).start();
    scene.edit("metadata.annotations", json!({training_api::label::RUN_POLICY: "{"}));
    scene.fail("j-worker-0", 1);
    scene.wait(100);
    assert_eq!((scene.state(), scene.blocked()), ("Running", "InvalidSpec"));
    scene.edit("metadata.annotations", json!({training_api::label::RUN_POLICY: policy}));
    assert_eq!((scene.state(), scene.status.attempt), ("Restarting", Some(1)));
}

#[test]
fn restart_delays_ignore_the_times_that_other_clocks_gave() {
    for skew in [-3600, 0, 3600] {
        let mut scene = jax(1).restart("ExitCode").start();
        let delays = [(); 4].map(|()| {
            scene.now += SignedDuration::from_secs(skew);
            scene.exit("j-worker-0", 137);
            scene.now -= SignedDuration::from_secs(skew);
            scene.settle();
            scene.reap();
            let delay = scene.seconds_to_wake().unwrap_or(0);
            scene.wait(delay);
            scene.run_all();
            delay
        });
        assert_eq!(delays, [0, 1, 2, 4], "{skew}");
    }
}
