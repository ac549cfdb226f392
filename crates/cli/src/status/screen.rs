//! Draws a job's status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use training_api::condition;

use super::last_output::LastOutput;
use super::progress;
use crate::job::replicas::Replica;
use crate::job::{Job, UNSEEN};
use crate::terminal::{self, BAD, BOLD, BUSY, FAINT, PLAIN, clean, count, paint, span};

const MESSAGE_LINES_SHOWN: usize = 8;

pub(super) fn screen(
    job: &Job,
    replicas: &[Replica],
    room: usize,
    last_output: &LastOutput,
    now: Timestamp,
) -> String {
    let edit = job.outline.unapplied_edit.as_ref().map(|edit| paint(BUSY, format!("Edited: {edit}.")) + "\n");
    let parts = [
        Some(headline(job, now) + &progress::lines(&job.status, now)),
        edit,
        obstacle(job, now),
        warnings(job, now),
        replica_table(replicas, room, last_output, now),
        failures(job, now),
        crate::policy::table(&job.outline.policy),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn headline(job: &Job, now: Timestamp) -> String {
    let (status, (style, state)) = (&job.status, job.state());
    let held = status.holds(state);
    let time =
        match (status.start_time.zip(status.completion_time), held.and_then(|it| it.last_transition_time)) {
            (Some((start, end)), _) => format!(" after {}, {} ago", span(start, end), span(end, now)),
            (None, Some(since)) => format!(" for {}", span(since, now)),
            (None, None) => String::new(),
        };
    let [restarts, of_containers] = job.restarts();
    let of_containers =
        (of_containers > 0).then(|| format!(", {}", count(of_containers, "container restart")));
    let limit = job.outline.policy.iter().find(|entry| entry.field == "backoffLimit");
    let limit = limit.map(|limit| format!(" of {}", limit.value));
    let name = format!("{}/{}", job.object.namespace().unwrap_or_default(), job.object.name_any());
    let mut text = format!(
        "{} {}   {}{time}\n{} running, attempt {}, {}{}{}\n",
        job.kind,
        paint(BOLD, name),
        paint(style.bold(), state),
        job.running(),
        status.attempt.unwrap_or(0),
        count(restarts, "restart"),
        limit.unwrap_or_default(),
        of_containers.unwrap_or_default(),
    );
    if let Some(held) = held.filter(|_| [condition::FAILED, condition::RESTARTING].contains(&state)) {
        text += &format!("{}\n", paint(style, held.message.lines().next().unwrap_or(&held.reason)));
    }
    text
}

fn obstacle(job: &Job, now: Timestamp) -> Option<String> {
    let manager =
        job.spec()["runPolicy"]["managedBy"].as_str().filter(|manager| *manager != job.kind.manager());
    let note = match (&job.status.blocked, job.queue(), manager) {
        _ if job.status.verdict().is_some() => return None,
        (Some(blocked), ..) => {
            let time = blocked.since.map(|since| format!(" for {}", span(since, now))).unwrap_or_default();
            let title = match &*blocked.reason {
                training_api::kueue::QUEUED => paint(BUSY.bold(), format!("Queued{time}")),
                reason => paint(BAD.bold(), format!("Blocked{time}: {reason}")),
            };
            return Some(format!("{title}\n{}", quoted(&blocked.message)));
        }
        (_, Some(queue), _) if job.is_told_to_suspend() => {
            format!("Waiting for Kueue to admit it from queue {queue}.")
        }
        (.., Some(manager)) => {
            format!("Managed by {manager}, so this cluster's operator makes no pods for it.")
        }
        _ if job.state().1 == UNSEEN => {
            "No operator has seen this job. If that lasts, the doctor subcommand says why.".into()
        }
        _ => return None,
    };
    Some(paint(BUSY, note) + "\n")
}

fn warnings(job: &Job, now: Timestamp) -> Option<String> {
    let texts = job.status.warnings.iter().map(|warning| {
        let title =
            paint(BUSY.bold(), format!("Warning for {}: {}", span(warning.since, now), warning.reason));
        // A traceback may follow, of which only the end is shown.
        let (headline, rest) = warning.message.split_once('\n').unwrap_or((&warning.message, ""));
        format!("{title}\n{}{}", quoted(headline), quoted(rest))
    });
    texts.reduce(|all, next| all + "\n" + &next)
}

/// The end of a message, indented. It is often the end of a log.
fn quoted(message: &str) -> String {
    let lines: Vec<&str> = message.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(MESSAGE_LINES_SHOWN)..]
        .iter()
        .map(|line| format!("  {}\n", clean(line)))
        .collect()
}

fn tally<'a>(replicas: impl IntoIterator<Item = &'a Replica<'a>>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    replicas.into_iter().for_each(|replica| *counts.entry(replica.state().1).or_default() += 1);
    counts
}

