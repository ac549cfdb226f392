//! What really happened to each pod that an operator made.

use jiff::{SignedDuration, Timestamp};
use training_api::JobStatus;

use crate::pod::{Ending, Exit, Pod, whole_second};

#[derive(Debug, Default)]
pub(crate) struct Life {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) epoch: i32,
    pub(crate) exit: Option<Exit>,
    pub(crate) deletion: Option<Timestamp>,
    /// When something other than the operator first ended it or removed it.
    pub(crate) harmed_at: Option<Timestamp>,
    /// That happened while it trained, so it must be counted.
    pub(crate) must_count: bool,
    pub(crate) is_counted: bool,
    /// The API server has shown its last phase.
    pub(crate) is_reported: bool,
    /// What the API server has shown proves that it finished its training.
    pub(crate) is_proven_success: bool,
    pub(crate) is_gone: bool,
    pub(crate) was_outdated: bool,
    /// An operator deleted it.
    pub(crate) was_given_up: bool,
    /// Status knew of it when it went.
    pub(crate) was_recorded: bool,
    /// Scaling, or the loss of everything that knew of it, excuses a missed count or a second run.
    pub(crate) is_excused: bool,
}

impl Life {
    pub(crate) fn has_succeeded(&self) -> bool {
        self.exit.is_some_and(|exit| exit.code == 0 && exit.ending == Ending::ByItself)
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) lives: Vec<Life>,
    /// The pods that the spec wants, once it has been scaled.
    pub(crate) wanted: Option<Vec<String>>,
    /// The spans in which pods of an earlier epoch were still there.
    pub(crate) waits: Vec<(Timestamp, Timestamp)>,
    /// Only an operator's memory knows the epoch, until a status with it is stored again.
    pub(crate) is_erased: bool,
    pub(crate) has_had_two_operators: bool,
    pub(crate) restarts: usize,
    /// Requests for a restart that have not led to one.
    pub(crate) requests: usize,
}

fn is_recorded(pod: &Pod, status: &JobStatus) -> bool {
    let index: u32 = pod.name().rsplit('-').next().and_then(|index| index.parse().ok()).unwrap_or(0);
    let lists = |(role, indexes): (&String, &String)| {
        let mut ranges = indexes.split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
        pod.name().contains(&role.to_lowercase())
            && ranges.any(|(a, b)| (a.parse().ok()..=b.parse().ok()).contains(&Some(index)))
    };
    status
        .tracking
        .iter()
        .filter(|tracking| tracking.epoch == pod.epoch())
        .flat_map(|it| &it.created)
        .any(lists)
}

impl History {
    pub(crate) fn life(&mut self, uid: &str) -> Option<&mut Life> {
        self.lives.iter_mut().find(|life| life.uid == uid)
    }

    pub(crate) fn pod_harmed(&mut self, pod: &Pod, now: Timestamp) {
        if let Some(life) = self.life(pod.uid()) {
            life.harmed_at.get_or_insert(now);
            life.must_count |= pod.is_training() && pod.deletion().is_none();
        }
    }

    pub(crate) fn pod_changed(&mut self, pod: &Pod) {
        let Some(life) = self.life(pod.uid()) else { return };
        (life.exit, life.deletion) = (pod.exit, pod.deletion());
        let is_first_report = pod.is_finished() && !std::mem::replace(&mut life.is_reported, true);
        // Whole seconds from two clocks prove no order within two seconds, and a clock that is ahead proves none.
        let precedes = |stop: Timestamp| {
            let margin = SignedDuration::from_secs(2) + pod.skew.max(SignedDuration::ZERO);
            pod.exit.is_some_and(|exit| whole_second(exit.time) + margin <= whole_second(stop))
        };
        life.is_proven_success |= is_first_report
            && life.has_succeeded()
            && life.deletion.into_iter().chain(life.harmed_at).all(precedes);
    }

    pub(crate) fn pod_removed(&mut self, pod: &Pod, status: &JobStatus) {
        if let Some(life) = self.life(pod.uid()) {
            (life.is_gone, life.was_recorded) = (true, is_recorded(pod, status));
            life.is_excused |= !pod.is_watched();
        }
    }

    pub(crate) fn may_be_stripped(&self, pod: &Pod, status: &JobStatus) -> bool {
        is_recorded(pod, status) && pod.is_training() && pod.deletion().is_none()
    }

    pub(crate) fn waited_for_old_pods(&mut self, from: Timestamp, to: Timestamp) {
        self.waits.push((from, to));
    }

    /// A pod that came and went before status knew of it leaves no trace; nor does how it ended.
    pub(crate) fn watch_broke(&mut self) {
        for life in self.lives.iter_mut().filter(|life| life.is_gone) {
            life.is_excused |= !life.was_recorded || life.exit.is_some();
        }
    }

    pub(crate) fn overlap_ended(&mut self) {
        self.has_had_two_operators = true;
    }

    pub(crate) fn scaled(&mut self, wanted: Vec<String>) {
        self.lives.iter_mut().for_each(|life| life.is_excused |= !wanted.contains(&life.name));
        self.wanted = Some(wanted);
    }

    /// The notes on the pods so far may be lost. Those on later pods must be right again.
    pub(crate) fn status_erased(&mut self) {
        self.is_erased = true;
        self.waits.clear();
        self.lives.iter_mut().for_each(|life| (life.is_excused, life.is_counted) = (true, false));
    }
}
