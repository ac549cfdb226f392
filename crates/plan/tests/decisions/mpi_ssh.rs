//! MPIJob v2beta1.

use serde_json::{Value, json};
use training_api::resources::Resource;
use training_api::{Condition, Kind, label};
use training_plan::{Container, GangScheduler, Phase, Pod, RefusalCause, Settings, Verb};

use crate::fixture::*;

const LAUNCHER: &str = "j-launcher";
const WORKER: &str = "j-worker-0";

fn over_ssh(workers: i64) -> Spec {
    job(Kind::MpiV2, &[("Launcher", 1), ("Worker", workers)])
}

fn reason(scene: &Scene) -> &str {
    scene.status.verdict().map_or("", |verdict| &verdict.reason)
}

#[test]
fn the_hostfile_and_the_labels_follow_the_implementation_and_the_launchers_part() {
    for (implementation, is_host, hostfile, index) in [
        ("OpenMPI", false, "j-worker-0.j.lab.svc slots=2\n", "0"),
        ("Intel", true, "j-launcher:2\nj-worker-0.j.lab.svc:2\n", "1"),
        ("MPICH", false, "j-worker-0.j.lab.svc:2\n", "0"),
    ] {
        let spec = over_ssh(1).with("spec.mpiImplementation", implementation).with("spec.slotsPerWorker", 2);
        let spec = spec.with("spec.runLauncherAsWorker", is_host);
        assert_eq!(spec.rendered("ConfigMap", "j-config")["data"]["hostfile"], hostfile);
        assert_eq!(spec.rendered("Pod", WORKER)["metadata"]["labels"][label::REPLICA_INDEX], index);
        assert_eq!(spec.variable(LAUNCHER, "NVIDIA_VISIBLE_DEVICES").is_none(), is_host);
    }
}

#[test]
fn admission_names_the_field() {
    for (spec, error) in [
        (job(Kind::MpiV2, &[("Launcher", 1)]).with("run.managedBy", "kubeflow.org/mpi-operator"), ""),
        (over_ssh(0), "[Worker].replicas: Invalid"),
        (over_ssh(1).restart("Always"), "restartPolicy: Unsupported"),
        (over_ssh(1).with("metadata.name", "a.b"), "metadata.name"),
        (over_ssh(11).with("metadata.name", "j".repeat(54)), "at most 53"),
        (over_ssh(1).with("run.managedBy", "kubeflow.org/training-operator"), "managedBy: Unsupported"),
        (over_ssh(1).with("spec.launcherCreationPolicy", "Later"), "launcherCreationPolicy: Unsupported"),
        (over_ssh(1).with("R.Worker.pod.volumes", json!([{"name": "ssh-auth"}])), "volumes[0].name"),
    ] {
        let review = spec.review();
        assert!(
            review.errors.is_empty() == error.is_empty() && review.message().contains(error),
            "{review:?}"
        );
    }
}

#[test]
fn the_wait_learns_the_ports_and_how_many_workers_are_enough() {
    let elastic = json!(["horovodrun", "--host-discovery-script", "/etc/mpi/discover_hosts.sh"]);
    for (spec, expected) in [
        (over_ssh(3).with("run.schedulingPolicy.minAvailable", 3), ["", ""]),
        (over_ssh(3).with("R.Launcher.main.command", elastic), ["1", ""]),
        (
            over_ssh(3).with("R.Worker.main.command", json!(["sh", "-c", "sshd -D -o Port=2200"])),
            ["", "2200"],
        ),
        (over_ssh(3).with("R.Launcher.main.args", json!(["-mca", "plm_rsh_args", "-p 99"])), ["", "99"]),
    ] {
        let pod = spec.rendered("Pod", LAUNCHER);
        assert_eq!(
            [6, 7].map(|position| text(&pod["spec"]["initContainers"][0]["command"][position])),
            expected
        );
    }
}

#[test]
fn no_pod_comes_before_the_keys_unless_the_user_has_their_own() {
    let mut scene = over_ssh(1).stored(Settings::default());
    scene.refusals.push(("create Secret j-ssh-job-uid", RefusalCause::Rejected));
    scene.settle();
    assert_eq!((scene.pods().len(), scene.blocked()), (0, "PodRejected"));
    scene.edit("metadata.annotations", json!({label::SSH_SECRET: "mine"}));
    assert_eq!(scene.pods(), [LAUNCHER, WORKER]);
}

