//! What a supervisor tells the operator.

use serde::{Deserialize, Serialize};

use super::{Ability, MAX_MESSAGE_BYTES, ProcessFailure, Pulse, Survived, line};

/// No job restarts this often, and no supervisor sleeps through that many restarts.
const MAX_ATTEMPT: i32 = 100_000_000;
const MAX_ATTEMPTS_MISSED: i32 = 1000;
/// Ten years. A greater age would give a time that the API server refuses.
const MAX_AGE_MILLIS: u64 = 10 * 365 * 24 * 3600 * 1000;

/// A supervisor's whole state. It is sent on every connect, after every change, and now and then during progress.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The last attempt that it started.
    pub attempt: i32,
    /// The latest attempt that it knows of. It will start no earlier one.
    pub heard: i32,
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<ProcessFailure>,
    /// How long ago the failure was. An age needs no two clocks to agree.
    #[serde(default)]
    pub failure_age_millis: u32,
    /// Closed connections keep any program in this pod from listening on the job's port, for up to a minute.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub port_lingers: bool,
    #[serde(default)]
    pub pulse: Pulse,
    /// Absent from a supervisor that was not set up to have its ranks save.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save: Option<SaveState>,
    /// Why the save that was asked for came to nothing, unless it only timed out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub save_failure: String,
    /// The latest few, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub survived: Vec<Survived>,
    /// The kubelet has told the container to stop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_terminating: bool,
    /// Not sent: the operator copies them from the connection's `Hello`.
    #[serde(skip)]
    pub abilities: Vec<Ability>,
}

impl Report {
    /// Whether it differs by more than the passing of time and mere progress.
    pub fn is_news_after(&self, earlier: &Report) -> bool {
        let rest = |report: &Report| {
            let mut rest = Report { failure_age_millis: 0, pulse: Pulse::default(), ..report.clone() };
            rest.ages().for_each(|age| *age = 0);
            rest
        };
        rest(self) != rest(earlier) || self.pulse.is_news_after(&earlier.pulse)
    }

    /// All but that of its failure.
    pub fn ages(&mut self) -> impl Iterator<Item = &mut u64> {
        let of_survived =
            self.survived.iter_mut().flat_map(|it| [&mut it.age_millis, &mut it.start_age_millis]);
        self.pulse.ages().chain(of_survived)
    }

    /// The report with its ages bounded, or why its numbers cannot be true.
    pub fn checked(mut self) -> Result<Report, String> {
        let Report { attempt, heard, .. } = self;
        if !(0..=MAX_ATTEMPT).contains(&attempt)
            || !(attempt..=attempt + MAX_ATTEMPTS_MISSED).contains(&heard)
        {
            return Err(format!("no supervisor runs attempt {attempt} and has heard of attempt {heard}"));
        }
        self.ages().for_each(|age| *age = MAX_AGE_MILLIS.min(*age));
        Ok(self)
    }

    /// As it is sent. One that would be too long loses what decisions need least.
    pub fn into_line(mut self) -> Vec<u8> {
        let savings: [fn(&mut Report); 6] = [
            |report| report.pulse.timings.iter_mut().for_each(|timing| timing.longer = None),
            |report| report.pulse.timings.clear(),
            |report| report.pulse.trainer = None,
            |report| report.survived.iter_mut().for_each(|it| it.failure.exception.clear()),
            |report| report.pulse.whereabouts = None,
            |report| report.pulse.examination = None,
        ];
        for save_room in savings {
            let line = line(&self);
            if line.len() <= MAX_MESSAGE_BYTES {
                return line;
            }
            save_room(&mut self);
        }
        line(&self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum SaveState {
    NotAsked,
    /// The ranks were still there when their time was up.
    TimedOut,
    #[serde(other)]
    Asked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Phase {
    /// No process of the attempt is left. The program failed or was stopped.
    Stopped,
    /// None is left, and the program exited 0 by itself.
    Finished,
    /// Some process may be alive.
    #[default]
    #[serde(other)]
    Running,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_cannot_be_true_are_refused_or_bounded() {
        for (attempt, heard, is_taken) in [
            (0, 0, true),
            (7, 9, true),
            (-1, 0, false),
            (2, 1, false),
            (0, 1_000_000, false),
            (i32::MAX, i32::MAX, false),
        ] {
            assert_eq!(
                Report { attempt, heard, ..Report::default() }.checked().is_ok(),
                is_taken,
                "{attempt} {heard}"
            );
        }
        let pulse = Pulse { silent_millis: u64::MAX, ..Pulse::default() };
        let checked = Report { pulse, ..Report::default() }.checked().unwrap();
        assert_eq!(checked.pulse.silent_millis, MAX_AGE_MILLIS);
    }

    #[test]
    fn a_long_report_keeps_its_failure_and_fits() {
        let failure = ProcessFailure { exception: "\"".repeat(3000), ..ProcessFailure::default() };
        let survived = vec![Survived { failure: failure.clone(), age_millis: 1, start_age_millis: 2 }; 3];
        let line = Report { failure: Some(failure.clone()), survived, ..Report::default() }.into_line();
        let sent: Report = serde_json::from_slice(&line).unwrap();
        assert!(line.len() <= MAX_MESSAGE_BYTES && sent.failure == Some(failure) && sent.survived.len() == 3);
    }
}
