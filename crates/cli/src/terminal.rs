//! Writing for people. Text from a job, a file or a cluster passes through `clean` on its way here.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BUSY: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const ACCENT: Style = AnsiColor::Cyan.on_default();

pub(crate) const ERASE_LINE: &str = "\r\x1b[K";
pub(crate) const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Control characters, and those that reorder or break a line.
fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line in which nothing can steer a terminal. Escapes show what was there.
pub(crate) fn clean(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => line.push(' '),
            c if steers_terminal(c) => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}

/// Like `clean`, for a program's output: its tabs stay and its colours go.
pub(crate) fn clean_output(text: &str) -> String {
    let plain = anstream::adapter::strip_str(text).to_string();
    plain.split('\t').map(clean).collect::<Vec<_>>().join("\t")
}

/// A progress bar redraws its line with carriage returns. These are the states that the line went through.
pub(crate) fn states_of_line(line: &str) -> impl Iterator<Item = &str> {
    line.trim_matches(['\r', '\n']).split('\r')
}

pub(crate) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", clean(&text.to_string()))
}

/// Writes to standard output, without the colours where they are unwanted (`NO_COLOR`, a pipe).
pub(crate) fn print(text: &str) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Writes to standard error, where a failure has nowhere to be reported.
pub(crate) fn remark(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Whether standard output can be drawn over.
pub(crate) fn is_interactive() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Moves the cursor, which `print` would strip under `NO_COLOR`.
pub(crate) fn steer(sequence: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(sequence.as_bytes())?;
    out.flush()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn print(self, value: &impl Serialize) -> anyhow::Result<()> {
        Ok(steer(&self.encode(value)?)?)
    }

    /// YAML documents, or one JSON `List`.
    pub(crate) fn print_all(self, mut objects: impl Iterator<Item = impl Serialize>) -> anyhow::Result<()> {
        match self {
            Format::Json => print_json_list(objects),
            Format::Yaml => objects
                .try_for_each(|object| steer(&format!("---\n{}", self.encode(&object)?)).map_err(Into::into)),
        }
    }

    fn encode(self, value: &impl Serialize) -> anyhow::Result<String> {
        let is_unsafe = |c| c != '\n' && steers_terminal(c);
        if self == Format::Yaml {
            let yaml = serde_saphyr::to_string(value)?;
            // Only quoted strings can hold escapes, and JSON is YAML whose strings are all quoted.
            if !yaml.contains(is_unsafe) {
                return Ok(yaml);
            }
        }
        let mut json = String::new();
        for c in serde_json::to_string_pretty(value)?.chars() {
            if is_unsafe(c) { write!(json, "\\u{:04x}", u32::from(c))? } else { json.push(c) }
        }
        Ok(json + "\n")
    }
}

/// A Kubernetes `List`, one item at a time.
fn print_json_list(items: impl Iterator<Item = impl Serialize>) -> anyhow::Result<()> {
    steer("{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": [")?;
    for (position, item) in items.enumerate() {
        let text = Format::Json.encode(&item)?.trim_end().replace('\n', "\n    ");
        steer(&format!("{}\n    {text}", if position == 0 { "" } else { "," }))?;
    }
    Ok(steer("\n  ]\n}\n")?)
}

/// Aligned columns under a heading.
pub(crate) fn table(heading: &[&str], rows: Vec<Vec<(Style, String)>>) -> String {
    let heading = heading.iter().map(|title| (FAINT, title.to_string())).collect();
    let rows: Vec<Vec<_>> = std::iter::once(heading)
        .chain(rows)
        .map(|row: Vec<_>| row.into_iter().map(|(style, text)| (style, clean(&text))).collect())
        .collect();
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.1.width()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let mut out = String::new();
    for row in &rows {
        let mut gap = 0;
        for ((style, text), width) in row.iter().zip(&widths) {
            if !text.is_empty() {
                out += &format!("{}{style}{text}{style:#}", " ".repeat(std::mem::take(&mut gap)));
            }
            gap += width - text.width() + 3;
        }
        out.push('\n');
    }
    out
}

/// The time between two moments, in its two largest units.
pub(crate) fn span(from: Timestamp, to: Timestamp) -> String {
    training_api::brief_duration(to.as_second() - from.as_second())
}

/// How a state should strike the reader.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Tone {
    Good,
    Busy,
    Bad,
    Done,
    Idle,
}

impl Tone {
    pub(crate) fn style(self) -> Style {
        match self {
            Tone::Good => GOOD,
            Tone::Busy => BUSY,
            Tone::Bad => BAD,
            Tone::Done => ACCENT,
            Tone::Idle => FAINT,
        }
    }
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// `1 job`, `2 jobs`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
pub(crate) fn uncoloured(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_steers_the_terminal(text in "[a\\[0-9m: \t\n\r\u{0}\u{7}\u{1b}\u{7f}\u{85}\u{9b}\u{202e}\u{2028}é]{0,12}") {
            prop_assert!(!clean(&text).contains(steers_terminal));
            prop_assert!(!clean_output(&text).contains(|c| c != '\t' && steers_terminal(c)));
            for format in [Format::Json, Format::Yaml] {
                let encoded = format.encode(&json!({"text": text})).unwrap();
                prop_assert!(!encoded.contains(|c| c != '\n' && steers_terminal(c)));
                prop_assert_eq!(serde_saphyr::from_str::<Value>(&encoded).unwrap(), json!({"text": text}));
            }
        }
    }

    #[test]
    fn output_loses_its_colours_and_keeps_its_tabs() {
        assert_eq!(clean_output("\x1b[31mloss\x1b[0m\t0.5"), "loss\t0.5");
    }

    #[test]
    fn columns_align_by_width_and_leave_no_trailing_space() {
        let row = |a: &str, b: &str| vec![(PLAIN, a.to_string()), (BAD, b.to_string())];
        let text = table(&["A", "B"], vec![row("日本", "x"), row("a", ""), row("", "y")]);
        assert_eq!(uncoloured(&text), "A      B\n日本   x\na\n       y\n");
    }

    #[test]
    fn spans() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (seconds, text) in [(-5, "0s"), (59, "59s"), (61, "1m1s"), (3720, "1h2m"), (90000, "1d1h")] {
            assert_eq!(span(at(0), at(seconds)), text);
        }
    }
}
