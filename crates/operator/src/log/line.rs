//! One log line.

use std::fmt::Debug;

use jiff::Timestamp;
use serde_json::Value;
use tracing::Level;
use tracing::field::{Field, Visit};
use training_flags::{LogFormat, TimeFormat};

fn encode_time(format: TimeFormat, time: Timestamp) -> Value {
    let micros = time.as_microsecond() as f64;
    match format {
        TimeFormat::Epoch => (micros / 1e6).into(),
        TimeFormat::Millis => (micros / 1e3).into(),
        TimeFormat::Nanos => (time.as_nanosecond() as i64).into(),
        TimeFormat::Iso8601 => format!("{time:.3}").into(),
        TimeFormat::Rfc3339 => format!("{time:.0}").into(),
        TimeFormat::Rfc3339Nano => time.to_string().into(),
    }
}

#[derive(Default)]
pub(super) struct Fields {
    message: String,
    pairs: Vec<(&'static str, Value)>,
}

impl Fields {
    pub(super) fn inherit(&mut self, outer: &Fields) {
        for (name, value) in &outer.pairs {
            self.set(name, value.clone());
        }
    }

    fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        match value.into() {
            Value::String(text) if name == "message" => self.message = text,
            value => {
                self.pairs.retain(|(other, _)| *other != name);
                self.pairs.push((name, value));
            }
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }
}

pub(super) struct Line<'a> {
    pub(super) time: Timestamp,
    pub(super) level: Level,
    pub(super) target: &'a str,
    pub(super) fields: Fields,
}

impl Line<'_> {
    pub(super) fn encode(self, encoder: LogFormat, time: TimeFormat) -> String {
        let Fields { message, pairs } = self.fields;
        let time = encode_time(time, self.time);
        // zap has no level below debug.
        let level = self.level.min(Level::DEBUG).as_str();
        let logger = self.target.trim_start_matches("training_").replace("::", ".");
        let line = match encoder {
            LogFormat::Json => {
                let level = level.to_ascii_lowercase();
                let head = [
                    ("level", level.into()),
                    ("ts", time),
                    ("logger", logger.into()),
                    ("msg", message.into()),
                ];
                object(head.iter().chain(&pairs), "")
            }
            LogFormat::Console => {
                let time = time.as_str().map_or_else(|| time.to_string(), String::from);
                let context =
                    if pairs.is_empty() { String::new() } else { format!("\t{}", object(pairs.iter(), " ")) };
                format!("{time}\t{level}\t{logger}\t{}{context}", escape_controls(message))
            }
        };
        line + "\n"
    }
}

fn object<'a>(pairs: impl Iterator<Item = &'a (&'static str, Value)>, space: &str) -> String {
    let pairs: Vec<_> = pairs.map(|(name, value)| format!("\"{name}\":{space}{value}")).collect();
    // JSON lets DEL and the C1 controls through, and terminals act on them.
    escape_controls(format!("{{{}}}", pairs.join(&format!(",{space}"))))
}

/// A job's text can neither forge a line nor steer a terminal.
fn escape_controls(text: String) -> String {
    if !text.contains(char::is_control) {
        return text;
    }
    text.chars().map(|c| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(message: &str, encoder: LogFormat, time: TimeFormat) -> String {
        let mut fields = Fields::default();
        fields.set("message", message);
        fields.set("job", "owl\u{9b}");
        fields.set("pods", 3);
        let at = Timestamp::new(1_700_000_000, 250_000_000).unwrap();
        Line { time: at, level: Level::TRACE, target: "training_controller::pass", fields }
            .encode(encoder, time)
    }

    #[test]
    fn both_formats_are_zaps_and_keep_text_on_one_line() {
        assert_eq!(
            encode("a\nb", LogFormat::Console, TimeFormat::Rfc3339),
            "2023-11-14T22:13:20Z\tDEBUG\tcontroller.pass\ta\\u000ab\t{\"job\": \"owl\\u009b\", \"pods\": 3}\n"
        );
        assert_eq!(
            encode("a\nb", LogFormat::Json, TimeFormat::Epoch).trim_end(),
            r#"{"level":"debug","ts":1700000000.25,"logger":"controller.pass","msg":"a\nb","job":"owl\u009b","pods":3}"#
        );
    }

    #[test]
    fn every_time_encoding() {
        use TimeFormat::*;
        let lines = [Epoch, Millis, Nanos, Iso8601, Rfc3339, Rfc3339Nano]
            .map(|time| encode("", LogFormat::Console, time));
        let times = lines.map(|line| line.split('\t').next().unwrap().to_string());
        let expected = "1700000000.25 1700000000250.0 1700000000250000000 \
                        2023-11-14T22:13:20.250Z 2023-11-14T22:13:20Z 2023-11-14T22:13:20.25Z";
        assert_eq!(times.join(" "), expected);
    }
}
