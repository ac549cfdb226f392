use jiff::Timestamp;

use super::*;

/// A pod with every field that we read, as the API server of Kubernetes 1.34 sent it.
fn sample() -> Bytes {
    proto::open(Bytes::from_static(include_bytes!("troubled.pb"))).unwrap()
}

fn read(message: Bytes) -> Pod {
    match pod(message).unwrap() {
        (_, Item::Pod(owner, pod)) if owner.key == "default/u" => pod,
        _ => panic!("the pod was not taken for the job's"),
    }
}

/// The sample, deleted with this grace period if any, in this phase and with nothing else in its status.
fn plain(grace: Option<i64>, phase: &'static str, change: impl FnOnce(&mut PodStatus)) -> Pod {
    let mut pod = proto::Pod::decode(sample()).unwrap();
    pod.metadata.deletion_timestamp = pod.metadata.deletion_timestamp.filter(|_| grace.is_some());
    pod.metadata.deletion_grace_period_seconds = grace.unwrap_or(0);
    pod.status = PodStatus { phase: phase.into(), ..PodStatus::default() };
    change(&mut pod.status);
    read(pod.encode_to_vec().into())
}

fn at(time: &str) -> Option<Timestamp> {
    time.parse().ok()
}

#[test]
fn every_field_has_the_api_servers_tag() {
    let container = |name: &str, role| Container { name: name.into(), role, ..Container::default() };
    let exit = Exit {
        code: 137,
        reason: "OOMKilled".into(),
        message: "last words".into(),
        time: at("2026-01-01T00:00:05Z"),
    };
    let waiting = ("ErrImagePull".into(), "no such image".into());
    let trouble = Trouble {
        reason: "Evicted".into(),
        message: "low on memory".into(),
        containers: vec![
            Container { restarts: 2, ..container("proxy", ContainerRole::Sidecar) },
            Container { waiting: Some(waiting), ..container("fetch", ContainerRole::Init) },
            Container { exit: Some(exit), ..container("jax", ContainerRole::Regular) },
        ],
        conditions: vec![
            PodCondition { kind: "Ready".into(), status: "True".into(), ..PodCondition::default() },
            PodCondition {
                kind: "DisruptionTarget".into(),
                status: "True".into(),
                reason: "Drain".into(),
                message: "the node goes".into(),
                time: at("2026-01-01T00:00:00Z"),
            },
        ],
    };
    let expected = Pod {
        name: "j-worker-0".into(),
        uid: "b51d7f83-142c-4df9-a3d6-f370adfa3495".into(),
        version: "204".into(),
        node: "n1".into(),
        epoch: Some(3),
        template_hash: Some(255),
        created: at("2026-12-25T16:29:51Z").unwrap(),
        deletion: at("2026-12-25T16:29:51Z"),
        phase: Phase::Running,
        ready: true,
        started: true,
        interrupted: true,
        stopping: true,
        restarts_containers: false,
        trouble: Some(trouble.into()),
    };
    assert_eq!(read(sample()), expected);
    assert!(has_started(&ContainerStatus {
        restart_count: 0,
        ..proto::Pod::decode(sample()).unwrap().status.init_container_statuses.remove(0)
    }));
}

#[test]
fn a_healthy_pod_keeps_no_detail() {
    let ready = proto::PodCondition { kind: "Ready".into(), status: "True".into(), ..Default::default() };
    let pod = plain(None, "Running", |status| status.conditions.push(ready));
    assert_eq!((pod.ready, pod.started, pod.trouble), (true, true, None));
}

#[test]
fn a_pod_is_interrupted_only_if_deleted_before_it_finished() {
    let cases =
        [("Running", 30, true), ("Running", 0, true), ("Succeeded", 30, true), ("Succeeded", 0, false)];
    for (phase, grace, expected) in cases {
        assert_eq!(plain(Some(grace), phase, |_| {}).interrupted, expected, "{phase} {grace}");
    }
}

#[test]
fn a_container_that_never_ran_has_not_started() {
    for (reason, expected) in [("ContainerStatusUnknown", false), ("OOMKilled", true)] {
        let mut container = ContainerStatus::default();
        container.state.terminated =
            Some(proto::Terminated { exit_code: 137, reason: reason.into(), ..Default::default() });
        assert_eq!(
            plain(None, "Failed", |status| status.container_statuses.push(container)).started,
            expected
        );
    }
}

#[test]
fn text_that_is_not_utf8_hides_no_pod() {
    let pod = plain(None, "Failed", |status| status.message = Bytes::from_static(b"cut \xe2\x82"));
    assert_eq!(pod.trouble.unwrap().message, "cut \u{fffd}");
}
