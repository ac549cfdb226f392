//! Flag values. An error says what would be right.

use std::ops::RangeInclusive;
use std::time::Duration;

use training_api::{Kind, ServiceMode};

const YEAR: i64 = 365 * 24 * 3600;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// `None` is every interface.
    pub host: Option<String>,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Console,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogLevel {
    Off,
    Error,
    Info,
    Debug,
    Trace,
    WithLibraries,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeFormat {
    Epoch,
    Millis,
    Nanos,
    Iso8601,
    Rfc3339,
    Rfc3339Nano,
}

pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

/// As Go reads it: `0x10`, `0b11`, `0o17`, `017` and `1_000` too.
pub(crate) fn integer(text: &str) -> Result<i64, String> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        Some(_) if unsigned.starts_with('0') => (8, &*unsigned),
        _ => (10, &*unsigned),
    };
    let is_well_formed = !unsigned.split('_').any(str::is_empty) && !digits.contains(['+', '-']);
    match i64::from_str_radix(&digits.replace('_', ""), radix) {
        Ok(number) if is_well_formed => Ok(if text.starts_with('-') { -number } else { number }),
        _ => Err("use a whole number".into()),
    }
}

fn ranged(text: &str, range: RangeInclusive<i64>) -> Result<i64, String> {
    let number = integer(text).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
}

pub(crate) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        format!("use one of {}", choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", "))
    })
}

fn optional(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

pub(crate) fn required(text: &str) -> Result<String, String> {
    optional(text).ok_or_else(|| "give a value, or leave the flag out".into())
}

pub(crate) fn name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && label.trim_matches('-') == label && label.bytes().all(is_allowed)
    };
    match text.len() <= 253 && text.split('.').all(is_label) {
        true => Ok(text.into()),
        false => Err("use one name of lower-case letters, digits, '-' and '.'".into()),
    }
}

pub(crate) fn text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

pub(crate) fn name_or_empty(text: &str) -> Result<String, String> {
    if text.is_empty() { Ok(String::new()) } else { name(text) }
}

pub(crate) fn domain(text: &str) -> Result<String, String> {
    if text.is_empty() { Ok(String::new()) } else { name(text.trim_matches('.')) }
}

pub(crate) fn metrics_address(text: &str) -> Result<Option<Address>, String> {
    address(if text.is_empty() { ":8080" } else { text })
}

pub(crate) fn address(text: &str) -> Result<Option<Address>, String> {
    if matches!(text, "" | "0") {
        return Ok(None);
    }
    let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or("use HOST:PORT, :PORT, or 0")?;
    Ok(Some(Address { host: optional(host.trim_matches(['[', ']'])), port }))
}

pub(crate) fn port(text: &str) -> Result<u16, String> {
    Ok(ranged(text, 1..=65535)? as u16)
}

pub(crate) fn count(text: &str) -> Result<u32, String> {
    Ok(ranged(text, 0..=u32::MAX.into())? as u32)
}

pub(crate) fn concurrency(text: &str) -> Result<usize, String> {
    Ok(integer(text)?.clamp(1, 65536) as usize)
}

pub(crate) fn on_or_off(text: &str) -> Result<bool, String> {
    choice(text, &[("on", true), ("off", false)])
}

pub(crate) fn service_mode(text: &str) -> Result<ServiceMode, String> {
    text.parse().map_err(|_| "use PerReplica or Shared".into())
}

pub(crate) fn scheme(text: &str) -> Result<Option<Kind>, String> {
    let mut schemes = Kind::V1.map(|kind| (kind.singular(), Some(kind))).to_vec();
    schemes.push(("mxjob", None));
    choice(text, &schemes).map_err(|cure| cure + ", and repeat the flag for each")
}

pub(crate) fn lease(text: &str) -> Result<Duration, String> {
    match integer(text)? {
        seconds @ (0 | 5..=86400) => Ok(Duration::from_secs(seconds.unsigned_abs())),
        _ => Err("use 0, or a number from 5 to 86400".into()),
    }
}

pub(crate) fn lifetime(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_secs(ranged(text, 10..=100 * YEAR)?.unsigned_abs()))
}

pub(crate) fn log_format(text: &str) -> Result<LogFormat, String> {
    choice(text, &[("console", LogFormat::Console), ("json", LogFormat::Json)])
}

pub(crate) fn log_level(text: &str) -> Result<LogLevel, String> {
    Ok(match (text.to_ascii_lowercase().as_str(), text.parse::<u32>()) {
        ("panic", _) => LogLevel::Off,
        ("error", _) => LogLevel::Error,
        ("info", _) => LogLevel::Info,
        ("debug", _) | (_, Ok(1)) => LogLevel::Debug,
        (_, Ok(2)) => LogLevel::Trace,
        (_, Ok(3..)) => LogLevel::WithLibraries,
        _ => return Err("use debug, info, error, panic or a positive number".into()),
    })
}

pub(crate) fn time_format(text: &str) -> Result<TimeFormat, String> {
    use TimeFormat::*;
    let names = ["epoch", "millis", "nanos", "iso8601", "rfc3339", "rfc3339nano"];
    choice(
        text,
        &Vec::from_iter(names.into_iter().zip([Epoch, Millis, Nanos, Iso8601, Rfc3339, Rfc3339Nano])),
    )
}

pub(crate) fn stacktrace_level(text: &str) -> Result<String, String> {
    choice(text, &[("info", ()), ("error", ()), ("panic", ())]).map(|()| text.into())
}
