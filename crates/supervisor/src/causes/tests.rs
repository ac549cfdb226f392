use super::*;
use crate::exception::ChainedException;
use crate::tree::tests::Sketch;

const OWN: &str = "ValueError: no";
const SYMPTOM: &str = "RuntimeError: [gloo] Connection closed by peer";
const IN_PLACE: Circumstances =
    Circumstances { can_restart_in_place: true, is_resizable: false, launcher_restarts_made: 0 };

/// Every event takes a tenth of a second.
struct Story {
    pod: Sketch,
    causes: Causes,
    now: Duration,
}

/// A rank's number, an exit code and an exception's last line.
type Told = (Option<i32>, i32, String);

fn told(failure: &ProcessFailure) -> Told {
    (failure.rank, failure.exit_code, failure.exception.lines().next_back().unwrap_or_default().into())
}

fn of(rank: impl Into<Option<i32>>, exit_code: i32, exception: &str) -> Option<Told> {
    Some((rank.into(), exit_code, exception.into()))
}

fn exception(summary: &str) -> Option<Exception> {
    Exception::new(&[ChainedException { frames: "  File \"a.py\"\n".into(), summary: summary.into() }])
}

impl Story {
    fn of(command: &str) -> Story {
        let mut story = Story { pod: Sketch::of(command), causes: Causes::default(), now: Duration::ZERO };
        story.wait(0);
        story
    }

    fn wait(&mut self, seconds: u64) -> &mut Story {
        self.causes.review_ranks(&self.pod.0, self.now);
        self.now += Duration::from_millis(seconds * 1000 + 100);
        self
    }

    fn start(&mut self, parent: i32, pid: i32, line: &str) -> &mut Story {
        self.pod.start(parent, pid, line);
        self.wait(0)
    }

    fn join(&mut self, pid: i32, rank: i32) -> &mut Story {
        self.pod.join(pid, rank, 2);
        self.wait(0)
    }

    /// Ranks 0 and 1 get the two pids after the launcher's, or after `first`.
    fn ranks(&mut self, launcher: i32, first: i32, more: &str) -> &mut Story {
        (0..2).for_each(|rank| {
            _ = self.start(launcher, first + rank, &format!("RANK={rank} LOCAL_RANK={rank} {more}"))
        });
        self
    }

    fn torchrun(&mut self, pid: i32, script: &str) -> &mut Story {
        self.start(1, pid, "python torchrun").ranks(pid, pid + 1, &format!("TRY=0 MAX=0 python {script}"))
    }

    fn raise(&mut self, pid: i32, summary: &str) -> &mut Story {
        self.causes.raised(&self.pod.0, pid, exception(summary), self.now);
        self.wait(0)
    }

    fn exit(&mut self, pid: i32, code: i32, handled: Option<&str>) -> &mut Story {
        self.causes.exiting(pid, code, handled.and_then(exception), self.now);
        self.causes.shutting_down(pid, self.now);
        self.wait(0)
    }

    fn end(&mut self, pid: i32, code: impl Into<Option<i32>>) -> &mut Story {
        self.causes.ended(&self.pod.0, pid, code.into(), None, self.now);
        self.pod.0.ended(pid);
        self.wait(0)
    }

    /// Its rank 1 raises, and it ends its rank 0 and gives up.
    fn fail_torchrun(&mut self, pid: i32) -> &mut Story {
        self.raise(pid + 2, OWN).end(pid + 2, 1).causes.launcher_was_told();
        self.end(pid + 1, TERMINATED).raise(pid, "ChildFailedError: ").end(pid, 1)
    }

    fn finish_torchrun(&mut self, pid: i32) -> &mut Story {
        self.end(pid + 1, 0).end(pid + 2, 0).end(pid, 0)
    }

    fn first(&self) -> Option<Told> {
        self.causes.first().map(|first| told(&first.failure))
    }

    fn sequel(&self) -> Option<Sequel> {
        self.causes.sequel(IN_PLACE).map(|(_, sequel)| sequel)
    }

    fn outcome(&mut self, code: i32) -> Option<Told> {
        self.causes.command_ended(&self.pod.0, 1, code, None, self.now).map(|(failure, _)| told(&failure))
    }

