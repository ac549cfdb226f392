//! Tells the attempts apart in the log of a container that restarts in place.

use k8s_openapi::api::core::v1::Pod;
use training_api::supervision::ATTEMPT_MARK;

/// The attempt that the container's log begins with.
pub(super) fn first_of(pod: &Pod, container: &str) -> Option<i32> {
    let container = pod.spec.as_ref()?.containers.iter().find(|it| it.name == container)?;
    container
        .env
        .as_ref()?
        .iter()
        .find(|entry| entry.name == "TRAINING_ATTEMPT")?
        .value
        .as_ref()?
        .parse()
        .ok()
}

pub(super) struct OneAttempt {
    wanted: i32,
    present: i32,
}

impl OneAttempt {
    pub(super) fn new(wanted: i32, first: i32) -> OneAttempt {
        OneAttempt { wanted, present: first }
    }

    /// Takes the log's lines in order. A mark may follow a line that its attempt never finished.
    pub(super) fn part_of<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        let is_wanted = self.present == self.wanted;
        let mark =
            line.rsplit_once(ATTEMPT_MARK).and_then(|(rest, next)| Some((rest, next.trim().parse().ok()?)));
        let Some((rest, next)) = mark else { return is_wanted.then_some(line) };
        self.present = next;
        Some(rest).filter(|rest| is_wanted && !rest.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_belongs_to_one_attempt() {
        let log = format!("a\nhalf{ATTEMPT_MARK}2\nb\n{ATTEMPT_MARK}4\nc");
        for (wanted, lines) in [(1, vec!["a", "half"]), (2, vec!["b"]), (3, vec![]), (4, vec!["c"])] {
            let mut only = OneAttempt::new(wanted, 1);
            assert_eq!(Vec::from_iter(log.lines().filter_map(|line| only.part_of(line))), lines);
        }
    }
}
