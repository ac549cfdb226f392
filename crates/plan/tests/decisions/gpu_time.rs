//! `status.gpuTime`, and the parts of status that a job's timeline is drawn from.

use serde_json::{Value, json};
use training_api::supervision::{Cause, StepReport};
use training_api::{GpuSeconds, curve};

use crate::fixture::*;
use crate::steps::run;
use crate::supervised::*;

/// Each of the three pods gets eight.
fn with_gpus(mut spec: Spec) -> Spec {
    for role in spec.object["spec"]["pytorchReplicaSpecs"].as_object_mut().expect("it has roles").values_mut()
    {
        role["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {"nvidia.com/gpu": 8}});
    }
    spec
}

impl Scene {
    fn gpu_seconds(&self) -> GpuSeconds {
        self.status.gpu_time_at(self.now).expect("it has held GPUs").seconds
    }

    fn causes(&self) -> Value {
        json!(self.status.gpu_time_at(self.now).expect("it has held GPUs").lost_by_cause)
    }
}

#[test]
fn a_job_without_gpus_has_no_account() {
    assert_eq!(torch().start().status.gpu_time, None);
}

#[test]
fn gpus_that_wait_for_the_rest_or_outlive_the_job_are_counted_at_no_write_of_their_own() {
    let mut scene = with_gpus(torch()).submit(with_agent());
    scene.run(MASTER);
    scene.run(FIRST);
    scene.mark(SECOND, "PodScheduled", "False", "Unschedulable");
    scene.settle();
    scene.wait(100);
    assert_eq!(scene.gpu_seconds(), GpuSeconds { waiting: 1600, ..GpuSeconds::default() });

    scene.change(SECOND, |pod| pod.trouble = None);
    scene.run_all();
    scene.log.clear();
    scene.wait(500);
    scene.restart_operator();
    scene.wait(500);
    assert_eq!((scene.gpu_seconds().training, scene.log.len()), (24_000, 0));

    scene.fail(MASTER, 0);
    scene.wait(10);
    [FIRST, SECOND].iter().for_each(|pod| scene.exit(pod, 0));
    scene.settle();
    scene.wait(999);
    let expected = GpuSeconds { waiting: 1600, training: 24_000, leftover: 160, ..GpuSeconds::default() };
    assert_eq!((scene.state(), scene.gpu_seconds()), ("Succeeded", expected));
}

#[test]
fn a_fault_costs_its_recovery_and_its_repeated_steps() {
    let mut scene = start(with_gpus(in_place()));
    scene.hear_steps(MASTER, run(1, 0, 1, None));
    scene.wait(100);
    scene.hear_steps(MASTER, StepReport { loss: Some(0.5), ..run(1, 0, 201, Some(121)) });
    let failed = scene.now;
    scene.restart_in_place();
    assert_eq!(scene.causes(), json!({"Error": 60 * 24}));
    scene.hear_steps(MASTER, run(2, 121, 122, None));

    let expected = GpuSeconds { training: 2400, recovering: 1440, repeated: 960, ..GpuSeconds::default() };
    assert_eq!((scene.gpu_seconds(), scene.causes()), (expected, json!({"Error": 2400})));
    let steps = scene.status.steps.as_ref().unwrap();
    assert_eq!(
        json!(steps.repeats),
        json!([{"time": failed, "reached": 201, "resumedFrom": 121, "seconds": 40}])
    );
    let points = Vec::from_iter(curve::read(&steps.curve).iter().map(|point| (point.step, point.loss)));
    assert_eq!(points, [(1, None), (201, Some(0.5)), (122, None)]);
}

#[test]
fn a_job_that_fails_loses_what_it_has_not_saved() {
    for (code, unsaved) in [(0, 0), (1, 40 * 24)] {
        let mut scene = start(with_gpus(in_place()).with("run.backoffLimit", 0));
        scene.hear_steps(MASTER, run(1, 0, 1, None));
        scene.wait(100);
        scene.hear_steps(MASTER, run(1, 0, 201, Some(121)));
        match code {
            0 => scene.fail(MASTER, 0),
            _ => scene.fail_and_stop(&[
                (MASTER, failure(Cause::Error, 0, code)),
                (FIRST, None),
                (SECOND, None),
            ]),
        }
        assert!(scene.status.verdict().is_some());
        assert_eq!((scene.gpu_seconds().unsaved, scene.gpu_seconds().kept()), (unsaved, 2400 - unsaved));
    }
}
