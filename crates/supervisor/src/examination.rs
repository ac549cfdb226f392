//! Tells a hang from silent work by some samples of the stacks, and says where the processes are. It is pure.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use training_api::supervision::{Examination, Frame, Motion, Place, Stack, Suspicion};

pub(crate) const SAMPLES: usize = 5;
/// A busy wait shows only its loop and a small function or two. Stacks that differ by more frames are real work.
const FRAMES_OF_A_SPIN: usize = 2;
const PLACES_KEPT: usize = 8;
const RANKS_KEPT: usize = 8;
/// A rank whose innermost frame is in one of these may only be waiting for its peers.
const COLLECTIVES: [&str; 12] = [
    "/torch/distributed/",
    "/torch/autograd/",
    "/torch/nn/parallel/",
    "/torch/cuda/",
    "/accelerate/utils/operations.py",
    "/deepspeed/comm/",
    "/horovod/",
    "/jax/",
    "/paddle/distributed/",
    "/tensorflow/python/distribute/",
    "/tensorflow/python/eager/",
    "/xgboost/",
];

const WAITS_FOR_THREAD: [&str; 2] = ["/threading.py", "/multiprocessing/pool.py"];

/// NCCL's collectives return at once. A rank then waits for its peers wherever it next needs a result from its GPU.
const WAITS_FOR_GPU: [&str; 11] = [
    ".item(",
    ".cpu(",
    ".tolist(",
    ".numpy(",
    ".to(",
    ".cuda(",
    ".nonzero(",
    "float(",
    "synchronize(",
    ".wait(",
    "block_until_ready(",
];

/// One process at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) stack: Stack,
    /// The source text of the line in the innermost frame.
    pub(crate) source: String,
    pub(crate) steps: Option<u64>,
}

/// `samples` are in the order of their time. With `hides_code`, equal places get equal numbers in place of names.
pub(crate) fn examine(samples: &[&[Sample]], is_transferring: bool, hides_code: bool) -> Examination {
    let mut motion = if is_transferring { Motion::Transferring } else { Motion::Still };
    let mut places = BTreeMap::<(Suspicion, String), Vec<&Sample>>::new();
    for sample in samples.last().copied().unwrap_or_default() {
        let latest = &sample.stack;
        let history = samples.iter().filter_map(|sample| sample.iter().find(|it| it.stack.pid == latest.pid));
        let history = Vec::from_iter(history.map(|it| &it.stack.frames).filter(|frames| !frames.is_empty()));
        let is_shared =
            |(depth, frame): &(usize, &Frame)| history.iter().all(|it| it.get(*depth) == Some(frame));
        let shared = latest.frames.iter().enumerate().take_while(is_shared).count();
        let is_moving =
            history.len() < 2 || history.iter().any(|frames| frames.len() > shared + FRAMES_OF_A_SPIN);
        if is_moving && !latest.frames.is_empty() {
            motion = motion.max(Motion::Moving);
        }
        // For a rank in a busy loop, report the function that contains the loop.
        let keeps_function = |frame: &Frame| {
            history.iter().all(|frames| frames.get(shared).is_some_and(|it| it.function == frame.function))
        };
        let depth = (shared + usize::from(latest.frames.get(shared).is_some_and(keeps_function))).max(1);
        let place = match latest.frames.get(..depth) {
            Some(frames @ [.., innermost]) => {
                let stands_still = shared == latest.frames.len();
                // TensorFlow leaves a collective to a pool of threads, and the main thread waits for that.
                let is_wait = |it: &Frame| WAITS_FOR_THREAD.iter().any(|file| it.file.ends_with(file));
                let caller = frames.iter().rfind(|it| !is_wait(it)).unwrap_or(innermost);
                let waits = COLLECTIVES.iter().any(|folder| caller.file.contains(folder))
                    || (stands_still && WAITS_FOR_GPU.iter().any(|call| sample.source.contains(call)));
                let suspicion = match latest.state {
                    'D' if stands_still => Suspicion::Stopped,
                    _ if waits => Suspicion::Waiting,
                    _ => Suspicion::Working,
                };
                (suspicion, describe(frames, hides_code))
            }
            _ if latest.is_stopped() || latest.state == 'D' => (Suspicion::Stopped, latest.condition()),
            _ => (Suspicion::Working, latest.condition()),
        };
        places.entry(place).or_default().push(sample);
    }
    let places = places.into_iter().take(PLACES_KEPT).map(|((suspicion, text), there)| Place {
        text,
        suspicion,
        count: there.len() as u32,
        ranks: there.iter().filter_map(|it| it.stack.rank).take(RANKS_KEPT).collect(),
        steps: there.iter().filter_map(|it| it.steps).min(),
    });
    Examination { motion, places: places.collect() }
}

