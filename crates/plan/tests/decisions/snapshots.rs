//! `supervisor.snapshots`.

use serde_json::json;
use training_api::label;
use training_api::supervision::{Cause, Phase, Pulse, SaveReport, StepReport};
use training_plan::Settings;

use crate::fixture::*;
use crate::supervised::*;

fn with_volume(spec: Spec) -> Spec {
    let mounts = json!([{"name": "models", "mountPath": "/models"}]);
    ["Master", "Worker"]
        .iter()
        .fold(spec, |spec, role| spec.with(&format!("R.{role}.main.volumeMounts"), mounts.clone()))
}

fn with_snapshots() -> Spec {
    with_volume(in_place()).with("run.supervisor.snapshots.path", "/models/$a")
}

#[test]
fn a_pod_gets_the_settings_and_the_time_for_a_last_snapshot() {
    let pod = with_snapshots().with("run.supervisor.snapshots.everySeconds", 5).rendered_with(
        &with_agent(),
        "Pod",
        FIRST,
    );
    let command = pod["spec"]["containers"][0]["command"].to_string();
    for flag in [
        "--snapshots=/models/$$a",
        "--snapshots-of=j-",
        "--snapshots-as=worker-0",
        "--snapshot-every=5",
        "--save-timeout=120",
    ] {
        assert!(command.contains(flag), "{flag} is not in {command}");
    }
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 130);
}

#[test]
fn a_mistake_is_refused_by_its_field() {
    let inheriting =
        |owner: &str| with_snapshots().with("metadata.annotations", json!({label::SNAPSHOTS_OF: owner}));
    for (spec, words) in [
        (
            with_snapshots().with("run.supervisor.snapshots.path", "/data"),
            "snapshots.path: Invalid value: \"/data\": is on no volume",
        ),
        (in_place().with("run.supervisor.snapshots.everySeconds", 5), "snapshots.path: Required"),
        (with_command(mpi(1)).with("run.supervisor.snapshots.path", "/models"), "snapshots: Forbidden"),
        (inheriting("../other"), "snapshots-of]: Invalid value"),
    ] {
        assert!(spec.review().message().contains(words), "{}", spec.review().message());
    }
    assert!(!inheriting("owl-1234").review().message().contains("snapshots"));
}

#[test]
fn a_default_applies_whole_to_a_job_with_the_volume_and_not_at_all_to_another() {
    let text = "supervisor: {snapshots: {everySeconds: 9, path: /models}, fenceFolders: [/other]}";
    let settings =
        || Settings { default_run_policy: training_plan::read_defaults(text, true).unwrap(), ..with_agent() };
    let kept =
        |spec: Spec| spec.submit(settings()).status.defaults.map(|it| it["supervisor"]["snapshots"].clone());
    assert_eq!(kept(with_volume(in_place())), Some(json!({"everySeconds": 9, "path": "/models"})));
    assert!(kept(in_place()).is_none_or(|snapshots| snapshots.is_null()));
}

#[test]
fn they_may_go_only_when_no_pod_can_fail_any_more() {
    let mut scene = start(with_snapshots());
    let may_go = |scene: &Scene| scene.plan().requests.order.is_some_and(|order| order.all_finished);
    [MASTER, FIRST].iter().for_each(|pod| scene.tell(pod, Phase::Finished, None));
    assert!(!may_go(&scene));
    scene.tell(SECOND, Phase::Finished, None);
    assert!(may_go(&scene));

    let mut scene = start(with_snapshots());
    scene.tell(SECOND, Phase::Stopped, failure(Cause::Error, 2, 1));
    [MASTER, FIRST].iter().for_each(|pod| scene.tell(pod, Phase::Finished, None));
    assert!(!may_go(&scene));
}

#[test]
fn a_ranks_trouble_is_a_warning_until_the_ranks_train_without_it() {
    let mut scene = start(with_snapshots());
    let reasons = |scene: &Scene| Vec::from_iter(scene.status.warnings.iter().map(|it| it.reason.clone()));
    scene.hear_pulse(FIRST, Pulse { snapshot_trouble: Some("the disk is full".into()), ..steps(0, 0) });
    scene.hear_pulse(FIRST, Pulse::default());
    assert_eq!(reasons(&scene), ["SnapshotsOff"]);
    scene.hear_pulse(
        FIRST,
        Pulse { steps: Some(StepReport { count: 9, ..StepReport::default() }), ..steps(0, 0) },
    );
    assert!(reasons(&scene).is_empty());
}

#[test]
fn an_attempt_that_has_saved_ends_the_growing_delay() {
    for (saves, quick_restarts) in [(false, 3), (true, 0)] {
        let recreating = with_snapshots().with("run.failurePolicy", json!({"restartScope": "Job"}));
        let mut scene = start(recreating);
        for attempt in 1..=4 {
            scene.wait(10);
            let saved = saves.then_some(SaveReport { step: attempt, age_millis: 0 });
            let report = StepReport { run: attempt, count: 1, done: attempt, saved, ..StepReport::default() };
            scene.hear_pulse(MASTER, Pulse { steps: Some(report), ..steps(0, 0) });
            scene.fail(FIRST, 1);
            scene.wait(3);
            scene.reap();
            scene.wait(8);
            scene.run_all();
        }
        assert_eq!(scene.status.tracking.unwrap().quick_restarts, quick_restarts);
    }
}
