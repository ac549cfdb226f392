//! `status.warnings`.

use training_api::supervision::{Phase, Report, SaveState};
use training_plan::Listener;

use crate::fixture::*;
use crate::supervised::*;

fn warnings(scene: &Scene) -> Vec<(&str, &str)> {
    scene.status.warnings.iter().map(|it| (&*it.reason, &*it.message)).collect()
}

/// The job is suspended, and its first Worker saves as `outcome` says.
fn suspend(scene: &mut Scene, outcome: impl Fn(&mut Report)) {
    scene.run_all();
    scene.pods().iter().for_each(|pod| _ = scene.hear(pod, |report| report.save = Some(SaveState::NotAsked)));
    scene.edit("run.suspend", true);
    for pod in scene.pods() {
        scene.hear(&pod, |report| {
            (report.phase, report.save) = (Phase::Stopped, Some(SaveState::Asked));
            (pod == FIRST).then(|| outcome(report));
        });
    }
    scene.reap();
    scene.wait(5);
}

#[test]
fn a_failed_save_stands_until_one_goes_well() {
    let mut scene = in_place().with("run.supervisor.checkpoint.timeoutSeconds", 100).submit(with_agent());
    suspend(&mut scene, |report| report.save_failure = "rank 1 raised an exception\nOSError: full".into());
    let message = "the save failed in pod j-worker-0: rank 1 raised an exception\nOSError: full";
    assert_eq!((warnings(&scene), scene.pods().len()), (vec![("SaveFailed", message)], 0));
    assert_eq!(training_plan::kept_logs::keys(&scene.status).count(), 1);

    scene.edit("run.suspend", false);
    suspend(&mut scene, |report| report.save = Some(SaveState::TimedOut));
    assert!(warnings(&scene)[0].1.contains("had not exited after 100 s") && scene.status.failures.is_empty());

    scene.edit("run.suspend", false);
    assert_eq!(warnings(&scene).len(), 1);
    suspend(&mut scene, |_| {});
    assert_eq!(warnings(&scene), []);
}

#[test]
fn a_supervisor_without_a_connection_is_a_warning_while_that_lasts() {
    let mut scene = start(in_place());
    let now = scene.now;
    scene.change(FIRST, |pod| pod.supervision.get_or_insert_default().running_since = Some(now));
    scene.wait(100);
    scene.disconnect(FIRST);
    assert_eq!((warnings(&scene), scene.seconds_to_wake()), (vec![], Some(30)));
    scene.wait(30);
    assert!(
        matches!(warnings(&scene)[..], [("NotConnected", message)] if message.contains("pod j-worker-0 has no"))
    );

    scene.cluster.listener = Some(Listener { certificate: "".into(), since: scene.now });
    scene.wait(1);
    assert_eq!(warnings(&scene).len(), 1, "a new leader keeps it");
    scene.hear(FIRST, |_| {});
    assert_eq!(warnings(&scene), []);
}

#[test]
fn supervisors_get_their_time_to_connect_only_once_the_port_is_open() {
    let mut scene = start(in_place());
    scene.tell(FIRST, Phase::Running, failure(training_api::supervision::Cause::Error, 1, 42));
    scene.pods().iter().for_each(|pod| scene.disconnect(pod));
    scene.cluster.opening_port_since = Some(scene.now);
    scene.wait(119);
    assert_eq!((scene.status.attempt, scene.deleted()), (Some(0), vec![]));
    scene.wait(1);
    assert_eq!(scene.status.attempt, Some(1), "a port that never opens holds nothing up for ever");
}
