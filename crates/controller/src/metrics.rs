//! The controller's metrics: upstream's, controller-runtime's, and ours. Only a job in trouble has its name in a label.

mod figures;
mod troubled;

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};
use training_api::{JobStatus, Kind, condition};
use training_plan::{RestartCause, Transition};

pub(crate) use self::figures::{JobFigures, job_figures};
pub(crate) use self::troubled::TroubledJobs;
use crate::job::JobKey;

const PASS_BUCKETS: &[f64] = &[0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];
const JOB_BUCKETS: &[f64] = &[1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];
const STATES: [&str; 6] = {
    use condition::*;
    [CREATED, RUNNING, RESTARTING, SUSPENDED, SUCCEEDED, FAILED]
};

#[derive(Clone)]
pub struct Metrics(Arc<Series>);

impl Deref for Metrics {
    type Target = Series;

    fn deref(&self) -> &Series {
        &self.0
    }
}

pub struct Series {
    /// Those that appear in a label.
    namespaces: Mutex<HashSet<Arc<str>>>,
    created: IntCounterVec,
    successful: IntCounterVec,
    failed: IntCounterVec,
    restarted: IntCounterVec,
    deleted: IntCounterVec,
    time_spent: IntCounterVec,
    training_time: IntCounterVec,
    steps: IntCounterVec,
    gpu_time: IntCounterVec,
    gpu_training_time: IntCounterVec,
    troubled: IntGaugeVec,
    jobs: IntGaugeVec,
    blocked: IntGaugeVec,
    warned: IntGaugeVec,
    restarts: IntCounterVec,
    startup: HistogramVec,
    restart_duration: HistogramVec,
    kind_available: IntGaugeVec,
    suspect_nodes: IntGaugeVec,
    unhealthy_nodes: IntGaugeVec,
    pub(crate) events_dropped: IntCounter,
    pub(crate) supervisors_connected: IntGauge,
    pub(crate) supervisors_refused: IntCounter,
    passes: IntCounterVec,
    errors: IntCounterVec,
    panics: IntCounterVec,
    pass_time: HistogramVec,
    active_workers: IntGaugeVec,
    max_workers: IntGaugeVec,
    depth: IntGaugeVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_time: HistogramVec,
    work_time: HistogramVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
}

/// How busy one kind's controller is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) due: i64,
    storing: i64,
    total_age: Duration,
    longest_age: Duration,
}

impl Load {
    pub(crate) fn add_status_write(&mut self, age: Duration) {
        self.storing += 1;
        self.total_age += age;
        self.longest_age = self.longest_age.max(age);
    }
}

fn queue(kind: Kind) -> [&'static str; 2] {
    [kind.controller(); 2]
}

