//! `failOnRepeatedMistake`.

use training_api::supervision::{Cause, Evidence, ProcessFailure};

use crate::fixture::*;
use crate::supervised::*;

const MISSING: &str = "ModuleNotFoundError: No module named 'peft'";

fn raised(exception: &str) -> ProcessFailure {
    ProcessFailure {
        cause: Cause::Error,
        rank: Some(1),
        exit_code: 1,
        exception: exception.into(),
        ..ProcessFailure::default()
    }
}

#[test]
fn only_the_same_mistake_twice_fails_a_job_that_asks_for_it() {
    for (is_on, errors, has_failed) in [
        (true, &[MISSING][..], false),
        (true, &[MISSING, MISSING], true),
        (false, &[MISSING, MISSING], false),
        (true, &[MISSING, "OSError: 503"], false),
        (true, &["OSError: 503", "OSError: 503"], false),
    ] {
        let mut scene = start(in_place().with("run.failurePolicy.failOnRepeatedMistake", is_on));
        errors.iter().for_each(|error| scene.suffer(raised(error), Evidence::None));
        assert_eq!(scene.state() == "Failed", has_failed, "{is_on} {errors:?}");
        assert_eq!(scene.message().contains("a restart cannot cure"), has_failed);
    }
}

#[test]
fn without_a_supervisor_the_log_of_the_first_failure_decides_unless_the_job_has_trained() {
    for (seconds, message, has_failed) in
        [(30, MISSING, true), (30, "OSError: 503", false), (700, MISSING, false)]
    {
        let spec = torch().with("run.failurePolicy.restartScope", "Job");
        let mut scene = spec.with("run.failurePolicy.failOnRepeatedMistake", true).start();
        scene.wait(seconds);
        scene.fail(FIRST, 1);
        scene.status.failures[0].message = message.into();
        scene.reap();
        scene.run_all();
        scene.fail(FIRST, 1);
        assert_eq!(scene.state() == "Failed", has_failed, "{seconds} {message}");
    }
}