#[test]
fn a_launcher_that_waits_for_ready_workers_does_so_at_each_start_and_is_outside_the_gang() {
    let spec = over_ssh(2).with("spec.launcherCreationPolicy", "WaitForWorkersReady");
    let settings = Settings { gang: GangScheduler::from_flag("coscheduling"), ..Settings::default() };
    let mut scene = spec.with("run.schedulingPolicy.minAvailable", 3).submit(settings);
    for _ in 0..2 {
        assert_eq!(scene.object(Resource::CoschedulingPodGroup, "j")["spec"]["minMember"], 2);
        scene.run(WORKER);
        scene.settle();
        assert_eq!(scene.pods().len(), 2);
        scene.run_all();
        assert_eq!(scene.pods().len(), 3);
        scene.edit("run.suspend", true);
        scene.reap();
        scene.edit("run.suspend", false);
    }
}

#[test]
fn only_the_launcher_and_an_eviction_fail_the_job() {
    let mut scene = over_ssh(2).start();
    scene.report("j-worker-1", vec![Container { restarts: 9, ..scene.main() }]);
    scene.fail(WORKER, 1);
    assert_eq!(scene.state(), "Running");
    scene.report(LAUNCHER, vec![Container { restarts: 6, ..scene.main() }]);
    scene.decide();
    assert_eq!(reason(&scene), "BackoffLimitExceeded");

    let mut scene = over_ssh(2).start();
    scene.change(WORKER, |pod| pod.trouble.get_or_insert_default().reason = "Evicted".into());
    scene.fail(WORKER, 137);
    assert_eq!(reason(&scene), "MPIJobEvicted");
    assert!(scene.pod(LAUNCHER).stopping && scene.pod("j-worker-1").stopping);

    let mut scene = over_ssh(1).restart("Never").with("run.backoffLimit", 1).start();
    for expected in ["", "BackoffLimitExceeded"] {
        scene.fail(LAUNCHER, 1);
        assert_eq!(reason(&scene), expected);
        scene.reap();
        scene.run_all();
    }
}

#[test]
fn a_worker_that_fails_before_the_launcher_has_started_fails_the_job() {
    let mut scene = over_ssh(2).submit(Settings::default());
    scene.run(WORKER);
    scene.fail(WORKER, 255);
    assert!(scene.state() == "Failed" && scene.message().contains(WORKER), "{}", scene.message());
}

#[test]
fn clean_up_keeps_the_launcher() {
    let mut scene = over_ssh(1).with("run.cleanPodPolicy", "All").start();
    scene.fail(LAUNCHER, 0);
    scene.reap();
    assert_eq!((scene.state(), scene.pods()), ("Succeeded", vec![LAUNCHER.to_string()]));
}

/// The MPI Operator left a worker, a launcher that failed, and one in this phase.
fn taken_over(phase: Phase) -> Scene {
    let mut scene = over_ssh(1).stored(Settings::default());
    let held = |kind: &str| Condition { kind: kind.into(), status: "True".into(), ..Condition::default() };
    scene.status.conditions = vec![held("Created"), held("Running")];
    for (name, phase) in
        [(WORKER, Phase::Running), ("j-launcher-aaaaa", Phase::Failed), ("j-launcher-bbbbb", phase)]
    {
        let pod = Pod { phase, started: true, ..own_pod(name, name) };
        scene.tracker.observed.saw_pod(Pod { owner: pod.owner.filter(|_| name == WORKER), ..pod });
    }
    scene
}

#[test]
fn a_takeover_removes_the_batch_job_first_and_then_keeps_the_launcher_and_the_keys() {
    let mut scene = taken_over(Phase::Running);
    scene.refusals.push(("dissolve", RefusalCause::Rejected));
    scene.settle();
    assert!(scene.writes().is_empty() && scene.status.tracking.is_none());
    scene.refusals.clear();
    scene.wait(1);
    let writes = scene.writes();
    assert_eq!(writes[..2], ["dissolve Job j-launcher", "repair Pod j-launcher-bbbbb"]);
    assert!(
        !writes.iter().any(|write| write.contains("create Pod") || write.contains("Secret")),
        "{writes:?}"
    );

    let worker = scene.pod(WORKER);
    scene.tracker.observed.lost_pod(worker);
    let action = scene.plan().actions.find(|action| action.name == WORKER).unwrap();
    let Verb::Create(recipe) = &action.verb else { panic!("{action:?}") };
    assert_eq!(recipe.build()["spec"]["volumes"][0]["secret"]["secretName"], Value::from("j-ssh"));
    scene.settle();
    scene.wait(601);
    scene.fail("j-launcher-bbbbb", 0);
    assert_eq!(scene.state(), "Succeeded");
}

#[test]
fn a_launcher_that_finished_between_the_two_operators_does_not_run_again() {
    let mut scene = taken_over(Phase::Succeeded);
    scene.settle();
    scene.wait(5);
    assert_eq!((scene.state(), scene.pods().len()), ("Succeeded", 3));
}

