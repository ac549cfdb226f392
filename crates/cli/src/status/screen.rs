//! Draws a job's status.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::progress;
use crate::job::view::{FailureView, Holdup, JobView, ReplicaView};
use crate::terminal::{self, BAD, BOLD, BUSY, FAINT, PLAIN, clean, count, paint, span};

const MESSAGE_LINES_SHOWN: usize = 8;

/// `room` is the number of replicas to show.
pub(super) fn screen(view: &JobView, room: usize, now: Timestamp) -> String {
    let parts = [
        Some(headline(view, now) + &progress::lines(view, now) + &origin(view)),
        view.unapplied_edit.as_ref().map(|edit| paint(BUSY, format!("Edited: {edit}.")) + "\n"),
        view.holdup.as_ref().map(|it| holdup(it, now)),
        warnings(view, now),
        replica_table(&view.replicas, room, now),
        failures(view, now),
        crate::policy::table(&view.policy),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn headline(view: &JobView, now: Timestamp) -> String {
    let JobView { kind, namespace, name, running, wanted, attempt, .. } = view;
    let time = match (view.ran, view.state_since) {
        (Some((start, end)), _) => format!(" after {}, {} ago", span(start, end), span(end, now)),
        (None, Some(since)) => format!(" for {}", span(since, now)),
        (None, None) => String::new(),
    };
    let of_containers = (view.container_restarts > 0)
        .then(|| format!(", {}", count(view.container_restarts, "container restart")));
    format!(
        "{kind} {}   {}{time}\n{running}/{wanted} running, attempt {attempt}, {}{}{}\n{}",
        paint(BOLD, format!("{namespace}/{name}")),
        paint(view.tone.style().bold(), view.state),
        count(view.restarts, "restart"),
        view.backoff_limit.as_ref().map(|limit| format!(" of {limit}")).unwrap_or_default(),
        of_containers.unwrap_or_default(),
        view.state_message
            .as_ref()
            .map(|message| paint(view.tone.style(), message) + "\n")
            .unwrap_or_default(),
    )
}

fn origin(view: &JobView) -> String {
    let Some(user) = &view.submitted_by else { return String::new() };
    let commit =
        view.commit.as_ref().map(|commit| format!(", code from commit {commit}")).unwrap_or_default();
    paint(FAINT, format!("Submitted by {user}{commit}")) + "\n"
}

fn holdup(holdup: &Holdup, now: Timestamp) -> String {
    let note = match holdup {
        Holdup::Blocked(blocked) => {
            let time = blocked.since.map(|since| format!(" for {}", span(since, now))).unwrap_or_default();
            let title = match &*blocked.reason {
                training_api::kueue::QUEUED => paint(BUSY.bold(), format!("Queued{time}")),
                reason => paint(BAD.bold(), format!("Blocked{time}: {reason}")),
            };
            return format!("{title}\n{}", quoted(&blocked.message));
        }
        Holdup::InQueue(queue) => format!("Waiting for Kueue to admit it from queue {queue}."),
        Holdup::ManagedBy(manager) => {
            format!("Managed by {manager}, so this cluster's operator makes no pods for it.")
        }
        Holdup::Unseen => {
            "No operator has seen this job. If that lasts, the doctor subcommand says why.".into()
        }
    };
    paint(BUSY, note) + "\n"
}

fn warnings(view: &JobView, now: Timestamp) -> Option<String> {
    let texts = view.warnings.iter().map(|warning| {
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

fn tally<'a>(replicas: impl IntoIterator<Item = &'a ReplicaView>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    replicas.into_iter().for_each(|replica| *counts.entry(&*replica.state).or_default() += 1);
    counts
}

/// The positions of the replicas to show, and of the rest. Where there is no room for all, those in the rarest states
/// tell the most.
pub(super) fn choose(replicas: &[ReplicaView], room: usize) -> [Vec<usize>; 2] {
    let (counts, mut shown) = (tally(replicas), Vec::from_iter(0..replicas.len()));
    shown.sort_by_cached_key(|&at| (at != 0, counts[&*replicas[at].state], -replicas[at].restarts));
    let hidden = shown.split_off(room.min(replicas.len()));
    shown.sort_unstable();
    [shown, hidden]
}

fn replica_table(replicas: &[ReplicaView], room: usize, now: Timestamp) -> Option<String> {
    if !replicas.iter().any(|replica| replica.has_pod) {
        return None;
    }
    let [shown, hidden] =
        choose(replicas, room).map(|all| Vec::from_iter(all.into_iter().map(|at| &replicas[at])));
    let heading = ["REPLICA", "STATE", "NODE", "RESTARTS", "AGE", "LAST OUTPUT"];
    let columns = heading.len() - usize::from(replicas.iter().all(|replica| replica.last_output.is_none()));
    let row = |replica: &&ReplicaView| {
        let cell = |style, text: Option<String>| (style, text.unwrap_or("-".into()));
        let cells = [
            (PLAIN, replica.name.clone()),
            (replica.tone.style(), replica.state.clone()),
            cell(PLAIN, replica.node.clone()),
            cell(
                if replica.restarts > 0 { BUSY } else { PLAIN },
                replica.has_pod.then(|| replica.restarts.to_string()),
            ),
            cell(PLAIN, replica.created.map(|created| span(created, now))),
            cell(PLAIN, replica.last_output.map(|time| format!("{} ago", span(time, now)))),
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

fn failures(view: &JobView, now: Timestamp) -> Option<String> {
    let latest = &view.failures.last()?.failure;
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let rows = view.failures.iter().map(|FailureView { replica, failure }| {
        let exit = failure.exit_code.map(|code| format!(" (exit {code})")).unwrap_or_default();
        vec![
            (PLAIN, or_dash(failure.time.map(|time| format!("{} ago", span(time, now))).unwrap_or_default())),
            (PLAIN, failure.attempt.to_string()),
            (
                PLAIN,
                or_dash(replica.clone())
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
    use crate::job::Job;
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
            &JobView::of(&job, &replicas(&job, pods)),
            3,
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