    fn survived(&mut self) -> Vec<Option<Told>> {
        self.causes.take_survived().iter().map(|it| Some(told(&it.failure))).collect()
    }
}

#[test]
fn the_class_of_a_failure_comes_before_its_time() {
    let mut story = Story::of("python torchrun");
    story.ranks(1, 2, "TRY=0 MAX=0 python a.py").start(1, 4, "RANK=2 LOCAL_RANK=2 TRY=0 MAX=0 python a.py");
    assert_eq!(story.sequel(), None);
    assert_eq!(story.raise(2, SYMPTOM).first(), of(0, 1, SYMPTOM));
    assert!(story.causes.awaits_cause_until(&story.pod.0, IN_PLACE).is_some());
    assert_eq!(story.end(3, 42).first(), of(1, 42, ""));
    assert_eq!(story.end(4, KILLED).first(), of(2, KILLED, ""));
    assert_eq!(story.sequel(), Some(Sequel::EndAttempt { launcher_restarts: 0 }));
}

#[test]
fn a_symptom_waits_only_while_another_rank_could_be_its_cause() {
    let mut story = Story::of("sh -c x");
    story.torchrun(2, "a.py").raise(3, SYMPTOM).raise(4, SYMPTOM);
    assert_eq!(story.causes.awaits_cause_until(&story.pod.0, IN_PLACE), None);
}

#[test]
fn a_shell_decides_what_comes_of_a_failure() {
    for (code, expected) in
        [(1, of(1, 1, OWN)), (7, of(1, 7, OWN)), (0, of(1, 1, OWN)), (KILLED, of(1, 1, OWN))]
    {
        let mut story = Story::of("sh -c x");
        assert_eq!(story.torchrun(2, "a.py").raise(4, OWN).sequel(), Some(Sequel::HurryLauncher(2)));
        assert_eq!(story.fail_torchrun(2).wait(100).outcome(code), expected, "exit {code}");
    }
}

#[test]
fn only_the_same_script_makes_up_for_a_failure() {
    let mut retry = Story::of("sh -c x");
    retry.torchrun(2, "a.py").fail_torchrun(2).start(1, 9, "sleep 1").end(9, 0).torchrun(5, "a.py");
    assert_eq!((retry.first(), retry.survived()), (None, vec![of(1, 1, OWN)]));
    assert_eq!(retry.finish_torchrun(5).outcome(0), None);

    let mut went_on = Story::of("sh -c x");
    went_on.torchrun(2, "a.py").fail_torchrun(2).torchrun(5, "evaluate.py").finish_torchrun(5);
    assert_eq!(went_on.outcome(0), of(1, 1, OWN));
}

#[test]
fn a_step_after_ranks_that_finished_may_be_optional_and_is_still_told_of() {
    let mut story = Story::of("sh -c x");
    story.torchrun(2, "a.py").finish_torchrun(2).torchrun(5, "evaluate.py").fail_torchrun(5);
    assert_eq!((story.outcome(0), story.survived()), (None, vec![of(1, 1, OWN)]));
}

#[test]
fn ranks_that_timeout_ends_are_told_of_and_fail_nothing() {
    let mut story = Story::of("sh -c x");
    story.start(1, 2, "timeout 1h torchrun").start(2, 3, "python torchrun").ranks(
        3,
        4,
        "TRY=0 MAX=0 python a.py",
    );
    assert_eq!(story.end(4, TERMINATED).sequel(), Some(Sequel::Wait));
    assert_eq!((story.end(5, KILLED).outcome(0), story.survived()), (None, vec![of(0, TERMINATED, "")]));
}

#[test]
fn torchruns_own_restarts_are_survived_with_their_first_cause() {
    let mut story = Story::of("python torchrun");
    story.ranks(1, 2, "TRY=0 MAX=2 python a.py").end(3, 42).causes.launcher_was_told();
    story.end(2, KILLED).ranks(1, 4, "TRY=1 MAX=2 python a.py");
    assert_eq!((story.first(), story.survived()), (None, vec![of(1, 42, "")]));
    story.end(4, TERMINATED).end(5, TERMINATED).ranks(1, 6, "TRY=1 MAX=2 python a.py");
    assert_eq!(story.causes.take_survived()[0].failure.cause, Cause::Stopped, "as when a pod joins");
}