/// The replicas to show and the rest. Where there is no room for all, those in the rarest states tell the most.
pub(super) fn choose<'a>(replicas: &'a [Replica<'a>], room: usize) -> [Vec<&'a Replica<'a>>; 2] {
    let (counts, mut order) = (tally(replicas), Vec::from_iter(0..replicas.len()));
    order.sort_by_cached_key(|&index| {
        (index != 0, counts[&replicas[index].state().1], -replicas[index].restarts())
    });
    let (shown, hidden) = order.split_at_mut(room.min(replicas.len()));
    shown.sort_unstable();
    [shown, hidden].map(|indexes| indexes.iter().map(|&index| &replicas[index]).collect())
}

fn replica_table(
    replicas: &[Replica],
    room: usize,
    last_output: &LastOutput,
    now: Timestamp,
) -> Option<String> {
    if replicas.iter().all(|replica| replica.pod.is_none()) {
        return None;
    }
    let [shown, hidden] = choose(replicas, room);
    let heading = ["REPLICA", "STATE", "NODE", "RESTARTS", "AGE", "LAST OUTPUT"];
    let columns = heading.len() - usize::from(last_output.is_empty());
    let row = |replica: &&Replica| {
        let node = replica.pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone());
        let age = replica.pod.and_then(|pod| pod.creation_timestamp()).map(|created| span(created.0, now));
        let restarts = replica.pod.map(|_| replica.restarts().to_string());
        let cell = |style, text: Option<String>| (style, text.unwrap_or("-".into()));
        let alarm = if replica.restarts() > 0 { BUSY } else { PLAIN };
        let cells = [
            (PLAIN, replica.name.clone()),
            replica.state(),
            cell(PLAIN, node),
            cell(alarm, restarts),
            cell(PLAIN, age),
            cell(PLAIN, last_output.get(&replica.name).map(|time| format!("{} ago", span(*time, now)))),
        ];
        cells[..columns].to_vec()
    };
    let mut text = terminal::table(&heading[..columns], shown.iter().map(row).collect());
    if !hidden.is_empty() {
        let rest: Vec<String> =
            tally(hidden).iter().map(|(state, number)| format!("{number} {state}")).collect();
        text += &(paint(FAINT, format!("and {} (--all-replicas shows them)", rest.join(", "))) + "\n");
    }
    Some(text)
}