impl Metrics {
    #[rustfmt::skip]
    pub fn register(registry: &Registry) -> prometheus::Result<Metrics> {
        fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let counter = |name: &str, help: &str, labels: &[&str]| add(registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name: &str, help: &str, labels: &[&str]| add(registry, IntGaugeVec::new(Opts::new(name, help), labels)?);
        let seconds = |name: &str, help: &str, labels: &[&str]| add(registry, GaugeVec::new(Opts::new(name, help), labels)?);
        let histogram = |name: &str, help: &str, labels: &[&str], buckets: &[f64]| {
            add(registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.to_vec()), labels)?)
        };
        let (job, controller, queue) = (&["job_namespace", "framework"], &["controller"], &["name", "controller"]);
        Ok(Metrics(Arc::new(Series {
            namespaces: Mutex::default(),
            created: counter("training_operator_jobs_created_total", "Jobs created.", job)?,
            successful: counter("training_operator_jobs_successful_total", "Jobs that succeeded.", job)?,
            failed: counter("training_operator_jobs_failed_total", "Jobs that failed.", job)?,
            restarted: counter("training_operator_jobs_restarted_total", "Restarts of a pod or of a whole job.", job)?,
            deleted: counter("training_operator_jobs_deleted_total", "Jobs deleted when their time to live ran out.", job)?,
            time_spent: counter("training_operator_job_seconds_total", "The time of jobs, by what they did with it.", &["job_namespace", "activity"])?,
            training_time: counter("training_operator_job_training_seconds_total", "The parts of the jobs' training time that went into saves and into steps that were made again.", &["job_namespace", "part"])?,
            steps: counter("training_operator_job_steps_total", "The steps of jobs that were new, and that had to be made again.", &["job_namespace", "kind"])?,
            gpu_time: counter("training_operator_accelerator_seconds_total", "The time for which jobs held GPUs and other accelerators, by what they did with them.", &["job_namespace", "activity"])?,
            gpu_training_time: counter("training_operator_accelerator_training_seconds_total", "The parts of the accelerators' training time that went into saves and into steps that were lost.", &["job_namespace", "part"])?,
            troubled: gauge("training_operator_job_trouble", "1 for each trouble that a job has now.", &["job_namespace", "job_name", "kind", "owner", "type", "reason"])?,
            jobs: gauge("training_operator_jobs", "Jobs by state.", &["framework", "state"])?,
            blocked: gauge("training_operator_jobs_blocked", "Jobs that something holds up, by reason.", &["framework", "reason"])?,
            warned: gauge("training_operator_jobs_warned", "Jobs that have a warning and have not ended, by reason.", &["framework", "reason"])?,
            restarts: counter("training_operator_restarts_total", "Restarts by cause.", &["framework", "cause"])?,
            startup: histogram("training_operator_job_startup_seconds", "Time from a job's start until all its replicas have started.", &["framework"], JOB_BUCKETS)?,
            restart_duration: histogram("training_operator_restart_duration_seconds", "Time from the decision to restart until the pods run again.", &["framework"], JOB_BUCKETS)?,
            kind_available: gauge("training_operator_kind_available", "1 while jobs of this kind can be watched.", &["kind"])?,
            suspect_nodes: gauge("training_operator_node_suspect", "1 for each node that jobs avoid for the failures on it, and whether the jobs of the cluster or of some namespaces do.", &["node", "scope"])?,
            unhealthy_nodes: gauge("training_operator_nodes_unhealthy", "Nodes that report a fault, by whether jobs leave them or the brake holds.", &["action"])?,
            events_dropped: add(registry, IntCounter::new("training_operator_events_dropped_total", "Events that could not be written.")?)?,
            supervisors_connected: add(registry, IntGauge::new("training_operator_supervisors_connected", "Pods whose supervisors are connected.")?)?,
            supervisors_refused: add(registry, IntCounter::new("training_operator_supervisors_refused_total", "Connections to the supervisors' port that were refused.")?)?,
            passes: counter("controller_runtime_reconcile_total", "Passes over a job, and failed status writes, by result.", &["controller", "result"])?,
            errors: counter("controller_runtime_reconcile_errors_total", "Passes that panicked or could not store their status.", controller)?,
            panics: counter("controller_runtime_reconcile_panics_total", "Passes that panicked.", controller)?,
            pass_time: histogram("controller_runtime_reconcile_time_seconds", "Time to plan one pass.", controller, PASS_BUCKETS)?,
            active_workers: gauge("controller_runtime_active_workers", "Status writes in flight.", controller)?,
            max_workers: gauge("controller_runtime_max_concurrent_reconciles", "The limit on status writes in flight.", controller)?,
            depth: gauge("workqueue_depth", "Jobs that are due for a pass.", queue)?,
            adds: counter("workqueue_adds_total", "Times that a job became due.", queue)?,
            retries: counter("workqueue_retries_total", "Writes that were refused and will be retried.", queue)?,
            queue_time: histogram("workqueue_queue_duration_seconds", "Time from a job being due until its pass.", queue, PASS_BUCKETS)?,
            work_time: histogram("workqueue_work_duration_seconds", "Time to plan one pass.", queue, PASS_BUCKETS)?,
            unfinished: seconds("workqueue_unfinished_work_seconds", "Total age of the status writes in flight.", queue)?,
            longest: seconds("workqueue_longest_running_processor_seconds", "Age of the oldest status write in flight.", queue)?,
        })))
    }

    /// Gives a kind its series, so that rates work from the first event.
    pub(crate) fn enable(&self, kind: Kind, status_writes: usize) {
        self.max_workers.with_label_values(&[kind.controller()]).set(status_writes as i64);
        for result in ["success", "requeue_after", "error"] {
            self.passes.with_label_values(&[kind.controller(), result]);
        }
        for counter in [&self.errors, &self.panics] {
            counter.with_label_values(&[kind.controller()]);
        }
        for counter in [&self.adds, &self.retries] {
            counter.with_label_values(&queue(kind));
        }
        for state in STATES {
            self.jobs.with_label_values(&[kind.framework(), state]);
        }
        for reason in ["SlowRank", "WaitingForData", "NotFinite", "SnapshotsOff"] {
            self.warned.with_label_values(&[kind.framework(), reason]);
        }
        for cause in RestartCause::ALL.map(RestartCause::label) {
            self.restarts.with_label_values(&[kind.framework(), cause]);
        }
        for histogram in [&self.startup, &self.restart_duration] {
            histogram.with_label_values(&[kind.framework()]);
        }
        self.set_available(kind, false);
        self.set_load(kind, Load::default());
    }

    pub(crate) fn set_available(&self, kind: Kind, is_available: bool) {
        self.kind_available.with_label_values(&[kind.name()]).set(is_available.into());
    }

    /// Each node with whether all namespaces avoid it.
    pub(crate) fn set_suspect_nodes<'a>(&self, nodes: impl Iterator<Item = &'a (String, bool)>) {
        self.suspect_nodes.reset();
        for (node, is_everywhere) in nodes {
            self.suspect_nodes
                .with_label_values(&[node.as_str(), if *is_everywhere { "cluster" } else { "namespace" }])
                .set(1);
        }
    }

    pub(crate) fn set_unhealthy_nodes(&self, believed: usize, doubted: usize) {
        self.unhealthy_nodes.with_label_values(&["leave"]).set(believed as i64);
        self.unhealthy_nodes.with_label_values(&["brake"]).set(doubted as i64);
    }

    pub(crate) fn set_load(&self, kind: Kind, load: Load) {
        self.active_workers.with_label_values(&[kind.controller()]).set(load.storing);
        self.depth.with_label_values(&queue(kind)).set(load.due);
        self.unfinished.with_label_values(&queue(kind)).set(load.total_age.as_secs_f64());
        self.longest.with_label_values(&queue(kind)).set(load.longest_age.as_secs_f64());
    }

    /// Adds a job to the gauges, or with -1 takes it out.
    pub(crate) fn count_job(&self, kind: Kind, status: &JobStatus, by: i64) {
        self.jobs.with_label_values(&[kind.framework(), status.state()]).add(by);
        if let Some(blocked) = &status.blocked {
            self.blocked.with_label_values(&[kind.framework(), &blocked.reason]).add(by);
        }
        for warning in status.warnings.iter().filter(|_| status.verdict().is_none()) {
            self.warned.with_label_values(&[kind.framework(), &warning.reason]).add(by);
        }
    }

    pub(crate) fn count_pass(&self, kind: Kind, waited: Duration, took: Duration, sets_timer: bool) {
        self.passes
            .with_label_values(&[kind.controller(), if sets_timer { "requeue_after" } else { "success" }])
            .inc();
        self.adds.with_label_values(&queue(kind)).inc();
        self.queue_time.with_label_values(&queue(kind)).observe(waited.as_secs_f64());
        self.work_time.with_label_values(&queue(kind)).observe(took.as_secs_f64());
        self.pass_time.with_label_values(&[kind.controller()]).observe(took.as_secs_f64());
    }

    pub(crate) fn count_error(&self, kind: Kind) {
        self.passes.with_label_values(&[kind.controller(), "error"]).inc();
        self.errors.with_label_values(&[kind.controller()]).inc();
        self.count_retry(kind);
    }

    pub(crate) fn count_panic(&self, kind: Kind) {
        self.panics.with_label_values(&[kind.controller()]).inc();
        self.count_error(kind);
    }

    pub(crate) fn count_retry(&self, kind: Kind) {
        self.retries.with_label_values(&queue(kind)).inc();
    }

    fn count_in_namespace(&self, counter: &IntCounterVec, job: &JobKey) {
        self.namespaces.lock().insert(job.namespace.clone());
        counter.with_label_values(&[&*job.namespace, job.kind.framework()]).inc();
    }

    pub(crate) fn namespaces(&self) -> HashSet<Arc<str>> {
        self.namespaces.lock().clone()
    }

    pub(crate) fn forget_namespace(&self, namespace: &str) {
        self.namespaces.lock().remove(namespace);
        for counter in [&self.created, &self.successful, &self.failed, &self.restarted, &self.deleted] {
            for kind in Kind::ALL {
                // This fails for a series that never existed.
                let _ = counter.remove_label_values(&[namespace, kind.framework()]);
            }
        }
        for (counter, label) in self.series_of_figures() {
            let _ = counter.remove_label_values(&[namespace, label]);
        }
    }

    pub(crate) fn count_figures(&self, job: &JobKey, figures: JobFigures) {
        self.namespaces.lock().insert(job.namespace.clone());
        for ((counter, label), figure) in
            self.series_of_figures().zip(figures).filter(|(_, figure)| *figure > 0)
        {
            counter.with_label_values(&[&*job.namespace, label]).inc_by(figure);
        }
    }

    pub(crate) fn count_deletion(&self, job: &JobKey) {
        self.count_in_namespace(&self.deleted, job);
    }

    pub(crate) fn count_transition(&self, job: &JobKey, transition: Transition) {
        let framework = job.kind.framework();
        let count = |counter| self.count_in_namespace(counter, job);
        let time = |histogram: &HistogramVec, seconds: f64| {
            histogram.with_label_values(&[framework]).observe(seconds.max(0.0))
        };
        match transition {
            Transition::Created => {
                count(&self.created);
                for (counter, label) in self.series_of_figures() {
                    counter.with_label_values(&[&*job.namespace, label]);
                }
            }
            Transition::Succeeded => count(&self.successful),
            Transition::Failed => count(&self.failed),
            Transition::Restarted { cause } => {
                count(&self.restarted);
                self.restarts.with_label_values(&[framework, cause.label()]).inc();
            }
            Transition::AllStarted(took) => time(&self.startup, took.as_secs_f64()),
            Transition::Recovered(took) => time(&self.restart_duration, took.as_secs_f64()),
        }
    }
}
