//! Tells a hang from silent work by some samples of the stacks, and says where the processes are. It is pure.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use training_api::supervision::{Examination, Frame, Motion, Place, Stack, Suspicion};

pub(crate) const SAMPLES: usize = 5;
/// A rank that spins runs its loop and a small function or two. Real work goes deeper.
const FRAMES_OF_A_SPIN: usize = 2;
const PLACES_KEPT: usize = 8;
const RANKS_KEPT: usize = 8;
/// A rank whose innermost frame is in one of these may only be waiting for its peers.
const COLLECTIVES: [&str; 11] = [
    "/torch/distributed/",
    "/torch/autograd/",
    "/torch/nn/parallel/",
    "/torch/cuda/",
    "/accelerate/utils/operations.py",
    "/deepspeed/comm/",
    "/horovod/",
    "/jax/",
    "/paddle/distributed/",
    "/tensorflow/python/eager/",
    "/xgboost/",
];

/// `samples` are in the order of their time. With `hides_code`, equal places get equal numbers in place of names.
pub(crate) fn examine(samples: &[Vec<Stack>], is_transferring: bool, hides_code: bool) -> Examination {
    let mut motion = if is_transferring { Motion::Transferring } else { Motion::Still };
    let mut places = BTreeMap::<(Suspicion, String), Vec<Option<i32>>>::new();
    for latest in samples.last().into_iter().flatten() {
        let history = samples.iter().filter_map(|sample| sample.iter().find(|it| it.pid == latest.pid));
        let history = Vec::from_iter(history.map(|stack| &stack.frames).filter(|frames| !frames.is_empty()));
        let is_shared =
            |(depth, frame): &(usize, &Frame)| history.iter().all(|it| it.get(*depth) == Some(frame));
        let shared = latest.frames.iter().enumerate().take_while(is_shared).count();
        let is_moving =
            history.len() < 2 || history.iter().any(|frames| frames.len() > shared + FRAMES_OF_A_SPIN);
        if is_moving && !latest.frames.is_empty() {
            motion = motion.max(Motion::Moving);
        }
        // Of a spin, the function that has the loop.
        let keeps_function = |frame: &Frame| {
            history.iter().all(|frames| frames.get(shared).is_some_and(|it| it.function == frame.function))
        };
        let depth = (shared + usize::from(latest.frames.get(shared).is_some_and(keeps_function))).max(1);
        let place = match latest.frames.get(..depth) {
            Some(frames @ [.., innermost]) => {
                let waits = COLLECTIVES.iter().any(|folder| innermost.file.contains(folder));
                (if waits { Suspicion::Waiting } else { Suspicion::Working }, describe(frames, hides_code))
            }
            _ if latest.is_stopped() || latest.state == 'D' => (Suspicion::Stopped, latest.condition()),
            _ => (Suspicion::Working, latest.condition()),
        };
        places.entry(place).or_default().push(latest.rank);
    }
    let places = places.into_iter().take(PLACES_KEPT).map(|((suspicion, text), ranks)| Place {
        text,
        suspicion,
        count: ranks.len() as u32,
        ranks: ranks.into_iter().flatten().take(RANKS_KEPT).collect(),
    });
    Examination { motion, places: places.collect() }
}

/// The innermost frame, and if that is a library's, the line of the program that led there.
fn describe(frames: &[Frame], hides_code: bool) -> String {
    let is_library =
        |it: &Frame| ["-packages/", "/lib/python", "<frozen"].iter().any(|part| it.file.contains(part));
    let name = |Frame { function, file, line }: &Frame| {
        format!("{function:.40} ({:.40}:{line})", file.rsplit('/').next().unwrap_or(file))
    };
    let own = frames.iter().rev().find(|frame| !is_library(frame)).filter(|own| Some(*own) != frames.last());
    let text = Vec::from_iter(frames.last().into_iter().chain(own).map(name)).join(" from ");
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
    fn stack(rank: i32, frames: &str) -> Stack {
        let frames =
            frames.split_whitespace().filter_map(|frame| frame.split_once(':')).map(|(function, line)| {
                let file = if function.starts_with(char::is_uppercase) { LIBRARY } else { "/code/a.py" };
                Frame { function: function.into(), file: file.into(), line: line.parse().unwrap() }
            });
        Stack { pid: rank, rank: Some(rank), name: "python".into(), state: 'S', frames: frames.collect() }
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
            let found = examine(&samples.map(|frames| vec![stack(3, frames)]), false, false);
            assert_eq!((found.motion, &*found.places[0].text), (motion, place), "{samples:?}");
        }
    }

    #[test]
    fn equal_places_are_grouped_and_the_odd_ones_come_first() {
        let stopped = Stack { state: 'T', ..stack(3, "") };
        let sample =
            vec![stack(0, "m:1 Reduce:5"), stack(1, "m:1 Reduce:5"), stack(2, "m:2 secret:1"), stopped];
        for hides_code in [false, true] {
            let found = examine(&[sample.clone(), sample.clone()], true, hides_code);
            let groups = Vec::from_iter(found.places.iter().map(|it| (it.suspicion, &it.ranks[..])));
            use Suspicion::*;
            assert_eq!(groups, [(Stopped, &[3][..]), (Working, &[2]), (Waiting, &[0, 1])]);
            assert_eq!(
                (found.motion, found.places[1].text.contains("secret")),
                (Motion::Transferring, !hides_code)
            );
        }
    }
}
