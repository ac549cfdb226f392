//! Picks from a failed program's log what a person needs: its exception, and not its launcher's footer.

use training_api::printed::{self, Printed};
use training_api::supervision::Symptom;

use crate::text;

const EXCEPTION_BYTES: usize = 600;

/// `preface`, and below it the excerpt of `log` if there is any.
pub(crate) fn after(preface: &str, log: &str) -> String {
    format!("{preface}\n{}", of_log(log)).trim().into()
}

/// Whether a termination message is the kubelet's copy of the end of `log`, and not the program's own words.
pub(crate) fn is_from_log(message: &str, log: &str) -> bool {
    message.lines().rfind(|line| !line.trim().is_empty()).is_none_or(|last| log.contains(last.trim()))
}

pub(crate) fn of_log(log: &str) -> String {
    if log.is_empty() {
        return String::new();
    }
    let log = printed::uncoloured(log);
    let printed = Printed::read(&log);
    let root_cause = printed.root_cause;
    if printed.lines.is_empty() {
        return text::tail(&log);
    }
    // Python exits 1 after an exception. With another code, any traceback is a victim's.
    let own_exit = root_cause.filter(|(_, code)| *code != "1");
    let found = printed.lines.keys().filter_map(|rank| Some((*rank, printed.traceback(*rank)?)));
    let best = found.filter(|(rank, _)| own_exit.is_none_or(|(root, _)| *rank == Some(root))).min_by_key(
        |(rank, it)| {
            let is_symptom = Symptom::of(&format!("{}\n{}", it.frames, it.exception)).is_some();
            (is_symptom, rank.is_none(), *rank != root_cause.map(|(root, _)| root))
        },
    );
    let mut parts = match best {
        Some((rank, traceback)) => {
            let exception = &traceback.exception[..traceback.exception.floor_char_boundary(EXCEPTION_BYTES)];
            let rank = rank.map(|rank| format!("[rank{rank}]: ")).unwrap_or_default();
            let mut parts = vec![traceback.frames, format!("{rank}{exception}")];
            // Without a launcher to vouch for the traceback, the last word may be the reason.
            parts.extend(
                traceback.last_line.filter(|_| root_cause.is_none()).map(|line| format!("…\n{line:.200}")),
            );
            parts
        }
        None if root_cause.is_none() => return text::tail(&log),
        None => vec![printed.lines.get(&None).map(|lines| lines.join("\n")).unwrap_or_default()],
    };
    parts.extend(own_exit.map(|(rank, code)| match code.strip_prefix('-') {
        Some(signal) => format!("torchrun: rank {rank} was killed by signal {signal}"),
        None => format!("torchrun: rank {rank} exited with code {code}"),
    }));
    text::tail(&parts.join("\n"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use training_api::printed::HEADER;

    use super::*;

    /// Real output of torchrun 2.14 with two ranks.
    const RAISED: &str = include_str!("excerpt/raised.log");
    const EXITED: &str = include_str!("excerpt/exited.log");
    const TYPO: &str = include_str!("excerpt/typo.log");

    #[test]
    fn the_programs_exception_takes_the_place_of_torchruns_footer() {
        let raised = of_log(RAISED);
        assert!(raised.starts_with(HEADER) && raised.contains("line 5, in load"), "{raised}");
        assert!(raised.ends_with("[rank1]: ValueError: shard 7 is corrupt\nsee the manifest"), "{raised}");
        assert_eq!(
            of_log(TYPO),
            "File \"/code/typo.py\", line 1\n    print(\"x\"\nSyntaxError: '(' was never closed"
        );
    }

    #[test]
    fn a_victim_is_not_quoted_even_if_torchrun_blames_it() {
        let blames_victim = RAISED.replace("rank      : 1 (local", "rank      : 0 (local");
        assert!(of_log(&blames_victim).contains("shard 7 is corrupt"));
        assert!(
            of_log(EXITED).ends_with("step 3\nthe data set is gone\ntorchrun: rank 1 exited with code 42")
        );
    }

    /// The runtime reads stdout and stderr from two pipes, so earlier output can land below the traceback.
    #[test]
    fn a_ranks_exception_is_found_above_any_amount_of_output() {
        let footer = RAISED.rfind(&format!("\n{HEADER}")).unwrap();
        let log = format!("{}{}{}", &RAISED[..footer], "\nstep 7".repeat(5000), &RAISED[footer..]);
        assert_eq!(of_log(&log), of_log(RAISED));
    }

    #[test]
    fn a_footer_alone_and_a_plain_log_stay_as_they_are() {
        let footer = &RAISED[RAISED.rfind("Failures:").unwrap()..];
        assert_eq!((of_log(footer), of_log("a\nb\n")), (footer.trim().into(), "a\nb".into()));
    }

    #[test]
    fn an_exception_is_found_above_other_output_unless_it_is_old() {
        let traceback = format!("{HEADER}\n  File \"a.py\", line 1\n    f()\nKeyError: 'lr'\n");
        let ignored =
            format!("Exception ignored in: <function>\n{}", traceback.replace("KeyError", "OSError"));
        let log = |lines: usize| format!("{traceback}{}mpirun gave up\n", "noise\n".repeat(lines));
        assert!(of_log(&log(50)).ends_with("KeyError: 'lr'\n…\nmpirun gave up"));
        assert!(!of_log(&log(500)).contains("KeyError"));
        assert!(of_log(&format!("{traceback}{ignored}")).ends_with("KeyError: 'lr'"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_part_of_a_log_gives_a_short_clean_excerpt(from in 0..RAISED.len(), length in 0..6000usize, junk in ".{0,20}") {
            let excerpt = of_log(&format!("{junk}{}{junk}", &RAISED[from..RAISED.len().min(from + length)]));
            prop_assert!(excerpt.len() <= 1030 && !excerpt.contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}
