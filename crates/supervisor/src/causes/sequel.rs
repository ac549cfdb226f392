//! What to do about a rank's failure while the command still runs.
//!
//! The supervisor only hurries what would happen without it. It never takes a decision from a shell or a script,
//! which may retry, fall back or set an exit code.

use crate::tree::Launch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sequel {
    /// The attempt is lost. `launcher_restarts` is not 0 if torchrun would have restarted the ranks itself.
    EndAttempt { launcher_restarts: u32 },
    /// End this launcher's other ranks, so that the launcher exits soon and the shell around it can decide what to do.
    HurryLauncher(i32),
    /// The launcher starts its ranks again by itself.
    LauncherRestarts,
    /// Do nothing until the command exits.
    Wait,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Circumstances {
    /// An operator is connected, and would restart the job in place.
    pub(crate) can_restart_in_place: bool,
    /// The job is elastic, and may go on with another number of pods.
    pub(crate) is_resizable: bool,
    /// How many of torchrun's restarts the operator has made in its place.
    pub(crate) launcher_restarts_made: u32,
}

impl Sequel {
    pub(crate) fn of(launch: Option<Launch>, is_command: bool, given: Circumstances) -> Sequel {
        let Some(launch) = launch else {
            return if is_command { Sequel::EndAttempt { launcher_restarts: 0 } } else { Sequel::Wait };
        };
        let restarts = launch.has_restarts_left;
        if given.is_resizable || (restarts && !given.can_restart_in_place) {
            Sequel::LauncherRestarts
        } else if restarts && given.launcher_restarts_made < launch.max_restarts {
            Sequel::EndAttempt { launcher_restarts: launch.max_restarts }
        } else if launch.is_command {
            Sequel::EndAttempt { launcher_restarts: 0 }
        } else if restarts {
            Sequel::LauncherRestarts
        } else if given.can_restart_in_place {
            Sequel::HurryLauncher(launch.launcher)
        } else {
            Sequel::Wait
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Sequel::*;
    use super::*;

    #[test]
    fn only_what_would_happen_anyway_is_hurried() {
        let in_place = Circumstances { can_restart_in_place: true, ..Circumstances::default() };
        let (new_pods, spent) =
            (Circumstances::default(), Circumstances { launcher_restarts_made: 3, ..in_place });
        for (max_restarts, is_command, given, expected) in [
            (0, true, in_place, EndAttempt { launcher_restarts: 0 }),
            (0, true, new_pods, EndAttempt { launcher_restarts: 0 }),
            (0, false, in_place, HurryLauncher(9)),
            (0, false, new_pods, Wait),
            (3, true, in_place, EndAttempt { launcher_restarts: 3 }),
            (3, false, in_place, EndAttempt { launcher_restarts: 3 }),
            (3, true, new_pods, LauncherRestarts),
            (3, true, spent, EndAttempt { launcher_restarts: 0 }),
            (3, false, spent, LauncherRestarts),
            (3, true, Circumstances { is_resizable: true, ..in_place }, LauncherRestarts),
        ] {
            let launch =
                Launch { launcher: 9, max_restarts, has_restarts_left: max_restarts > 0, is_command };
            assert_eq!(Sequel::of(Some(launch), false, given), expected, "{launch:?} {given:?}");
        }
        assert_eq!(Sequel::of(None, false, in_place), Wait);
    }
}
