//! Asks the container's Python processes for their stacks.
//!
//! The hooks have `faulthandler` answer SIGURG, which works while a process is in C code or holds Python's lock.
//! A process without that handler ignores the signal.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use procfs::process::Stat;
use rustix::process::Signal;
use training_api::supervision::{Frame, Stack};

use crate::processes;

const LONGEST_WAIT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);
const MAX_BYTES: u64 = 128 * 1024;
/// A script may start any number of short Pythons.
const PROCESSES_BEFORE_PRUNING: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Python {
    /// The number of the file to which it writes its stack.
    file: Option<i32>,
    rank: Option<i32>,
}

#[derive(Default)]
pub(crate) struct Stacks {
    by_pid: Mutex<BTreeMap<i32, Python>>,
    /// Two samples at once would read each other's answers.
    sampling: Mutex<()>,
    bytes_answered: AtomicU64,
}

impl Stacks {
    pub(crate) fn add(&self, pid: i32, file: i32) {
        let mut known = self.by_pid.lock();
        if known.len() >= PROCESSES_BEFORE_PRUNING {
            known.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
        }
        known.insert(pid, Python { file: Some(file), rank: None });
    }

    pub(crate) fn number(&self, pid: i32, rank: i32) {
        self.by_pid.lock().entry(pid).or_default().rank = Some(rank);
    }

    pub(crate) fn clear(&self) {
        self.by_pid.lock().clear();
    }

    /// What the processes have written only because they were asked.
    pub(crate) fn bytes_answered(&self) -> u64 {
        self.bytes_answered.load(Ordering::Relaxed)
    }

    /// Of the ranks; or if there are none, of every Python; or else of the processes that have no children.
    pub(crate) fn sample(&self) -> Vec<Stack> {
        let _alone = self.sampling.lock();
        let (alive, known) = (processes::alive(), self.by_pid.lock().clone());
        let is_rank = |it: &Stat| known.get(&it.pid).is_some_and(|python| python.rank.is_some());
        let is_python = |it: &Stat| known.contains_key(&it.pid);
        let is_leaf = |it: &Stat| it.state == 'T' || !alive.iter().any(|other| other.ppid == it.pid);
        let choices: [&dyn Fn(&Stat) -> bool; 3] = [&is_rank, &is_python, &is_leaf];
        let Some(is_chosen) = choices.into_iter().find(|choice| alive.iter().any(choice)) else {
            return Vec::new();
        };

        let asked = alive.iter().filter(|it| is_chosen(it)).map(|process| {
            let Python { file, rank } = known.get(&process.pid).copied().unwrap_or_default();
            let stack = Stack {
                pid: process.pid,
                rank,
                name: process.comm.clone(),
                state: process.state,
                frames: Vec::new(),
            };
            let answer = file.filter(|_| !stack.is_stopped()).and_then(|file| ask(process.pid, file));
            (stack, answer)
        });
        let asked = Vec::from_iter(asked);
        await_answers(&Vec::from_iter(asked.iter().filter_map(|(_, answer)| answer.as_ref())));
        let stacks = asked.into_iter().map(|(stack, answer)| {
            let mut bytes = Vec::new();
            let _ = answer.map(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
            self.bytes_answered.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            Stack { frames: parse(&String::from_utf8_lossy(&bytes)), ..stack }
        });
        stacks.collect()
    }
}

fn ask(pid: i32, file: i32) -> Option<File> {
    let link = format!("/proc/{pid}/fd/{file}");
    // Had the program closed ours and opened another under its number, the stack would be written into that.
    std::fs::read_link(&link)
        .ok()
        .filter(|path| path.ends_with(format!("training-stack-{pid} (deleted)")))?;
    let answer = File::options().read(true).write(true).truncate(true).open(link).ok()?;
    processes::signal(pid, Signal::Urg);
    Some(answer)
}

/// An answer has no last line, so it is taken for whole when it has stopped growing.
fn await_answers(files: &[&File]) {
    let (began, mut sizes) = (Instant::now(), Vec::new());
    while began.elapsed() < LONGEST_WAIT {
        std::thread::sleep(PAUSE);
        let latest = Vec::from_iter(files.iter().map(|file| file.metadata().map_or(0, |it| it.len())));
        if std::mem::replace(&mut sizes, latest) == sizes && !sizes.contains(&0) {
            return;
        }
    }
}

fn parse(answer: &str) -> Vec<Frame> {
    let frames = answer.lines().rev().filter_map(|line| {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let (number, function) = rest.split_once(" in ")?;
        Some(Frame { function: function.into(), file: file.into(), line: number.parse().unwrap_or(0) })
    });
    frames.collect()
}
