//! Picks from a failed program's log what a person needs: its exception, and not its launcher's footer.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use training_api::supervision::Cause;

use crate::text;

/// A traceback that more lines follow was survived, and is not why the program ended.
const LINES_AFTER_TRACEBACK: usize = 80;
const EXCEPTION_LINES: usize = 4;
const EXCEPTION_BYTES: usize = 600;
const HEADER: &str = "Traceback (most recent call last):";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// PyTorch puts the rank before each line of a traceback, and torchrun's `--tee` a role before every line.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:.*?\[rank([0-9]+)\]: ?|\[[a-z]+[0-9]+\]:)"));
static ROOT_CAUSE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?s)Root Cause \(first observed.*? rank +: ([0-9]+).*? exitcode +: (-?[0-9]+)")
});
static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*m"));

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
    let log = COLOUR.replace_all(log, "");
    let (program, root_cause) = without_torchrun(&log);
    if program.trim().is_empty() {
        return text::tail(&log);
    }
    // The lines of each rank, and under `None` those that name no rank. A progress bar keeps its last state.
    let mut streams: BTreeMap<Option<&str>, Vec<&str>> = BTreeMap::new();
    for line in program.lines().filter(|line| !is_torchruns(line) && !line.trim().is_empty()) {
        let line = line.trim_end().rsplit('\r').next().unwrap_or(line);
        let prefix = PREFIX.captures(line);
        let rank = prefix.as_ref().and_then(|prefix| Some(prefix.get(1)?.as_str()));
        streams.entry(rank).or_default().push(&line[prefix.map_or(0, |prefix| prefix[0].len())..]);
    }

    // Python exits 1 after an exception. With another code, any traceback is a victim's.
    let own_exit = root_cause.filter(|(_, code)| *code != "1");
    let found =
        streams.iter().filter_map(|(rank, lines)| Some((*rank, last_traceback(lines, rank.is_some())?)));
    let best = found.filter(|(rank, _)| own_exit.is_none_or(|(root, _)| *rank == Some(root))).min_by_key(
        |(rank, it)| {
            let is_symptom = Cause::tells_of_lost_peer(&it.exception);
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
        None => vec![streams.remove(&None).unwrap_or_default().join("\n")],
    };
    parts.extend(own_exit.map(|(rank, code)| match code.strip_prefix('-') {
        Some(signal) => format!("torchrun: rank {rank} was killed by signal {signal}"),
        None => format!("torchrun: rank {rank} exited with code {code}"),
    }));
    text::tail(&parts.join("\n"))
}

/// What came before torchrun's own traceback, and the rank and exit code that its footer blames.
fn without_torchrun(log: &str) -> (&str, Option<(&str, &str)>) {
    let Some(footer) = log.rfind("Root Cause (first observed failure)") else { return (log, None) };
    let blamed = ROOT_CAUSE.captures(&log[footer..]).map(|found| found.extract().1.into());
    let start = log[..footer].rfind("ChildFailedError").and_then(|error| log[..error].rfind(HEADER));
    (&log[..start.unwrap_or(0)], blamed)
}

fn is_torchruns(line: &str) -> bool {
    let is_logged =
        line.contains("torch/distributed/elastic/") || line.contains("torch.distributed.elastic.");
    is_logged && !line.contains("File \"")
}

struct Traceback<'a> {
    frames: String,
    exception: String,
    /// The log's last line, if that is not the exception.
    last_line: Option<&'a str>,
}

/// A syntax error has frames and no header. Only where lines carry their rank is it clear how far a message goes.
fn last_traceback<'a>(lines: &[&'a str], is_of_one_rank: bool) -> Option<Traceback<'a>> {
    let is_indented = |line: &&str| line.starts_with(' ');
    let frame =
        lines.iter().rposition(|line| is_indented(line) && line.trim_start().starts_with("File \""))?;
    let start = lines[..frame].iter().rposition(|line| !is_indented(line)).map_or(0, |above| above + 1);
    let start = start - usize::from(lines[..start].last().is_some_and(|line| line.ends_with(HEADER)));
    if lines[..start].last().is_some_and(|line| line.starts_with("Exception ignored")) {
        // Python prints these while it shuts down, after the one that matters.
        return last_traceback(&lines[..start - 1], is_of_one_rank);
    }
    let end = frame + lines[frame..].iter().position(|line| !is_indented(line))?;
    let (exception, rest) =
        lines[end..].split_at(if is_of_one_rank { EXCEPTION_LINES.min(lines.len() - end) } else { 1 });
    let says_something = |line: &&&str| !line.trim_matches([' ', '~', '^']).is_empty();
    (rest.len() <= LINES_AFTER_TRACEBACK).then(|| Traceback {
        frames: lines[start..end].iter().filter(says_something).copied().collect::<Vec<_>>().join("\n"),
        exception: exception.join("\n"),
        last_line: rest.last().copied(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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