#[test]
fn a_launcher_that_exits_0_for_a_lost_worker_has_not_succeeded_whoever_reports_first() {
    for order in [[(WORKER, 137), (LAUNCHER, 0)], [(LAUNCHER, 0), (WORKER, 137)]] {
        for is_seen_apart in [false, true] {
            let mut scene = over_ssh(2).with("run.failurePolicy.restartScope", "Job").start();
            for (pod, code) in order {
                scene.exit(pod, code);
                if is_seen_apart {
                    scene.settle();
                }
            }
            scene.wait(5);
            scene.reap();
            scene.run_all();
            assert_eq!((scene.state(), scene.status.attempt), ("Running", Some(1)), "{order:?}");
            scene.fail(LAUNCHER, 0);
            assert_eq!(scene.state(), "Succeeded");
        }
    }
}

#[test]
fn without_a_policy_a_lost_worker_fails_the_job_however_it_was_lost() {
    let losses: [fn(&mut Scene); 4] = [
        |scene| scene.exit(WORKER, 137),
        |scene| {
            scene.delete(WORKER);
            scene.settle();
            scene.reap();
            scene.run_all();
        },
        |scene| {
            let previous_exit = Some(scene.exit_with(137));
            scene.report(WORKER, vec![Container { restarts: 1, previous_exit, ..scene.main() }]);
        },
        |scene| {
            let now = scene.now;
            scene.change(WORKER, |pod| (pod.is_node_silent, pod.node_silent_since) = (true, Some(now)));
        },
    ];
    for (case, lose) in losses.into_iter().enumerate() {
        for (spec, is_launcher_first) in
            [over_ssh(2), mpi(2)].into_iter().flat_map(|it| [(it.clone(), false), (it, true)])
        {
            let mut scene = spec.start();
            if is_launcher_first {
                scene.exit(LAUNCHER, 0);
                scene.settle();
            }
            lose(&mut scene);
            scene.settle();
            scene.fail(LAUNCHER, 0);
            assert_eq!(scene.state(), "Failed", "{case} {is_launcher_first} {}", scene.spec.kind);
            assert!(scene.message().contains(WORKER), "{}", scene.message());
        }
    }
}

#[test]
fn a_launcher_that_did_without_the_worker_has_succeeded() {
    let elastic =
        over_ssh(2).with("R.Launcher.main.command", json!(["horovodrun", "/etc/mpi/discover_hosts.sh"]));
    for (spec, seconds, is_retried) in [
        (elastic, 1, false),
        (over_ssh(2).with("spec.mpiImplementation", "Intel"), 1, false),
        (over_ssh(2), 601, false),
        (over_ssh(2), 30, true),
    ] {
        let mut scene = spec.start();
        scene.fail(WORKER, 137);
        scene.wait(seconds);
        let now = scene.now;
        scene.change(LAUNCHER, |pod| pod.completed_run_began = is_retried.then_some(now));
        scene.fail(LAUNCHER, 0);
        assert_eq!(scene.state(), "Succeeded", "{seconds}");
    }
}

#[test]
fn a_gang_takes_its_queue_its_priority_and_its_scheduler_as_under_the_mpi_operator() {
    let volcano = Settings { gang: Some(GangScheduler::Volcano), ..Settings::default() };
    let spec = over_ssh(1).with("metadata.annotations", json!({"scheduling.volcano.sh/queue-name": "team"}));
    let spec = spec.with("R.Worker.pod.priorityClassName", "low").with("R.Worker.pod.schedulerName", "other");
    assert_eq!(spec.rendered_with(&volcano, "Pod", WORKER)["spec"]["schedulerName"], "volcano");
    let stated = json!({"queue": "own", "priorityClass": "own"});
    for (spec, queue, priority) in [
        (spec.clone(), "team", "low"),
        (spec.clone().with("R.Launcher.pod.priorityClassName", "high"), "team", "high"),
        (spec.with("run.schedulingPolicy", stated), "own", "own"),
    ] {
        let group = spec.rendered_with(&volcano, "PodGroup", "j")["spec"].take();
        assert_eq!((text(&group["queue"]), text(&group["priorityClassName"])), (queue, priority));
    }
}

#[test]
fn the_wait_may_use_the_launchers_cpus_and_none_of_its_gpus() {
    let spec = over_ssh(1)
        .with("R.Launcher.main.resources.limits", json!({"cpu": 2, "memory": "1Gi", "nvidia.com/gpu": 1}));
    let wait = spec.rendered("Pod", LAUNCHER)["spec"]["initContainers"][0].take();
    assert_eq!(wait["resources"]["limits"], json!({"cpu": 2, "memory": "1Gi"}));
}