#[test]
fn an_exception_that_is_caught_for_an_exit_is_the_cause() {
    let mut story = Story::of("python torchrun");
    story.ranks(1, 2, "TRY=0 MAX=0 python a.py").exit(3, 1, Some(OWN));
    assert_eq!(story.first(), None, "the program may catch its exit");
    assert_eq!(story.end(3, None).end(3, 1).first(), of(1, 1, OWN));
}

#[test]
fn lightnings_first_rank_is_not_blamed_for_killing_itself() {
    let mut story = Story::of("python a.py");
    story.start(1, 2, "LOCAL_RANK=1 python a.py").join(1, 0).join(2, 1).raise(2, OWN).end(2, 1);
    story.causes.launcher_was_told();
    assert_eq!(story.outcome(KILLED), of(1, 1, OWN));
}

#[test]
fn a_script_that_is_a_rank_passes_on_its_pythons_failure() {
    let mut story = Story::of("python torchrun");
    story
        .ranks(1, 2, "TRY=0 MAX=0 sh run.sh")
        .start(3, 4, "python probe.py")
        .raise(4, "ImportError")
        .end(4, None);
    story.start(3, 5, "python a.py").join(5, 1).raise(5, OWN).end(5, None);
    assert_eq!(story.sequel(), Some(Sequel::Wait));
    assert_eq!(story.wait(30).end(3, 1).first(), of(1, 1, OWN));
    assert_eq!(
        (story.sequel(), story.survived()),
        (Some(Sequel::EndAttempt { launcher_restarts: 0 }), vec![])
    );
}

#[test]
fn a_parent_is_explained_only_by_a_child_whose_failure_it_passes_on() {
    for (pause, own_exception, code, expected) in [
        (0, None, 1, of(None, 1, OWN)),
        (3, None, 1, of(None, 1, "")),
        (0, None, 3, of(None, 3, "")),
        (3, Some("subprocess.CalledProcessError: b.py"), 1, of(None, 1, OWN)),
        (0, Some("KeyError: 'lr'"), 1, of(None, 1, "KeyError: 'lr'")),
    ] {
        let mut story = Story::of("python a.py");
        story.start(1, 2, "python b.py").raise(2, OWN).end(2, 1).wait(pause);
        assert_eq!(story.sequel(), None);
        assert_eq!(story.exit(1, code, own_exception).outcome(code), expected, "{pause} {own_exception:?}");
    }
}

#[test]
fn a_program_without_ranks_fails_a_command_that_exits_0_only_if_it_was_the_training() {
    for (before, runs, after, fails) in [(0, 600, 0, true), (600, 1, 0, false), (0, 600, 100, false)] {
        let mut story = Story::of("sh -c x");
        story.start(1, 2, "./prepare").wait(before).end(2, 0).start(1, 3, "python a.py").wait(runs);
        let outcome = story.raise(3, OWN).end(3, None).wait(after).outcome(0);
        let expected = if fails { (of(None, 1, OWN), vec![]) } else { (None, vec![of(None, 1, OWN)]) };
        assert_eq!((outcome, story.survived()), expected, "{before} {runs} {after}");
    }
}

#[test]
fn a_rank_that_vanishes_in_a_pipeline_is_no_success() {
    let mut story = Story::of("sh -c x");
    assert_eq!(story.start(1, 2, "python a.py").join(2, 0).end(2, None).outcome(0), of(0, 1, VANISHED));
    let mut story = Story::of("sh -c x");
    assert_eq!(story.start(1, 2, "python a.py").join(2, 0).end(2, None).outcome(KILLED), of(0, KILLED, ""));
    let mut story = Story::of("sh -c x");
    story.start(1, 2, "python a.py").join(2, 0).causes.shutting_down(2, Duration::ZERO);
    assert_eq!(story.end(2, None).outcome(0), None);
}

#[test]
fn a_sweep_may_lose_some_of_its_trials() {
    let mut story = Story::of("python sweep.py");
    story.ranks(1, 2, "python trial.py").raise(2, OWN).end(2, 1).end(3, 0);
    assert_eq!(
        (story.sequel(), story.outcome(0), story.survived()),
        (Some(Sequel::Wait), None, vec![of(0, 1, OWN)])
    );
}
