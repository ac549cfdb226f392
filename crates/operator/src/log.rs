//! Logs in zap's two formats, so that existing log pipelines keep parsing them.

mod line;

use std::io::Write;

use jiff::Timestamp;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use training_flags::{LogFormat, LogLevel, Logs, TimeFormat};

use line::{Fields, Line};

pub(crate) fn init(options: &Logs) {
    let (encoder, level) = match options.development {
        true => (LogFormat::Console, LogLevel::Debug),
        false => (LogFormat::Json, LogLevel::Info),
    };
    let (ours, libraries) = match options.level.unwrap_or(level) {
        LogLevel::Off => (LevelFilter::OFF, LevelFilter::OFF),
        LogLevel::Error => (LevelFilter::ERROR, LevelFilter::ERROR),
        LogLevel::Info => (LevelFilter::INFO, LevelFilter::ERROR),
        LogLevel::Debug => (LevelFilter::DEBUG, LevelFilter::ERROR),
        LogLevel::Trace => (LevelFilter::TRACE, LevelFilter::ERROR),
        LogLevel::WithLibraries => (LevelFilter::TRACE, LevelFilter::DEBUG),
    };
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("training_", ours)
        // It logs a reply that it cannot decode in full, even a Secret.
        .with_target("kube_client", libraries.min(LevelFilter::ERROR));
    let zap = Zap { encoder: options.format.unwrap_or(encoder), time: options.time };
    // This fails only on a second call, which leaves the first subscriber at work.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(zap).with(filter));
}

struct Zap {
    encoder: LogFormat,
    time: TimeFormat,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Zap {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(outer) = span.extensions().get::<Fields>() {
                fields.inherit(outer);
            }
        }
        event.record(&mut fields);
        let metadata = event.metadata();
        let line =
            Line { time: Timestamp::now(), level: *metadata.level(), target: metadata.target(), fields };
        // There is nowhere to report that the log cannot be written.
        let _ = std::io::stderr().write_all(line.encode(self.encoder, self.time).as_bytes());
    }
}
