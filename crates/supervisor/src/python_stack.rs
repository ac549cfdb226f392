//! Reads the stack of a Python process out of its memory, with py-spy.
//!
//! The process is not signalled, stopped or made to run any code, so it cannot notice. That also works while it is
//! in C code, holds the GIL or is stopped, and it needs no hooks. Linux lets only an ancestor read a process's memory
//! where Yama is on, so this has to run in the supervisor itself.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};
use training_api::supervision::Frame;

/// A stack that changes while it is read is torn, and is read again.
const TRIES: usize = 8;
/// A torn stack mostly lacks its outer frames, and a whole one begins with one of these.
const OUTERMOST: [&str; 2] = ["<module>", "_run_module_as_main"];

/// Finding a process's interpreter takes far longer than reading a stack, so that is remembered by pid.
#[derive(Default)]
pub(crate) struct PythonStacks(HashMap<i32, PythonSpy>);

impl PythonStacks {
    pub(crate) fn forget_all_but(&mut self, is_kept: impl Fn(i32) -> bool) {
        self.0.retain(|pid, _| is_kept(*pid));
    }

    /// The main thread's frames, outermost first. There are none if the process is no Python or may not be read.
    pub(crate) fn read(&mut self, pid: i32) -> Vec<Frame> {
        // py-spy can panic on a line table that is freed while it reads.
        let reading = catch_unwind(AssertUnwindSafe(|| {
            let mut spy = self.0.remove(&pid).or_else(|| attach(pid))?;
            let mut frames = None;
            for _ in 0..TRIES {
                frames = main_thread(&mut spy).or(frames);
                if frames.as_ref().is_some_and(|frames| OUTERMOST.contains(&&*frames[0].function)) {
                    break;
                }
            }
            let frames = frames?;
            self.0.insert(pid, spy);
            Some(frames)
        }));
        reading.ok().flatten().unwrap_or_default()
    }
}

fn attach(pid: i32) -> Option<PythonSpy> {
    let config = Config {
        blocking: LockingStrategy::NonBlocking,
        collect_thread_names: false,
        full_filenames: true,
        ..Config::default()
    };
    PythonSpy::new(pid, &config).ok()
}

fn main_thread(spy: &mut PythonSpy) -> Option<Vec<Frame>> {
    // Python lists its newest thread first, so the main thread is last.
    let thread = spy.get_stack_traces().ok()?.pop()?;
    let frames = thread.frames.into_iter().rev().map(|frame| Frame {
        function: frame.name,
        file: frame.filename,
        line: frame.line.try_into().unwrap_or(0),
    });
    Some(Vec::from_iter(frames)).filter(|frames| !frames.is_empty())
}
