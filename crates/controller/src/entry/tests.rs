//! The controller's loop for one job: what wakes it, what holds its pass back, and what waits for its status.

use serde_json::json;
use training_api::Kind;
use training_plan::{Refusal, RefusalCause, Summary};

use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn job(version: u32, suspend: bool) -> Box<Job> {
    let template = json!({"spec": {"containers": [{"name": "jax", "image": "i"}]}});
    let spec = json!({"jaxReplicaSpecs": {"Worker": {"replicas": 20, "template": template}}, "runPolicy": {"suspend": suspend}});
    let metadata = json!({"name": "j", "namespace": "n", "uid": "u", "resourceVersion": version.to_string()});
    serde_json::from_str(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
}

/// With a job that is due, and the queue that its wakes go to.
fn entry(suspend: bool) -> (Entry, mpsc::UnboundedReceiver<JobKey>) {
    let (sender, queue) = mpsc::unbounded_channel();
    let mut entry = Entry::new(JobKey::new(Kind::Jax, "n", "j"), sender);
    entry.saw_job(job(5, suspend), None, NOW);
    (entry, queue)
}

fn pass(entry: &mut Entry) -> PassResult {
    assert!(matches!(entry.take_turn(true, Instant::now()), PassTurn::Now(_)));
    entry.pass(&Cluster::default(), NOW)
}

#[test]
fn many_changes_queue_a_job_once_and_none_queues_a_job_that_is_gone() {
    let (mut entry, queue) = entry(false);
    (0..1000).for_each(|_| entry.observe(|_| true));
    assert_eq!(queue.len(), 1);
    pass(&mut entry);
    entry.observe(|_| false);
    assert_eq!(queue.len(), 1);
    entry.observe(|_| true);
    entry.lose_job();
    entry.observe(|_| true);
    assert!(queue.len() == 2 && entry.is_unused());
}

#[test]
fn no_pass_comes_from_an_incomplete_list_or_beside_a_status_write() {
    let (mut entry, queue) = entry(true);
    assert_eq!(entry.take_turn(false, Instant::now()), PassTurn::WhenWoken);
    let result = pass(&mut entry);
    assert_eq!(result.requests.summary, Summary::Suspended);
    assert_eq!(entry.take_turn(true, Instant::now()), PassTurn::WhenWoken);

    let (mut write, mut reply) = (result.store.unwrap(), job(6, true));
    reply.status = write.change.status.clone();
    entry.status_stored(&mut write, reply, NOW);
    assert!(queue.len() == 2 && pass(&mut entry).store.is_none());
}

#[test]
fn a_failed_status_write_backs_off_until_the_job_changes() {
    let (mut entry, _queue) = entry(true);
    let write = pass(&mut entry).store.unwrap();
    let pause = |entry: &mut Entry, asked: Instant| match entry.take_turn(true, asked) {
        PassTurn::After(pause) => pause,
        other => panic!("{other:?}"),
    };
    for (failures, least_millis, retry_after) in [(1, 250, 0), (2, 500, 0), (3, 60_000, 60)] {
        let asked = Instant::now();
        assert_eq!(entry.status_failed(&write, false, Duration::from_secs(retry_after), None), failures);
        assert!(pause(&mut entry, asked).as_millis() >= least_millis);
    }
    entry.saw_job(job(7, true), None, NOW);
    assert_eq!(entry.status_failed(&write, true, Duration::ZERO, None), 3, "the conflict was with version 7");
    assert_eq!(pass(&mut entry).store.unwrap().version, "7");
}

#[test]
fn only_a_list_after_the_last_write_brings_an_older_version_back() {
    let (mut entry, _queue) = entry(true);
    let (early, write) = (Instant::now(), pass(&mut entry).store.unwrap());
    entry.status_failed(&write, false, Duration::ZERO, None);
    for (listed, expected) in
        [(None, "5"), (Some(early), "5"), (Some(Instant::now() + Duration::from_secs(1)), "2")]
    {
        entry.saw_job(job(2, true), listed, NOW);
        assert_eq!(entry.job().unwrap().metadata.resource_version, expected);
    }
}

#[test]
fn a_refusal_narrows_the_window_and_wakes_the_job() {
    let (mut entry, queue) = entry(false);
    pass(&mut entry);
    assert_eq!([Lane::Removal, Lane::Other, Lane::Other].map(|lane| entry.slots_wanted(lane)), [0, 8, 0]);
    let sent = entry.next_write(Lane::Other, NOW).unwrap();
    let refusal =
        Refusal { cause: RefusalCause::Quota, message: "no".into(), retry_after: Default::default() };
    entry.write_answered(&sent, Outcome::Refused(refusal), false, NOW);
    entry.free_slot(Lane::Other);
    assert_eq!((entry.slots_wanted(Lane::Other), queue.len()), (0, 2));
}
