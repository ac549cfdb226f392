//! Lets a shell outlive its own `kill 0`.
//!
//! `trap 'kill 0' EXIT` is the usual way to end a script's background processes. The signal reaches the shell too.
//! As a container's first process the shell ignores it, but under the supervisor it would die, and its exit code
//! with it. So such a script gets a trap that does nothing, which its own traps replace.

use std::ffi::OsString;
use std::io::Read;

use regex::Regex;

use crate::tree::program::is_shell;

const TRAP: &str = "trap : HUP INT TERM; ";
const MAX_SCRIPT_BYTES: u64 = 256 * 1024;

/// The command with a trap added, if it is a shell script that kills its own process group, and otherwise unchanged.
pub(crate) fn shielded(command: &[OsString]) -> Vec<OsString> {
    let words: Option<Vec<&str>> = command.iter().map(|word| word.to_str()).collect();
    let shielded = words.and_then(|words| shield(&words, read_script));
    shielded.map_or(command.to_vec(), |words| words.into_iter().map(OsString::from).collect())
}

fn read_script(path: &str) -> Option<String> {
    // Reading a pipe, such as /dev/stdin, would take the script from the shell.
    std::fs::metadata(path).ok().filter(|file| file.is_file())?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

fn shield(words: &[&str], read: impl Fn(&str) -> Option<String>) -> Option<Vec<String>> {
    let kills_group =
        |script: &str| Regex::new(r"\bkill( +-\S+| +[A-Z]+)* +0\b").is_ok_and(|it| it.is_match(script));
    if !is_shell(words[0]) {
        let script = read(words[0]).filter(|_| words[0].contains('/'))?;
        let shebang = script.strip_prefix("#!")?.lines().next()?.split_whitespace();
        let shebang = Vec::from_iter(shebang.skip_while(|word| word.ends_with("/env")));
        return shebang
            .first()
            .filter(|it| is_shell(it))
            .and_then(|_| shield(&[&shebang, words].concat(), read));
    }
    let is_option = |at: &usize| {
        words[*at].starts_with('-') || (words[at - 1].starts_with('-') && words[at - 1].ends_with('o'))
    };
    let (options, rest) = words.split_at((1..words.len()).find(|at| !is_option(at))?);
    let is_inline = options.iter().any(|it| it.starts_with('-') && !it.starts_with("--") && it.contains('c'));
    let joined = |parts: &[&[&str]]| parts.concat().into_iter().map(String::from).collect();
    if is_inline {
        return kills_group(rest[0])
            .then(|| joined(&[options, &[&format!("{TRAP}{}", rest[0])], &rest[1..]]));
    }
    // The script is sourced to run under our trap. One that tests for that with `(return)` would do nothing, so it is
    // left alone.
    read(rest[0]).filter(|script| kills_group(script) && !script.contains("(return"))?;
    let folder = if rest[0].contains('/') { "" } else { "./" };
    Some(joined(&[options, &["-c", &format!("{TRAP}. \"{folder}$0\"")], rest]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_kills_its_group_is_changed() {
        let read = |path: &str| match path {
            "/run.sh" => Some("#!/usr/bin/env bash\ntrap 'kill -- 0' EXIT".into()),
            "/calm.sh" => Some("#!/bin/sh\nkill -0 $pid; kill 10".into()),
            _ => None,
        };
        let sourced = format!("{TRAP}. \"$0\"");
        let inline = format!("{TRAP}kill -s INT 0");
        for (command, expected) in [
            (vec!["sh", "-ec", "kill -s INT 0", "a"], Some(vec!["sh", "-ec", &inline, "a"])),
            (
                vec!["bash", "-o", "pipefail", "/run.sh"],
                Some(vec!["bash", "-o", "pipefail", "-c", &sourced, "/run.sh"]),
            ),
            (vec!["/run.sh", "a"], Some(vec!["bash", "-c", &sourced, "/run.sh", "a"])),
            (vec!["/calm.sh"], None),
            (vec!["sh", "-c", "torchrun a.py"], None),
            (vec!["python", "-c", "kill 0"], None),
            (vec!["sh"], None),
        ] {
            let expected = expected.map(|words| Vec::from_iter(words.into_iter().map(String::from)));
            assert_eq!(shield(&command, read), expected, "{command:?}");
        }
    }
}
