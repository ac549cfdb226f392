//! Flag values. An error says what would be right.

use std::ops::RangeInclusive;

use crate::endpoints::Address;

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

/// As Go reads it: `0x10`, `0b11`, `0o17`, `017` and `1_000` too.
pub(super) fn integer(text: &str) -> Result<i64, String> {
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

pub(super) fn ranged(text: &str, range: RangeInclusive<i64>) -> Result<i64, String> {
    let number = integer(text).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
}

pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        format!("use one of {}", choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", "))
    })
}

pub(super) fn optional(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

pub(super) fn required(text: &str) -> Result<String, String> {
    optional(text).ok_or_else(|| "give a value, or leave the flag out".into())
}

pub(super) fn name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && label.trim_matches('-') == label && label.bytes().all(is_allowed)
    };
    match text.len() <= 253 && text.split('.').all(is_label) {
        true => Ok(text.into()),
        false => Err("use one name of lower-case letters, digits, '-' and '.'".into()),
    }
}

pub(super) fn domain(text: &str) -> Result<Option<String>, String> {
    optional(text).map(|text| name(text.trim_matches('.'))).transpose()
}

pub(super) fn address(text: &str) -> Result<Option<Address>, String> {
    if matches!(text, "" | "0") {
        return Ok(None);
    }
    let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or("use HOST:PORT, :PORT, or 0")?;
    Ok(Some(Address { host: optional(host.trim_matches(['[', ']'])), port }))
}
