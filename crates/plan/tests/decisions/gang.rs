//! PodGroups.

use serde_json::{Value, json};
use training_api::resources::Resource;
use training_plan::{GangScheduler, RefusalCause, Settings};

use crate::fixture::*;

fn gang(name: &str) -> Settings {
    Settings { gang: GangScheduler::from_flag(name), ..Settings::default() }
}

fn admit(scene: &mut Scene) {
    let mut group = scene.object(Resource::VolcanoPodGroup, "j");
    group["status"]["phase"] = "Inqueue".into();
    scene.put(Resource::VolcanoPodGroup, "j", &group);
    scene.settle();
}

#[test]
fn min_resources_are_the_pods_effective_requests() {
    let needs = |cpu: &str| json!({"requests": {"cpu": cpu}});
    let init = json!([
        {"name": "proxy", "restartPolicy": "Always", "resources": needs("100m")},
        {"name": "fetch", "resources": {"requests": {"cpu": "3", "memory": "1Gi"}}},
    ]);
    let plain = jax(2).with(
        "R.Worker.main.resources",
        json!({"requests": {"cpu": 0.5}, "limits": {"cpu": 2, "nvidia.com/gpu": 4}}),
    );
    let cases = [
        (plain.clone(), json!({"cpu": "1", "nvidia.com/gpu": "8"})),
        (
            plain.clone().with("R.Worker.pod.initContainers", init),
            json!({"cpu": "6200m", "memory": "2Gi", "nvidia.com/gpu": "8"}),
        ),
        (
            plain.clone().with("R.Worker.pod.resources", needs("1")).with("R.Worker.pod.overhead.cpu", "1"),
            json!({"cpu": "4", "nvidia.com/gpu": "8"}),
        ),
        (
            plain.clone().with("run.schedulingPolicy.minAvailable", 1),
            json!({"cpu": "500m", "nvidia.com/gpu": "4"}),
        ),
        (plain.with("run.schedulingPolicy.minResources.cpu", 0.5), json!({"cpu": "500m"})),
    ];
    for (spec, expected) in cases {
        assert_eq!(spec.rendered_with(&gang("other"), "PodGroup", "j")["spec"]["minResources"], expected);
    }
}

#[test]
fn a_partial_gang_counts_pods_by_priority_then_leaders_first() {
    let spec =
        torch().with("run.schedulingPolicy.minAvailable", 1).with("R.Worker.pod.priorityClassName", "high");
    let spec =
        spec.with("R.Master.main.resources.limits.cpu", 1).with("R.Worker.main.resources.limits.cpu", 2);
    let mut scene = spec.submit(gang("other"));
    assert_eq!(scene.object(Resource::CoschedulingPodGroup, "j")["spec"]["minResources"]["cpu"], "1");
    scene.cluster.priorities.insert("high".into(), 5);
    scene.settle();
    assert_eq!(scene.object(Resource::CoschedulingPodGroup, "j")["spec"]["minResources"]["cpu"], "2");
}

#[test]
fn volcano_holds_back_pods_and_the_clock_but_nothing_else() {
    let mut scene = jax(2).submit(gang("Volcano"));
    assert_eq!(
        (scene.pods().len(), scene.blocked(), scene.status.start_time),
        (0, "WaitingForPodGroup", None)
    );
    admit(&mut scene);
    assert_eq!((scene.pods().len(), scene.blocked()), (2, ""));

    scene.run_all();
    let mut group = scene.object(Resource::VolcanoPodGroup, "j");
    group["status"]["phase"] = "Pending".into();
    scene.put(Resource::VolcanoPodGroup, "j", &group);
    scene.fail("j-worker-0", 1);
    assert_eq!((scene.state(), scene.object(Resource::VolcanoPodGroup, "j")), ("Failed", Value::Null));
}

#[test]
fn no_deadline_runs_while_volcano_queues_a_resumed_job() {
    let mut scene = jax(1).with("run.activeDeadlineSeconds", 60).submit(gang("volcano"));
    admit(&mut scene);
    scene.edit("run.suspend", true);
    scene.reap();
    scene.edit("run.suspend", false);
    scene.wait(600);
    assert_eq!(scene.blocked(), "WaitingForPodGroup");
    admit(&mut scene);
    assert_eq!((scene.pods().len(), scene.seconds_to_wake()), (1, Some(60)));
}

#[test]
fn only_our_fields_are_written_and_only_when_they_differ() {
    let mut scene = jax(2).submit(gang("volcano"));
    let mut group = scene.object(Resource::VolcanoPodGroup, "j");
    assert_eq!(group["spec"]["queue"], "default");
    group["spec"] = json!({"minMember": 2, "queue": "moved", "networkTopology": {"mode": "hard"}});
    scene.put(Resource::VolcanoPodGroup, "j", &group);
    scene.writes();
    scene.settle();
    assert_eq!(scene.writes(), [""; 0]);
    scene.edit("R.Worker.replicas", 3);
    let spec = &scene.object(Resource::VolcanoPodGroup, "j")["spec"];
    assert_eq!(
        (&spec["minMember"], &spec["queue"], &spec["networkTopology"]["mode"]),
        (&json!(3), &json!("moved"), &json!("hard"))
    );
}

