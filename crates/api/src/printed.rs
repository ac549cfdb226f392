//! Finds the tracebacks in what the ranks of a pod, and their torchrun, have printed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

/// A traceback that more lines follow was survived, and is not why the program ended.
const LINES_AFTER_TRACEBACK: usize = 80;
const EXCEPTION_LINES: usize = 4;
pub const HEADER: &str = "Traceback (most recent call last):";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// PyTorch puts the rank before each line of a traceback, and torchrun's `--tee` a role before every line.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:.*?\[rank([0-9]+)\]: ?|\[[a-z]+[0-9]+\]:)"));
static ROOT_CAUSE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?s)Root Cause \(first observed.*? rank +: ([0-9]+).*? exitcode +: (-?[0-9]+)")
});
static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*m"));

pub fn uncoloured(log: &str) -> String {
    COLOUR.replace_all(log, "").into()
}

static EXCEPTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[\w.]*(?:Error|Exception|Interrupt)(?::|$)|ERROR: )"));

/// The line of a failure's message that says most: its last exception or error, or else its last line.
pub fn gist(message: &str) -> &str {
    let lines = || message.lines().map(|line| &line[PREFIX.find(line).map_or(0, |prefix| prefix.end())..]);
    let last = || lines().rfind(|line| !line.trim().is_empty());
    lines().rfind(|line| EXCEPTION.is_match(line)).or_else(last).unwrap_or_default().trim()
}

/// A log without colours, split by who wrote it.
pub struct Printed<'a> {
    /// The lines of each rank, and under `None` those that name no rank. torchrun's own are left out.
    pub lines: BTreeMap<Option<&'a str>, Vec<&'a str>>,
    /// The rank and the exit code that torchrun's footer blames.
    pub root_cause: Option<(&'a str, &'a str)>,
}

pub struct Traceback<'a> {
    pub frames: String,
    pub exception: String,
    /// The log's last line, if that is not the exception.
    pub last_line: Option<&'a str>,
}

impl<'a> Printed<'a> {
    pub fn read(log: &'a str) -> Printed<'a> {
        let (program, root_cause) = without_torchrun(log);
        let mut lines: BTreeMap<Option<&str>, Vec<&str>> = BTreeMap::new();
        for line in program.lines().filter(|line| !is_torchruns(line) && !line.trim().is_empty()) {
            // A progress bar keeps its last state.
            let line = line.trim_end().rsplit('\r').next().unwrap_or(line);
            let prefix = PREFIX.captures(line);
            let rank = prefix.as_ref().and_then(|prefix| Some(prefix.get(1)?.as_str()));
            lines.entry(rank).or_default().push(&line[prefix.map_or(0, |prefix| prefix[0].len())..]);
        }
        Printed { lines, root_cause }
    }

    /// The last one among the lines of that rank, or among those that name none.
    pub fn traceback(&self, rank: Option<&'a str>) -> Option<Traceback<'a>> {
        last_traceback(self.lines.get(&rank)?, rank.is_some())
    }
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
    use super::gist;

    #[test]
    fn the_gist_is_the_last_exception_or_else_the_last_line() {
        for (message, expected) in [
            ("", ""),
            ("step 1\nstep 2\n\n", "step 2"),
            ("KeyError: 1\n[rank2]: a.b.DataError: no\n[rank2]: see the manual", "a.b.DataError: no"),
            ("ERROR: No matching distribution\n[notice] update pip", "ERROR: No matching distribution"),
            ("    raise ValueError(x)\nKeyboardInterrupt\nbye", "KeyboardInterrupt"),
        ] {
            assert_eq!(gist(message), expected);
        }
    }
}
