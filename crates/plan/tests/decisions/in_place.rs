//! Jobs with a supervisor: their pods, their admission, and restarts in place.

use std::sync::Arc;

use serde_json::{Value, json};
use training_api::supervision::{self, Cause, Report, Step};
use training_api::{Kind, label};
use training_plan::{Container, Exit, Listener, Phase, Supervision, review};

use crate::fixture::*;
use crate::supervised::*;

#[test]
fn only_a_job_that_asks_gets_the_supervisor() {
    let pod = |spec: &Spec, name| spec.rendered_with(&with_agent(), "Pod", name);
    assert!(!pod(&with_command(torch()), MASTER).to_string().contains("supervis"));

    let spec = in_place()
        .with("run.supervisor.preload", json!(["torch"]))
        .with("R.Worker.main.args", json!(["$(X)"]));
    let worker = pod(&spec, FIRST);
    let main = &worker["spec"]["containers"][0];
    let command = Vec::from_iter(main["command"].as_array().unwrap().iter().map(text)).join(" ");
    assert_eq!(
        command,
        "/opt/training-supervisor/supervisor agent supervise --operator=training-operator.kubeflow.svc:9444 \
         --kind=PyTorchJob --job=j --job-uid=job-uid --epoch=0 --attempt=0 --in-place --port=23456 --preload=torch -- torchrun a.py"
    );
    let init = Vec::from_iter(
        worker["spec"]["initContainers"].as_array().unwrap().iter().map(|it| text(&it["name"])),
    );
    assert_eq!((init, &main["args"]), (vec!["training-supervisor", "init-pytorch"], &json!(["$(X)"])));
    let unsupervised = pod(&with_command(torch()).with("R.Worker.main.args", json!(["$(X)"])), FIRST);
    let hash = |pod: &Value| pod["metadata"]["annotations"][label::TEMPLATE_HASH].clone();
    assert_eq!(hash(&worker), hash(&unsupervised));

    let launched = with_command(mpi(1)).annotated(r#"{"supervisor": {}}"#);
    let is_supervised = |name| pod(&launched, name).to_string().contains("supervise");
    assert_eq!((is_supervised("j-launcher"), is_supervised(FIRST)), (true, false));
}

#[test]
fn a_platform_that_assigns_users_leaves_the_users_own_init_container_alone() {
    let own = json!([{"name": "own", "image": "o", "securityContext": {"runAsUser": 65532}}]);
    let spec = in_place().with("R.Worker.pod.securityContext.runAsNonRoot", true);
    let scene = spec.with("R.Worker.pod.initContainers", own).stored(with_agent());
    let action = scene.plan().actions.find(|action| action.name == FIRST).unwrap();
    let training_plan::Verb::Create(recipe) = &action.verb else { panic!("{action:?}") };
    assert_eq!(recipe.build_after("runAsUser: Invalid value: 65532"), None);
}

#[test]
fn admission_names_the_field_and_the_cure() {
    let command = |line: &str| in_place().with("R.Master.main.command", json!(["sh", "-c", line]));
    let rule = json!([{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]);
    for (spec, error, warning) in [
        (in_place().with("run.failurePolicy.rules", rule), "", ""),
        (
            in_place().with("R.Master.main.command", Value::Null),
            "[Master].template.spec.containers[0].command: Required",
            "",
        ),
        (
            with_command(mpi(1)).with("run.failurePolicy.restartStrategy", "InPlace"),
            "restartStrategy: Forbidden",
            "",
        ),
        (
            in_place().with("run.supervisor.preload", json!(["torch", "a; b"])),
            "supervisor.preload[1]: Invalid",
            "",
        ),
        (
            in_place().with("run.supervisor.stall.progressPattern", "step (\\d+"),
            "unclosed group; write a",
            "",
        ),
        (
            in_place().with("run.supervisor.stall.progressPattern", "(\\pL{99}){99}"),
            "progressPattern: Invalid",
            "",
        ),
        (
            in_place().with("run.supervisor.checkpoint.beforeDeadlineSeconds", 60),
            "",
            "without activeDeadlineSeconds",
        ),
        (
            in_place()
                .with("run.supervisor.checkpoint.beforeDeadlineSeconds", 60)
                .with("run.activeDeadlineSeconds", 60),
            "leaves no time to train",
            "",
        ),
        (in_place().with("run.failurePolicy.nodeLostAfterSeconds", 20), "", "or forceDeleteAfterSeconds too"),
        (
            in_place().with("R.Master.pod.volumes", json!([{"name": "training-supervisor"}])),
            "volumes[0].name",
            "",
        ),
        (in_place().with("run.failurePolicy.restartScope", "Pod"), "", "has no effect"),
        (with_command(torch()).with("run.supervisor.preload", json!(["torch"])), "", "only with"),
        (command("PYTHONPATH=/src torchrun a.py"), "", "replacing PYTHONPATH"),
        (command("PYTHONPATH=/src:$PYTHONPATH torchrun a.py"), "", ""),
        (command("torchrun a.py --run $(TRAINING_ATTEMPT)"), "", "stays the same"),
    ] {
        let review = review(spec.kind, &spec.object, None, &Arc::new(with_agent()));
        let said = [
            (review.errors.len(), review.message(), error),
            (review.warnings.len(), review.warnings.concat(), warning),
        ];
        for (count, text, expected) in said {
            assert!(
                count == usize::from(!expected.is_empty()) && text.contains(expected),
                "{expected}: {text}"
            );
        }
    }
    assert!(in_place().review().message().contains("--supervisor-image=self"));
}

#[test]
fn the_first_cause_goes_by_class_and_no_pod_is_replaced() {
    let (symptom, error, killed) =
        (failure(Cause::LostPeer, 0, 1), failure(Cause::Error, 1, 42), failure(Cause::Signal, 2, 137));
    for (second, blamed) in [(killed, (SECOND, Some(2), "Error")), (None, (FIRST, Some(1), "Error"))] {
        let mut scene = start(in_place());
        scene.fail_and_stop(&[(MASTER, symptom.clone()), (FIRST, error.clone()), (SECOND, second)]);
        assert_eq!((scene.blamed(), scene.order(), scene.status.restarts), (blamed, (Step::Run, 1), Some(1)));
        assert_eq!((scene.writes(), scene.state()), (vec![], "Restarting"));
        scene.pods().iter().for_each(|pod| scene.tell(pod, supervision::Phase::Running, None));
        assert_eq!(scene.state(), "Running");
    }
}

#[test]
fn a_symptom_alone_stops_nobody_for_ten_seconds_and_blames_no_node() {
    let (mut scene, symptom) = (start(in_place()), failure(Cause::LostPeer, 0, 1));
    scene.tell(MASTER, supervision::Phase::Running, symptom.clone());
    assert_eq!((scene.order(), scene.seconds_to_wake()), ((Step::Run, 0), Some(10)));
    scene.wait(10);
    scene.fail_and_stop(&[(MASTER, symptom), (FIRST, None), (SECOND, None)]);
    let failure = &scene.status.failures[0];
    assert_eq!((&*failure.reason, &*failure.node), ("LostPeer", ""));
    assert!(failure.message.starts_with("the cause is unknown"));
}

#[test]
fn a_stop_from_before_the_order_proves_nothing() {
    let mut scene = start(in_place());
    scene.tell(SECOND, supervision::Phase::Finished, None);
    scene.fail_and_stop(&[(MASTER, None), (FIRST, failure(Cause::Error, 1, 1))]);
    assert_eq!(scene.order(), (Step::Prepare, 1));
    scene.wait(5);
    assert_eq!(scene.blocked(), "WaitingForSupervisor");
    scene.wait(25);
    assert_eq!((scene.deleted(), scene.order()), (vec![SECOND.to_string()], (Step::Prepare, 1)));
}

#[test]
fn survivors_start_once_the_new_pod_has_an_address() {
    let mut scene = start(in_place());
    scene.delete(MASTER);
    scene.settle();
    scene.fail_and_stop(&[(FIRST, failure(Cause::Signal, 1, 137)), (SECOND, None)]);
    assert_eq!((scene.writes(), scene.blamed()), (vec![], (MASTER, None, "PodDeleted")));
    scene.reap();
    assert_eq!((scene.writes(), scene.order()), (vec![format!("create Pod {MASTER}")], (Step::Prepare, 1)));

    // The same drain takes another pod, which is no second failure.
    scene.delete(SECOND);
    scene.reap();
    let address = "10.0.0.7".parse().ok();
    for pod in [MASTER, SECOND] {
        scene.change(pod, |pod| {
            pod.supervision.get_or_insert_with(Box::<Supervision>::default).address = address
        });
    }
    scene.settle();
    let order = scene.plan().requests.order.unwrap();
    assert_eq!((order.step, order.attempt, scene.status.restarts), (Step::Run, 1, Some(1)));
    assert_eq!(Vec::from_iter(order.newcomers.iter().map(|it| &*it.name)), [MASTER, SECOND]);
}

#[test]
fn a_rule_may_fail_the_job_or_replace_one_pod_for_a_ranks_code() {
    let ruled = |action| {
        let rule = json!([{"action": action, "onExitCodes": {"operator": "In", "values": [42]}}]);
        start(in_place().with("run.failurePolicy.rules", rule))
    };
    let mut scene = ruled("FailJob");
    scene.fail_and_stop(&[(FIRST, failure(Cause::Error, 9, 42)), (MASTER, None), (SECOND, None)]);
    assert_eq!((scene.state(), scene.order()), ("Failed", (Step::Leave, 0)));
    assert!(scene.message().contains("rank 9 exited with code 42"), "{}", scene.message());

    let mut scene = ruled("RestartPod");
    scene.tell(FIRST, supervision::Phase::Running, failure(Cause::Error, 9, 42));
    assert_eq!((scene.deleted(), scene.order()), (vec![FIRST.to_string()], (Step::Run, 0)));
}

#[test]
fn memory_replaces_one_pod_and_an_edit_or_a_crash_loop_replaces_all() {
    let fail = |scene: &mut Scene, cause| {
        scene.fail_and_stop(&[(FIRST, failure(cause, 1, 137)), (MASTER, None), (SECOND, None)]);
        scene.deleted().len()
    };
    assert_eq!(fail(&mut start(in_place()), Cause::OutOfMemory), 1);

    let mut edited = start(in_place());
    edited.edit("R.Master.main.image", "train:2");
    assert_eq!(fail(&mut edited, Cause::Signal), 3);

    let mut looping = start(in_place().with("run.failurePolicy.avoidNodes", "Never"));
    let replaced = [(); 3].map(|()| {
        let replaced = fail(&mut looping, Cause::Signal);
        looping.wait(10);
        replaced
    });
    assert_eq!(replaced, [0, 0, 3]);
}

#[test]
fn a_failure_on_record_is_not_counted_again_when_its_supervisor_gives_up() {
    let (mut scene, error) = (start(in_place()), failure(Cause::Error, 1, 42));
    scene.fail_and_stop(&[(FIRST, error.clone()), (MASTER, None), (SECOND, None)]);
    for pod in scene.pods() {
        let exit = Exit { message: error.as_ref().unwrap().termination_message(0), ..scene.exit_with(42) };
        scene.report(&pod, vec![Container { exit: Some(exit), ..scene.main() }]);
        scene.change(&pod, |pod| pod.phase = Phase::Failed);
    }
    scene.settle();
    assert_eq!(
        (scene.blamed().2, scene.status.restarts, scene.status.attempt),
        ("OperatorUnreachable", Some(1), Some(2))
    );
}

#[test]
fn finished_pods_are_kept_until_the_job_is_decided_and_their_work_stands() {
    let finished = || {
        let mut scene = start(
            with_command(job(Kind::Jax, &[("Worker", 2)]))
                .with("run.failurePolicy.restartStrategy", "InPlace"),
        );
        scene.tell(FIRST, supervision::Phase::Finished, None);
        assert_eq!(scene.order(), (Step::Run, 0));
        scene
    };
    let mut scene = finished();
    scene.tell(SECOND, supervision::Phase::Finished, None);
    assert_eq!((scene.order(), scene.state()), ((Step::Leave, 0), "Running"));
    scene.edit("run.suspend", true);
    assert_eq!(scene.state(), "Succeeded");

    let mut scene = finished();
    scene.delete(FIRST);
    scene.settle();
    assert_eq!((scene.status.restarts, scene.status.replica_statuses["Worker"].succeeded), (Some(0), 1));
}

#[test]
fn pods_get_a_new_certificate_and_time_to_find_a_new_operator() {
    let mut scene = start(in_place());
    scene.refusals.push(("annotate", training_plan::RefusalCause::Rejected));
    scene.cluster.listener = Some(Listener { certificate: "new".into(), since: scene.now });
    assert_eq!(scene.plan().actions.count(), 3);

    let uid = scene.pod(SECOND).uid;
    scene.tracker.observed.heard_from(SECOND, &uid, None, scene.now);
    scene.fail_and_stop(&[(FIRST, failure(Cause::Error, 1, 1)), (MASTER, None)]);
    scene.wait(29);
    assert_eq!(scene.status.attempt, Some(0));
    scene.wait(1);
    assert_eq!(scene.deleted(), [SECOND]);
}

#[test]
fn a_pod_whose_port_lingers_is_replaced() {
    let mut scene = start(in_place());
    scene.fail_and_stop(&[(FIRST, failure(Cause::Signal, 1, 137)), (SECOND, None)]);
    let report =
        Report { heard: 1, phase: supervision::Phase::Stopped, port_lingers: true, ..Report::default() };
    let uid = scene.pod(MASTER).uid;
    scene.tracker.observed.heard_from(MASTER, &uid, Some(report), scene.now);
    scene.settle();
    assert_eq!((scene.deleted(), scene.blamed().0), (vec![MASTER.to_string()], FIRST));
}

#[test]
fn pods_that_started_before_the_first_status_was_stored_restart_in_place_too() {
    let mut scene = in_place().submit(with_agent());
    scene.status = Default::default();
    scene.restart_operator();
    scene.run_all();
    scene.fail_and_stop(&[(MASTER, failure(Cause::Error, 0, 1)), (FIRST, None), (SECOND, None)]);
    assert_eq!((scene.order(), scene.deleted()), ((Step::Run, 1), vec![]));
}