#[test]
fn a_refused_group_is_reported_and_retried() {
    let mut scene = jax(1).stored(gang("other"));
    scene.refusals.push(("create PodGroup", RefusalCause::Rejected));
    scene.settle();
    assert_eq!((scene.pods().len(), scene.blocked()), (0, "PodRejected"));
    scene.refusals.clear();
    scene.wait(1);
    assert_eq!((scene.pods().len(), scene.blocked()), (1, ""));
}

#[test]
fn pods_are_marked_even_when_they_name_another_scheduler() {
    let pod = jax(1).rendered_with(&gang("volcano"), "Pod", "j-worker-0");
    assert_eq!(
        (text(&pod["spec"]["schedulerName"]), text(&pod["metadata"]["annotations"]["volcano.sh/task-spec"])),
        ("volcano", "worker")
    );
    let spec = jax(1).with("R.Worker.pod.schedulerName", "mine");
    let pod = spec.rendered_with(&gang("other"), "Pod", "j-worker-0");
    assert_eq!(
        (
            text(&pod["spec"]["schedulerName"]),
            text(&pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"])
        ),
        ("mine", "j")
    );
}

#[test]
fn volcano_gets_the_topology_and_a_partial_gang_includes_its_leader() {
    let spec = |job: Spec| job.rendered_with(&gang("volcano"), "PodGroup", "j")["spec"].take();
    let partial = |job: Spec| spec(job.with("run.schedulingPolicy.minAvailable", 2))["minTaskMember"].take();
    assert_eq!(partial(torch()), json!({"master": 1}));
    assert_eq!(partial(mpi(3)), json!({"launcher": 1}));
    assert_eq!((partial(jax(3)), spec(torch())["minTaskMember"].take()), (Value::Null, Value::Null));
    let near = torch().with("run.schedulingPolicy.networkTopology.highestTierAllowed", 1);
    assert_eq!(spec(near)["networkTopology"], json!({"mode": "hard", "highestTierAllowed": 1}));
}

#[test]
fn kai_gets_marked_pods_and_no_group() {
    let spec = torch().with("run.schedulingPolicy.queue", "lab");
    let pod = spec.rendered_with(&gang("kai-scheduler"), "Pod", "j-worker-0");
    assert_eq!(pod["spec"]["schedulerName"], "kai-scheduler");
    assert_eq!(pod["metadata"]["labels"]["kai.scheduler/queue"], "lab");
    let mut scene = spec.submit(gang("kai-scheduler"));
    assert!(scene.pods().len() == 3 && !scene.writes().iter().any(|write| write.contains("PodGroup")));

    let settings = gang("kai-scheduler").into();
    let warnings = |spec: Spec| training_plan::review(spec.kind, &spec.object, None, &settings).warnings;
    assert!(warnings(torch()).is_empty());
    assert!(
        format!("{:?}", warnings(job(training_api::Kind::Paddle, &[("Worker", 2)]))).contains("PaddleJob")
    );
    assert!(
        format!("{:?}", warnings(torch().with("R.Worker.replicas", Value::Null))).contains("minAvailable")
    );
}

#[test]
fn a_plain_deletion_is_a_disruption_where_the_scheduler_preempts_that_way() {
    let free = json!([{"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]}]);
    for (scheduler, restarts) in [("kai-scheduler", 0), ("volcano", 0), ("", 1)] {
        let spec = jax(2)
            .with("run.failurePolicy.rules", free.clone())
            .with("run.failurePolicy.restartScope", "Job");
        let mut scene = spec.with("R.Worker.pod.schedulerName", scheduler).start();
        scene.delete("j-worker-0");
        scene.decide();
        assert_eq!((scene.status.attempt, scene.status.restarts), (Some(1), Some(restarts)), "{scheduler}");
    }
}

#[test]
fn neither_kai_nor_karpenter_may_take_a_running_jobs_pods_for_tidiness() {
    let marks = |spec: Spec| {
        spec.rendered_with(&gang("kai-scheduler"), "Pod", "j-worker-0")["metadata"]["annotations"].take()
    };
    let (stale, disrupt) = ("kai.scheduler/staleness-grace-period", "karpenter.sh/do-not-disrupt");
    assert_eq!((&marks(jax(2))[stale], &marks(jax(2))[disrupt]), (&Value::Null, &json!("true")));
    assert_eq!(
        marks(
            jax(2).with("run.failurePolicy.rules", json!([{"action": "Ignore", "replicaTypes": ["Worker"]}]))
        )[stale],
        "-1s"
    );
    assert_eq!(
        marks(jax(2).with("R.Worker.template.metadata.annotations", json!({disrupt: "false"})))[disrupt],
        "false"
    );
}

#[test]
fn kai_needs_the_number_of_masters() {
    let spec = torch().with("R.Master.replicas", Value::Null).with("run.schedulingPolicy.minAvailable", 3);
    let review = training_plan::review(spec.kind, &spec.object, None, &gang("kai-scheduler").into());
    assert!(review.message().contains("[Master].replicas: Required value"), "{}", review.message());
}