fn failures(job: &Job, now: Timestamp) -> Option<String> {
    let latest = job.status.failures.last()?;
    let prefix = format!("{}-", job.object.name_any());
    let replica = |pod: &str| pod.strip_prefix(&prefix).unwrap_or(pod).to_string();
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let rows = job.status.failures.iter().map(|failure| {
        let exit = failure.exit_code.map(|code| format!(" (exit {code})")).unwrap_or_default();
        vec![
            (PLAIN, or_dash(failure.time.map(|time| format!("{} ago", span(time, now))).unwrap_or_default())),
            (PLAIN, failure.attempt.to_string()),
            (
                PLAIN,
                or_dash(replica(&failure.pod))
                    + &failure.rank.map(|it| format!(" (rank {it})")).unwrap_or_default(),
            ),
            (PLAIN, or_dash(failure.node.clone())),
            (BAD, format!("{}{exit}{}", failure.reason, if failure.survived { ", survived" } else { "" })),
        ]
    });
    Some(
        terminal::table(&["FAILED", "ATTEMPT", "REPLICA", "NODE", "FIRST CAUSE"], rows.collect())
            + &quoted(&latest.message),
    )
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};
    use training_api::{Kind, label};

    use super::*;
    use crate::job::replicas::replicas;

    const START: &str = "2026-01-01T00:00:00Z";

    fn pod(replica_type: &str, index: usize, status: Value) -> Pod {
        let labels = json!({label::REPLICA_TYPE: replica_type, label::REPLICA_INDEX: index.to_string()});
        let metadata = json!({"labels": labels, "creationTimestamp": START});
        serde_json::from_value(
            json!({"metadata": metadata, "spec": {"nodeName": "n1", "containers": []}, "status": status}),
        )
        .unwrap()
    }

    fn shown(workers: usize, status: Value, pods: &[Pod]) -> String {
        let spec = json!({"pytorchReplicaSpecs": {"Worker": {"replicas": workers}, "Master": {}}, "runPolicy": {"backoffLimit": 5}});
        let object = json!({"metadata": {"name": "owl", "namespace": "lab"}, "spec": spec, "status": status});
        let job = Job::new(Kind::PyTorch, serde_json::from_value(object).unwrap()).unwrap();
        terminal::uncoloured(&screen(
            &job,
            &replicas(&job, pods),
            3,
            &LastOutput::new(),
            "2026-01-01T00:01:30Z".parse().unwrap(),
        ))
    }

    #[test]
    fn a_stuck_job_explains_itself() {
        let status = json!({
            "conditions": [{"type": "Running", "status": "True", "lastTransitionTime": START}],
            "replicaStatuses": {"Master": {"active": 1}},
            "attempt": 1,
            "restarts": 1,
            "blocked": {"reason": "ImagePull", "message": "no such image", "since": START},
            "warnings": [{"reason": "SaveFailed", "message": "the save failed\nOSError: full", "since": START}],
            "failures": [{"time": START, "pod": "owl-worker-1", "node": "n2", "exitCode": 137, "reason": "OOMKilled", "message": "a\n\u{1b}[2Jb"}],
        });
        let pulling =
            json!({"name": "pytorch", "restartCount": 2, "state": {"waiting": {"reason": "ErrImagePull"}}});
        let pods = [
            pod("worker", 0, json!({"containerStatuses": [pulling]})),
            pod("master", 0, json!({"phase": "Running"})),
        ];
        let wanted = r"PyTorchJob lab/owl   Running for 1m30s
1/3 running, attempt 1, 1 restart of 5

Blocked for 1m30s: ImagePull
  no such image

Warning for 1m30s: SaveFailed
  the save failed
  OSError: full

REPLICA    STATE          NODE   RESTARTS   AGE
master-0   Running        n1     0          1m30s
worker-0   ErrImagePull   n1     2          1m30s
worker-1   no pod         -      -          -

FAILED      ATTEMPT   REPLICA    NODE   FIRST CAUSE
1m30s ago   0         worker-1   n2     OOMKilled (exit 137)
  a
  \u{1b}[2Jb

POLICY         FROM   VALUE
backoffLimit   spec   5
";
        assert_eq!(shown(2, status, &pods), wanted);
    }

    #[test]
    fn a_pod_that_the_operator_stopped_reads_as_stopped() {
        let late = || pod("worker", 0, json!({"phase": "Failed", "reason": "DeadlineExceeded"}));
        let mut stopped = late();
        stopped.spec.as_mut().unwrap().active_deadline_seconds = Some(1);
        assert!(shown(1, Value::Null, &[stopped]).contains("worker-0   Stopped"));
        assert!(shown(1, Value::Null, &[late()]).contains("worker-0   DeadlineExceeded"));
    }

    #[test]
    fn a_large_job_shows_its_odd_replicas() {
        let phase = |index| if index == 77 { "Failed" } else { "Running" };
        let mut pods: Vec<Pod> =
            (0..100).map(|index| pod("worker", index, json!({"phase": phase(index)}))).collect();
        pods.push(pod("master", 0, json!({"phase": "Running"})));
        let text = shown(100, Value::Null, &pods);
        for part in ["No operator has seen", "master-0 ", "worker-77   Failed", "and 98 Running"] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
}
