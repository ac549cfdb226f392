//! What the tests of jobs with a supervisor share.

use serde_json::json;
use training_api::supervision::{self, Cause, Evidence, ProcessFailure, Pulse, Report, Step};
use training_plan::Settings;

use crate::fixture::*;

pub(crate) const MASTER: &str = "j-master-0";
pub(crate) const FIRST: &str = "j-worker-0";
pub(crate) const SECOND: &str = "j-worker-1";

pub(crate) fn with_agent() -> Settings {
    Settings { agent_image: Some("agent:1".into()), ..Settings::default() }
}

pub(crate) fn with_command(mut spec: Spec) -> Spec {
    let roles = spec.object["spec"][spec.kind.replica_map()].as_object_mut().into_iter().flatten();
    roles.for_each(|(_, role)| {
        role["template"]["spec"]["containers"][0]["command"] = json!(["torchrun", "a.py"])
    });
    spec
}

pub(crate) fn in_place() -> Spec {
    with_command(torch()).with("run.failurePolicy.restartStrategy", "InPlace")
}

pub(crate) fn failure(cause: Cause, rank: i32, exit_code: i32) -> Option<ProcessFailure> {
    Some(ProcessFailure { cause, rank: Some(rank), exit_code, ..ProcessFailure::default() })
}

pub(crate) fn start(spec: Spec) -> Scene {
    let mut scene = spec.submit(with_agent());
    scene.run_all();
    scene.pods().iter().for_each(|pod| scene.tell(pod, supervision::Phase::Running, None));
    scene.writes();
    scene
}

impl Scene {
    pub(crate) fn order(&self) -> (Step, i32) {
        self.plan().requests.order.map(|order| (order.step, order.attempt)).expect("the job has supervisors")
    }

    /// The pod's supervisor has heard the present order, and reports on the stored attempt.
    pub(crate) fn tell(&mut self, pod: &str, phase: supervision::Phase, failure: Option<ProcessFailure>) {
        let (attempt, heard) = (self.status.attempt.unwrap_or(0), self.order().1);
        let (report, uid) =
            (Report { attempt, heard, phase, failure, ..Report::default() }, self.pod(pod).uid);
        self.tracker.observed.heard_from(pod, &uid, Some(report), self.now);
        self.settle();
    }

    /// Each pod reports its failure, and then that it has stopped.
    pub(crate) fn fail_and_stop(&mut self, pods: &[(&str, Option<ProcessFailure>)]) {
        for phase in [supervision::Phase::Running, supervision::Phase::Stopped] {
            pods.iter().for_each(|(pod, failure)| self.tell(pod, phase, failure.clone()));
        }
    }

    pub(crate) fn blamed(&self) -> (&str, Option<i32>, &str) {
        self.status
            .failures
            .last()
            .map(|last| (&*last.pod, last.rank, &*last.reason))
            .expect("a failure is on record")
    }

    pub(crate) fn deleted(&mut self) -> Vec<String> {
        self.writes().iter().filter_map(|line| Some(line.strip_prefix("delete Pod ")?.to_string())).collect()
    }

    /// The pod's supervisor says that it runs the stored attempt, and whatever `more` adds.
    /// Returns whether that wakes the job.
    pub(crate) fn hear(&mut self, pod: &str, more: impl FnOnce(&mut Report)) -> bool {
        let attempt = self.status.attempt.unwrap_or(0);
        let (mut report, uid) = (Report { attempt, heard: attempt, ..Report::default() }, self.pod(pod).uid);
        more(&mut report);
        let is_news = self.tracker.observed.heard_from(pod, &uid, Some(report), self.now);
        self.settle();
        is_news
    }

    pub(crate) fn hear_pulse(&mut self, pod: &str, pulse: Pulse) -> bool {
        self.hear(pod, |report| report.pulse = pulse)
    }

    pub(crate) fn disconnect(&mut self, pod: &str) {
        let uid = self.pod(pod).uid;
        self.tracker.observed.heard_from(pod, &uid, None, self.now);
        self.settle();
    }
}

/// Steps that began `steady` seconds ago, of which the last was `silent` seconds ago.
pub(crate) fn steps(steady: u64, silent: u64) -> Pulse {
    Pulse {
        evidence: Evidence::Steps,
        steady_millis: steady * 1000,
        silent_millis: silent * 1000,
        ..Pulse::default()
    }
}

impl Scene {
    /// The attempt trains for a while, with or without steps, and then fails in the first Worker.
    pub(crate) fn suffer(&mut self, failure: ProcessFailure, evidence: Evidence) {
        let pulse = Pulse { evidence, ..Pulse::default() };
        self.reap();
        self.wait(400);
        self.run_all();
        self.pods().iter().for_each(|pod| _ = self.hear_pulse(pod, pulse.clone()));
        self.wait(10);
        for (phase, ahead) in [(supervision::Phase::Running, 0), (supervision::Phase::Stopped, 1)] {
            for pod in self.pods() {
                self.hear(&pod, |report| {
                    (report.phase, report.heard) = (phase, report.attempt + ahead);
                    (report.failure, report.pulse) = ((pod == FIRST).then(|| failure.clone()), pulse.clone());
                });
            }
        }
    }

    pub(crate) fn restarts_and_epoch(&self) -> (i32, i32) {
        (self.status.restarts.unwrap_or(0), self.status.tracking.as_ref().map_or(0, |it| it.epoch))
    }
}
