//! A Python exception, cut to fit into a report.

use serde::Deserialize;
use training_api::printed::{self, HEADER, Printed};
use training_api::supervision::Symptom;

const MAX_BYTES: usize = 2000;
/// A long message keeps its start, which has the type, and its end. A DataLoader puts the real error there.
const SUMMARY_START_BYTES: usize = 200;
const SUMMARY_END_BYTES: usize = 500;
/// The types of exception with which a launcher or a pool only says that its child has failed.
const OF_A_CHILD: [&str; 4] =
    ["CalledProcessError", "ChildFailedError", "ProcessRaisedException", "ProcessExitedException"];
/// Words in the names of exceptions with which programs leave their loop on a stop signal.
const OF_A_STOP: [&str; 4] = ["signal", "sigterm", "interrupt", "preempt"];

/// One exception of a chain, as the hooks send it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct ChainedException {
    pub(crate) frames: String,
    /// Its type and message.
    pub(crate) summary: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Exception {
    pub(crate) text: String,
    pub(crate) is_symptom: bool,
    /// The exception's class, without its module.
    type_name: String,
}

impl Exception {
    /// `chain` is the exception, and then those that led to it.
    pub(crate) fn new(chain: &[ChainedException]) -> Option<Exception> {
        let ChainedException { frames, summary } = chain.first()?;
        let summary = match summary.len().saturating_sub(SUMMARY_END_BYTES) {
            cut if cut <= SUMMARY_START_BYTES => summary.clone(),
            cut => {
                let start = &summary[..summary.floor_char_boundary(SUMMARY_START_BYTES)];
                format!(
                    "{}\n…\n{}",
                    start.lines().next().unwrap_or(start),
                    &summary[summary.ceil_char_boundary(cut)..]
                )
            }
        };
        let text = if frames.is_empty() { summary.clone() } else { format!("{HEADER}\n{frames}{summary}") };
        let text = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES))..];
        let first_line = summary.lines().find(|line| !line.starts_with(' ')).unwrap_or_default();
        Some(Exception {
            text: text.replace(|it: char| it.is_control() && it != '\n', " "),
            is_symptom: chain.iter().any(|it| Symptom::of(&format!("{}{}", it.frames, it.summary)).is_some()),
            type_name: first_line.split(':').next()?.rsplit('.').next()?.into(),
        })
    }

    /// The traceback that a rank without hooks has printed.
    pub(crate) fn printed_by(rank: Option<i32>, output: &str) -> Option<Exception> {
        let (output, rank) = (printed::uncoloured(output), rank.map(|rank| rank.to_string()));
        let printed = Printed::read(&output);
        let traceback = printed.traceback(rank.as_deref()).or_else(|| printed.traceback(None))?;
        let frames = traceback.frames.trim_start_matches(HEADER).trim_start_matches('\n');
        Exception::new(&[ChainedException { frames: format!("{frames}\n"), summary: traceback.exception }])
    }

    pub(crate) fn is_of_a_child(&self) -> bool {
        OF_A_CHILD.contains(&&*self.type_name)
    }

    /// Whether something went wrong in this process, as opposed to its being told to stop or losing a peer.
    pub(crate) fn is_own_error(&self) -> bool {
        let name = self.type_name.to_lowercase();
        (name.ends_with("error") || name.ends_with("exception"))
            && !OF_A_STOP.iter().any(|word| name.contains(word))
            && !self.is_symptom
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(summary: &str) -> ChainedException {
        ChainedException { frames: "  File \"a.py\", line 1, in f\n".repeat(100), summary: summary.into() }
    }

    #[test]
    fn a_long_message_keeps_its_type_and_its_end() {
        let summary = format!(
            "OSError: Caught in worker 0.\n{}OSError: shard 17 is corrupt\n",
            "  é\x1b\n".repeat(900)
        );
        let text = Exception::new(&[link(&summary)]).unwrap().text;
        assert!(text.len() <= MAX_BYTES && !text.contains('\x1b'));
        assert!(
            text.contains("OSError: Caught in worker 0.\n…\n") && text.ends_with("shard 17 is corrupt\n")
        );
    }

    #[test]
    fn the_type_and_the_chain_say_whose_error_it_is() {
        for (chain, is_own_error) in [
            (&["OSError: [Errno 28] No space left on device"][..], true),
            (&["torch.distributed.checkpoint.api.CheckpointException: ranks 0"], true),
            (&["KeyboardInterrupt"], false),
            (&["owl.PreemptedError: bye"], false),
            (&["ValueError: the step failed", "RuntimeError: [gloo] Connection closed by peer"], false),
        ] {
            let exception = Exception::new(&Vec::from_iter(chain.iter().map(|it| link(it)))).unwrap();
            assert_eq!(exception.is_own_error(), is_own_error, "{chain:?}");
        }
    }

    #[test]
    fn a_rank_without_hooks_gets_its_own_traceback() {
        let of = |rank, last| {
            format!("[rank{rank}]: {HEADER}\n[rank{rank}]:   File \"a.py\"\n[rank{rank}]: {last}\n")
        };
        let output = of(1, "KeyError: 'lr'") + &of(0, "RuntimeError: [gloo] Connection closed by peer");
        let [victim, culprit] = [0, 1].map(|rank| Exception::printed_by(Some(rank), &output).unwrap());
        assert!(victim.is_symptom && culprit.text == format!("{HEADER}\n  File \"a.py\"\nKeyError: 'lr'"));
    }
}