pub(crate) fn is_in_library(frame: &Frame) -> bool {
    ["-packages/", "/lib/python", "<frozen"].iter().any(|part| frame.file.contains(part))
}

/// As in `decode (data.py:88)`.
pub(crate) fn line_of(Frame { function, file, line }: &Frame) -> String {
    let function = function.rsplit('.').next().unwrap_or(function);
    format!("{function:.40} ({:.40}:{line})", file.rsplit('/').next().unwrap_or(file))
}

/// The innermost frame, and if that is a library's, the line of the program that led there.
fn describe(frames: &[Frame], hides_code: bool) -> String {
    let own =
        frames.iter().rev().find(|frame| !is_in_library(frame)).filter(|own| Some(*own) != frames.last());
    let text = Vec::from_iter(frames.last().into_iter().chain(own).map(line_of)).join(" from ");
    if !hides_code {
        return format!("in {text}");
    }
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("at place {:04x}", hasher.finish() as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIBRARY: &str = "/env/site-packages/torch/distributed/c10d.py";

    /// Frames as `function:line`, outermost first. A capital letter puts one into the library.
    fn stack(rank: i32, frames: &str) -> Sample {
        let frames =
            frames.split_whitespace().filter_map(|frame| frame.split_once(':')).map(|(function, line)| {
                let file = if function.starts_with(char::is_uppercase) { LIBRARY } else { "/code/a.py" };
                Frame { function: function.into(), file: file.into(), line: line.parse().unwrap() }
            });
        let stack = Stack {
            pid: rank,
            rank: Some(rank),
            name: "python".into(),
            state: 'S',
            frames: frames.collect(),
        };
        Sample { stack, ..Sample::default() }
    }

    #[test]
    fn a_sleep_and_a_spin_are_still_and_work_moves() {
        for (samples, motion, place) in [
            (["main:9 load:3", "main:9 load:3"], Motion::Still, "in load (a.py:3)"),
            (["main:9 spin:3", "main:9 spin:4"], Motion::Still, "in spin (a.py:4)"),
            (["main:9 spin:3", "main:9 spin:3 ready:7"], Motion::Still, "in spin (a.py:3)"),
            (
                ["main:9 Reduce:5", "main:9 Reduce:5"],
                Motion::Still,
                "in Reduce (c10d.py:5) from main (a.py:9)",
            ),
            (["main:8 Call:1 forward:2", "main:9 Reduce:5"], Motion::Moving, "in main (a.py:9)"),
            (["", "main:9"], Motion::Moving, "in main (a.py:9)"),
            (["", ""], Motion::Still, "in python, which shows no Python stack"),
        ] {
            let [first, second] = samples.map(|frames| [stack(3, frames)]);
            let found = examine(&[&first, &second], false, false);
            assert_eq!((found.motion, &*found.places[0].text), (motion, place), "{samples:?}");
        }
    }

    #[test]
    fn a_wait_for_a_thread_counts_as_the_code_that_waits() {
        for (frames, suspicion) in [("m:1 Run:2", Suspicion::Waiting), ("m:1", Suspicion::Working)] {
            let mut sample = [stack(0, frames)];
            let wait = Frame { function: "wait".into(), file: "/lib/python3/threading.py".into(), line: 9 };
            sample[0].stack.frames.push(wait);
            assert_eq!(examine(&[&sample, &sample], false, false).places[0].suspicion, suspicion);
        }
    }

    #[test]
    fn equal_places_are_grouped_and_the_odd_ones_come_first() {
        let mut stopped = stack(3, "");
        stopped.stack.state = 'T';
        let at_item = Sample { source: "    print(loss.item())".into(), ..stack(4, "m:3") };
        let sample =
            [stack(0, "m:1 Reduce:5"), stack(1, "m:1 Reduce:5"), stack(2, "m:2 secret:1"), stopped, at_item];
        for hides_code in [false, true] {
            let found = examine(&[&sample, &sample], true, hides_code);
            let groups = Vec::from_iter(found.places.iter().map(|it| (it.suspicion, &it.ranks[..])));
            use Suspicion::*;
            assert_eq!(groups[..2], [(Stopped, &[3][..]), (Working, &[2])]);
            assert!(
                groups.len() == 4
                    && groups.contains(&(Waiting, &[0, 1]))
                    && groups.contains(&(Waiting, &[4]))
            );
            assert_eq!(
                (found.motion, found.places[1].text.contains("secret")),
                (Motion::Transferring, !hides_code)
            );
        }
    }
}
