//! Takes one sample of where the ranks are.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::Duration;

use training_api::supervision::{Frame, Stack};

use crate::examination::Sample;
use crate::processes;
use crate::python_stack::PythonStacks;
use crate::tree::{ProcessTree, Program, Role, Training};

/// A read can hang for as long as the process does, if that is held up by a driver or a file server.
const LONGEST_READ: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subject {
    pub(crate) pid: i32,
    pub(crate) rank: Option<i32>,
    is_python: bool,
    has_optimizer: bool,
}

impl Subject {
    /// The processes to sample: the ranks, or while there are none the leaves of the tree, such as a torchrun in its
    /// rendezvous.
    pub(crate) fn all_of(tree: &ProcessTree) -> Vec<Subject> {
        let has_ranks = tree.living_ranks().next().is_some();
        let chosen = tree.living().filter(|(process, role)| match role {
            Role::Rank(_) => true,
            Role::Launcher(_) => {
                !has_ranks && !tree.living().any(|(other, _)| tree.is_below(other.pid, process.pid))
            }
            Role::Helper | Role::Janitor | Role::WarmParent => false,
        });
        let subjects = chosen.map(|(process, role)| Subject {
            pid: process.pid,
            rank: role.rank_at_stake().and_then(|rank| rank.number),
            is_python: process.has_hooks
                || process.program.is_python()
                || matches!(process.program, Program::Launcher(_)),
            has_optimizer: process.training >= Training::MadeOptimizer,
        });
        subjects.collect()
    }
}

/// The frames, and the source of the innermost one's line.
type StackReading = (Vec<Frame>, String);

#[derive(Default)]
pub(crate) struct Stacks {
    python: PythonStacks,
    /// Reads that timed out and are still blocked. Their process gets no second one.
    hanging: HashMap<i32, Receiver<(PythonStacks, StackReading)>>,
}

impl Stacks {
    /// A rank that has an optimizer gets 0 steps, for the step clock to correct.
    pub(crate) fn sample(&mut self, subjects: &[Subject]) -> Vec<Sample> {
        self.python.forget_all_but(|pid| processes::stat(pid).is_some());
        self.hanging.retain(|_, read| matches!(read.try_recv(), Err(TryRecvError::Empty)));
        let samples = subjects.iter().filter_map(|subject| {
            let stat = processes::stat(subject.pid).filter(|it| !processes::has_ended(it))?;
            let stack = Stack {
                pid: stat.pid,
                rank: subject.rank,
                name: stat.comm,
                state: stat.state,
                frames: Vec::new(),
            };
            let is_readable = subject.is_python && !stack.is_stopped();
            let (frames, source) =
                is_readable.then(|| self.read_in_time(stack.pid)).flatten().unwrap_or_default();
            Some(Sample {
                stack: Stack { frames, ..stack },
                source,
                steps: subject.has_optimizer.then_some(0),
            })
        });
        samples.collect()
    }

    fn read_in_time(&mut self, pid: i32) -> Option<StackReading> {
        if self.hanging.contains_key(&pid) {
            return None;
        }
        let (mut python, (sender, receiver)) = (std::mem::take(&mut self.python), channel());
        let reading = move || {
            let reading = read(&mut python, pid);
            let _ = sender.send((python, reading));
        };
        std::thread::Builder::new().name("stack".into()).spawn(reading).ok()?;
        let Ok((python, reading)) = receiver.recv_timeout(LONGEST_READ) else {
            self.hanging.insert(pid, receiver);
            return None;
        };
        self.python = python;
        Some(reading)
    }
}

fn read(python: &mut PythonStacks, pid: i32) -> StackReading {
    let mut frames = python.read(pid);
    if frames.iter().any(|frame| frame.function.ends_with("_try_get_data")) {
        let workers = processes::alive().into_iter().filter(|it| it.ppid == pid);
        frames.extend(workers.map(|it| python.read(it.pid)).find_map(fetching_part).unwrap_or_default());
    }
    frames.retain(|frame| !frame.file.contains("/_training_hooks/"));
    let source = frames.last().and_then(|frame| {
        let file = std::fs::File::open(Path::new(&format!("/proc/{pid}/cwd")).join(&frame.file)).ok()?;
        BufReader::new(file).lines().nth(frame.line.checked_sub(1)? as usize)?.ok()
    });
    (frames, source.unwrap_or_default())
}

/// For a DataLoader's worker that is making a batch, the frames below the fork. Those above it are the parent's.
fn fetching_part(mut frames: Vec<Frame>) -> Option<Vec<Frame>> {
    let own = frames.split_off(frames.iter().rposition(|frame| frame.function == "_worker_loop")?);
    let is_idle = own.get(1).is_none_or(|frame| frame.file.ends_with("/multiprocessing/queues.py"));
    (!is_idle).then_some(own)
}
