//! Prints one container's log, and on each further call only what is new.

use std::pin::pin;

use futures::{AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use tokio_util::sync::CancellationToken;

use super::Args;
use super::attempts::OneAttempt;
use crate::cluster::{explain, refusal_code};
use crate::terminal::{self, FAINT, clean_output, paint};

/// A longer line is printed in pieces.
pub(super) const MAX_LINE_BYTES: u64 = 1 << 20;

pub(super) struct Reader {
    api: Api<Pod>,
    pub pod: String,
    /// Reads in a row that failed.
    pub failures: u32,
    parameters: LogParams,
    prefix: String,
    shows_time: bool,
    cursor: Cursor,
    only: Option<OneAttempt>,
}

impl Reader {
    pub(super) fn new(
        api: Api<Pod>,
        pod: String,
        container: &str,
        prefix: String,
        args: &Args,
        tail: Option<u32>,
    ) -> Reader {
        let parameters = LogParams {
            container: Some(container.into()),
            previous: args.previous,
            // With no line to start from, a later read could not tell old from new.
            tail_lines: tail.map(|lines| lines.max(1).into()),
            timestamps: true,
            ..LogParams::default()
        };
        let cursor = Cursor { hides_next: tail == Some(0), ..Cursor::default() };
        Reader { api, pod, failures: 0, parameters, prefix, shows_time: args.timestamps, cursor, only: None }
    }

    /// Returns whether a container that began with `first` can have run the attempt.
    pub(super) fn limit_to(&mut self, attempt: i32, first: i32) -> bool {
        self.only = Some(OneAttempt::new(attempt, first));
        first <= attempt
    }

    /// The outer error ends the command. The inner one concerns this log alone, and may pass.
    pub(super) async fn read(
        &mut self,
        follow: bool,
        stop: &CancellationToken,
    ) -> anyhow::Result<Result<(), String>> {
        let outcome = if follow {
            stop.run_until_cancelled(self.print_new_lines(!self.cursor.hides_next))
                .await
                .unwrap_or(Ok(Ok(())))?
        } else {
            self.print_new_lines(false).await?
        };
        self.failures = if outcome.is_ok() { 0 } else { self.failures.saturating_add(1) };
        Ok(outcome)
    }

    async fn print_new_lines(&mut self, follow: bool) -> anyhow::Result<Result<(), String>> {
        // The request rounds to the nearest second, which could be after the next line.
        let since_time = self.cursor.rewind().and_then(|time| Timestamp::from_second(time.as_second()).ok());
        let tail_lines = self.parameters.tail_lines.filter(|_| since_time.is_none());
        let parameters = LogParams { follow, since_time, tail_lines, ..self.parameters.clone() };
        let mut log = pin!(match self.api.log_stream(&self.pod, &parameters).await {
            Ok(log) => log,
            Err(error) if matches!(refusal_code(&error), Some(401 | 403)) => return Err(error.into()),
            Err(error) => return Ok(Err(explain(&error))),
        });
        let (mut bytes, mut is_continued, mut is_new) = (Vec::new(), false, true);
        loop {
            bytes.clear();
            match (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await {
                Ok(0) => break,
                Ok(_) => {}
                Err(error) => return Ok(Err(explain(&error))),
            }
            let line = String::from_utf8_lossy(&bytes);
            let stamped =
                line.split_once(' ').and_then(|(time, text)| Some((time.parse::<Timestamp>().ok()?, text)));
            match stamped {
                _ if is_continued && is_new => self.print(None, &line)?,
                _ if is_continued => {}
                Some((time, text)) => {
                    is_new = self.cursor.is_new(time);
                    if is_new {
                        self.print(Some(time), text)?;
                    }
                }
                // The kubelet reports a log that it cannot open in place of the log.
                None => return Ok(Err(line.trim().into())),
            }
            is_continued = !bytes.ends_with(b"\n");
        }
        (self.cursor.hides_next, self.parameters.tail_lines) = (false, None);
        Ok(Ok(()))
    }

    /// Each state of a progress bar becomes a line.
    fn print(&mut self, time: Option<Timestamp>, text: &str) -> std::io::Result<()> {
        let Some(text) = self.only.as_mut().map_or(Some(text), |only| only.part_of(text)) else {
            return Ok(());
        };
        let time = time
            .filter(|_| self.shows_time)
            .map(|time| paint(FAINT, format!("{time:.3} ")))
            .unwrap_or_default();
        let line = |part| format!("{} {time}{}\n", self.prefix, clean_output(part));
        terminal::print(&terminal::states_of_line(text).map(line).collect::<String>())
    }
}

/// How far a log has been printed. A log's lines are in order, but their times need not be:
/// standard output and standard error are stamped apart.
#[derive(Default)]
struct Cursor {
    /// The latest time printed, and the number of lines from the first with that time to the last printed.
    latest: Option<(Timestamp, usize)>,
    /// How many of those lines a new read has passed, until it is past them all.
    passed: Option<usize>,
    hides_next: bool,
}

impl Cursor {
    /// Prepares for a read that starts at or before the returned time.
    fn rewind(&mut self) -> Option<Timestamp> {
        self.passed = Some(0);
        self.latest.map(|(time, _)| time)
    }

    fn is_new(&mut self, time: Timestamp) -> bool {
        self.latest = match (self.latest, self.passed) {
            (Some((latest, lines)), Some(passed)) if time <= latest && passed < lines => {
                self.passed = Some(passed + usize::from(passed > 0 || time == latest));
                return false;
            }
            (Some((latest, lines)), _) if time <= latest => Some((latest, lines + 1)),
            _ => Some((time, 1)),
        };
        self.passed = None;
        !std::mem::take(&mut self.hides_next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_read_prints_each_line_once() {
        let mut cursor = Cursor::default();
        let mut read = |times: &[i64]| -> Vec<i64> {
            cursor.rewind();
            times
                .iter()
                .copied()
                .filter(|&time| cursor.is_new(Timestamp::from_second(time).unwrap()))
                .collect()
        };
        assert_eq!(read(&[2, 1, 3, 3]), [2, 1, 3, 3]);
        assert_eq!(read(&[2, 1, 3, 3, 3, 2, 4]), [3, 2, 4]);
        // The container has restarted, and its log starts afresh.
        assert_eq!(read(&[5, 7, 6]), [5, 7, 6]);
        assert_eq!(read(&[5, 7, 6, 6, 8]), [6, 8]);
    }
}
