//! YAML and JSON as kubectl reads them, keeping the line of every field.

use std::collections::BTreeMap;
use std::{fmt, thread};

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, Spanned};

const MAX_DEPTH: usize = 64;
/// The parser recurses with large frames, so `MAX_DEPTH` must not depend on the caller's stack.
const STACK_BYTES: usize = 32 << 20;
const MAX_ALIASES: usize = 10_000;
/// What all aliases together may stand for.
const MAX_REPEATED_VALUES: usize = 100_000;
const MAX_VALUES: usize = 1_000_000;

pub(super) struct Parsed {
    pub documents: Vec<Document>,
    /// The first key that stands twice in one mapping. kubectl takes the last value without a word.
    pub repeated_key: Option<Complaint>,
}

#[derive(Debug)]
pub(super) struct Complaint {
    pub line: Option<u64>,
    pub message: String,
}

pub(super) struct Document {
    pub value: Value,
    pub lines: Lines,
}

/// Where a value starts, and where its fields or items do.
#[derive(Default)]
pub(super) struct Lines {
    line: Option<u64>,
    children: BTreeMap<String, Lines>,
}

impl Lines {
    /// Stays here if there is no such child.
    pub(super) fn child(&self, key: &str) -> &Lines {
        self.children.get(key).unwrap_or(self)
    }

    /// The line of a field such as `a.b[key].c[0]`, or else of what should hold it.
    pub(super) fn nearest(&self, field: &str) -> Option<u64> {
        let (mut here, mut rest) = (self, field);
        while !rest.is_empty() {
            let (key, after) = match rest.strip_prefix('[') {
                Some(inner) => inner.split_once(']').unwrap_or((inner, "")),
                None => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            };
            let Some(child) = here.children.get(key) else { break };
            (here, rest) = (child, after.strip_prefix('.').unwrap_or(after));
        }
        here.line
    }
}

pub(super) fn documents(text: &str) -> Result<Parsed, Complaint> {
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || parse(text));
        let parser =
            parser.map_err(|error| Complaint { line: None, message: format!("cannot parse: {error}") })?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(text: &str) -> Result<Parsed, Complaint> {
    let repeated_key = match read(text, DuplicateKeyPolicy::Error) {
        Ok(documents) => return Ok(Parsed { documents, repeated_key: None }),
        Err(error) => match error.without_snippet() {
            Error::DuplicateMappingKey { key, location } => Complaint {
                line: Some(location.line()),
                message: format!(
                    "{:?} is given twice; the last value counts",
                    key.as_deref().unwrap_or_default()
                ),
            },
            Error::Budget { .. } => return Err(complain(&error, text)),
            _ => return json_stream(text).ok_or_else(|| complain(&error, text)),
        },
    };
    let documents = read(text, DuplicateKeyPolicy::LastWins).map_err(|error| complain(&error, text))?;
    Ok(Parsed { documents, repeated_key: Some(repeated_key) })
}

fn read(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Document>, Box<Error>> {
    let options = serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        legacy_octal_numbers: true,
        strict_indentation: false,
        bom_inside_document_as_content: true,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPEATED_VALUES },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            max_merge_keys: MAX_ALIASES,
            max_nodes: MAX_VALUES,
            max_events: 3 * MAX_VALUES,
            max_documents: MAX_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<Spanned<Document>> = serde_saphyr::from_multiple_with_options(text, options)?;
    Ok(documents.into_iter().map(placed).filter(|document| !document.value.is_null()).collect())
}

/// JSON objects one after another, as `jq` writes them, are not YAML. Each gets the line that it starts on.
fn json_stream(text: &str) -> Option<Parsed> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Map<String, Value>>();
    let (mut documents, mut line, mut start) = (Vec::new(), 1, 0);
    while let Some(object) = stream.next() {
        let value = Value::Object(object.ok()?);
        let piece = &text[start..stream.byte_offset()];
        let newlines = |text: &str| text.matches('\n').count() as u64;
        let first = line + newlines(piece) - newlines(piece.trim_start());
        documents.push(Document { value, lines: Lines { line: Some(first), ..Lines::default() } });
        (line, start) = (line + newlines(piece), stream.byte_offset());
    }
    Some(Parsed { documents, repeated_key: None })
}

fn complain(error: &Error, text: &str) -> Complaint {
    let line = error.location().map(|location| location.line());
    let mut cause = error.without_snippet();
    while let Error::AliasError { error, .. } = cause {
        cause = error.without_snippet();
    }
    let message = match cause {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("nested deeper than {MAX_DEPTH} levels")
        }
        Error::Budget { breach: BudgetBreach::Aliases { .. } | BudgetBreach::MergeKeys { .. }, .. } => {
            format!("more than {MAX_ALIASES} aliases; split the file")
        }
        Error::AliasReplayLimitExceeded { .. } => {
            format!("aliases repeat more than {MAX_REPEATED_VALUES} values")
        }
        Error::Budget { .. } => format!("more than {MAX_VALUES} values; split the file"),
        other => {
            let reason = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            format!("not valid YAML or JSON: {reason}{}", hint(text, line.unwrap_or(0)))
        }
    };
    Complaint { line, message }
}

/// Two causes that the parser's words do not show. It may stumble a line after them.
fn hint(text: &str, line: u64) -> &'static str {
    let near: String = text.lines().skip(line.saturating_sub(2) as usize).take(2).collect();
    if near.contains('\u{a0}') {
        "; replace the no-break space (U+00A0) on this line or the one before"
    } else if near.contains("{{") {
        "; if this is a template, render it first"
    } else {
        ""
    }
}

fn placed(spanned: Spanned<Document>) -> Document {
    let mut document = spanned.value;
    document.lines.line = Some(spanned.defined.line());
    document
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor)
    }
}

struct DocumentVisitor;

fn scalar<E>(value: impl Into<Value>) -> Result<Document, E> {
    Ok(Document { value: value.into(), lines: Lines::default() })
}

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Document, E> {
        scalar(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Document, E> {
        scalar(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Document, E> {
        scalar(value)
    }

    /// kubectl sends `2.0` as `2`.
    fn visit_f64<E>(self, value: f64) -> Result<Document, E> {
        if value.fract() == 0.0 && value.abs() < 1e18 { scalar(value as i64) } else { scalar(value) }
    }

    fn visit_str<E>(self, value: &str) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Document, A::Error> {
        let (mut items, mut lines) = (Vec::new(), Lines::default());
        while let Some(item) = access.next_element()?.map(placed) {
            lines.children.insert(items.len().to_string(), item.lines);
            items.push(item.value);
        }
        Ok(Document { value: items.into(), lines })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Document, A::Error> {
        let (mut fields, mut lines) = (Map::new(), Lines::default());
        while let Some((key, mut field)) = access.next_entry::<Spanned<String>, Document>()? {
            field.lines.line = Some(key.defined.line());
            lines.children.insert(key.value.clone(), field.lines);
            fields.insert(key.value, field.value);
        }
        Ok(Document { value: fields.into(), lines })
    }
}
