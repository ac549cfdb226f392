//! Finds the jobs in files and judges them as a cluster would.

mod classify;
mod metadata;
mod parse;
mod runtime;
mod schema;
mod source;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use training_api::Kind;
use training_plan::{FieldError, GangScheduler, Settings};

use self::classify::{Class, classify};
use self::parse::{Document, Lines};
pub(crate) use self::source::read as read_text;
use crate::terminal::{BAD, BOLD, BUSY, FAINT, clean, paint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Error,
    Warning,
    /// It changes no exit code.
    Note,
}

#[derive(Debug, Serialize)]
pub(crate) struct Remark {
    pub file: String,
    pub line: Option<u64>,
    pub severity: Severity,
    /// Empty when the remark is about the file as a whole.
    pub field: String,
    pub message: String,
}

impl Remark {
    /// In the form that editors and CI systems link to the line.
    pub(crate) fn display(&self) -> String {
        let place = self.line.map_or(self.file.clone(), |line| format!("{}:{line}", self.file));
        let severity = match self.severity {
            Severity::Error => paint(BAD, "error"),
            Severity::Warning => paint(BUSY, "warning"),
            Severity::Note => paint(FAINT, "note"),
        };
        let field = if self.field.is_empty() { String::new() } else { format!("{}: ", clean(&self.field)) };
        format!("{}: {severity}: {field}{}\n", paint(BOLD, place), clean(&self.message))
    }
}

/// What is wrong with one field.
#[derive(Debug, PartialEq, Eq)]
struct Fault {
    field: String,
    message: String,
}

impl From<&FieldError> for Fault {
    fn from(error: &FieldError) -> Fault {
        Fault { field: error.path.clone(), message: error.complaint() }
    }
}

#[derive(Default)]
pub(crate) struct Checked {
    /// The valid jobs, as the cluster would store them.
    pub valid: Vec<(Kind, Value)>,
    pub invalid: usize,
    /// Trainer's runtimes that name this operator, valid or not.
    pub runtimes: usize,
    /// Objects of other kinds.
    pub others: usize,
    pub remarks: Vec<Remark>,
    schemas: schema::Schemas,
    is_of_templates: bool,
}

/// Fails only when a path cannot be read. Whatever is wrong inside a file is a remark.
pub(crate) fn check(paths: &[PathBuf]) -> anyhow::Result<Checked> {
    check_files(paths, Checked::default())
}

/// A template may lack what flags supply, so admission's rules wait for the job that is made from it.
pub(crate) fn check_template(path: &Path) -> anyhow::Result<Checked> {
    check_files(&[path.into()], Checked { is_of_templates: true, ..Checked::default() })
}

fn check_files(paths: &[PathBuf], mut checked: Checked) -> anyhow::Result<Checked> {
    for path in source::expand(paths)? {
        let name = source::name(&path);
        match source::read(&path)? {
            Ok(text) => checked.add_text(&name, &text),
            Err(reason) => checked.remark(&name, None, Severity::Error, "", reason),
        }
    }
    let is_empty =
        checked.valid.is_empty() && checked.others + checked.runtimes == 0 && checked.remarks.is_empty();
    anyhow::ensure!(!is_empty, "the input holds no objects");
    Ok(checked)
}

/// `name` takes the place of a file's.
pub(crate) fn check_object(name: &str, object: Value) -> Checked {
    let mut checked = Checked::default();
    checked.add_object(name, object, &Lines::default());
    checked
}

impl Checked {
    pub(crate) fn count(&self, severity: Severity) -> usize {
        self.remarks.iter().filter(|remark| remark.severity == severity).count()
    }

    fn remark(&mut self, file: &str, line: Option<u64>, severity: Severity, field: &str, message: String) {
        self.remarks.push(Remark { file: file.into(), line, severity, field: field.into(), message });
    }

    fn add_text(&mut self, file: &str, text: &str) {
        let first = self.remarks.len();
        match parse::documents(text) {
            Err(error) => self.remark(file, error.line, Severity::Error, "", error.message),
            Ok(parsed) => {
                if let Some(repeat) = parsed.repeated_key {
                    self.remark(file, repeat.line, Severity::Warning, "", repeat.message);
                }
                for Document { value, lines } in parsed.documents {
                    self.add_object(file, value, &lines);
                }
            }
        }
        self.remarks[first..].sort_by_key(|remark| remark.line);
    }

    fn add_object(&mut self, file: &str, mut object: Value, lines: &Lines) {
        let (errors, warnings) = match classify(&object) {
            Ok(Class::Other) => return self.others += 1,
            Ok(Class::ForeignJob(why)) => {
                self.others += 1;
                return self.remark(file, lines.nearest("apiVersion"), Severity::Note, "apiVersion", why);
            }
            Ok(Class::List) => return self.add_items(file, object, lines),
            Ok(Class::Runtime) => {
                let (mut errors, mut warnings) = self.judge(Kind::JobSet, &mut runtime::as_job_set(&object));
                errors
                    .iter_mut()
                    .chain(&mut warnings)
                    .for_each(|it| it.field.insert_str(0, "spec.template."));
                self.runtimes += 1;
                (errors, warnings)
            }
            Ok(Class::Job(kind)) => {
                let (errors, warnings) = self.judge(kind, &mut object);
                if errors.is_empty() {
                    self.valid.push((kind, object));
                } else {
                    self.invalid += 1;
                }
                (errors, warnings)
            }
            Err(fault) => (vec![fault], Vec::new()),
        };
        for (severity, faults) in [(Severity::Error, errors), (Severity::Warning, warnings)] {
            for Fault { field, message } in faults {
                self.remark(file, lines.nearest(&field), severity, &field, message);
            }
        }
    }

    fn add_items(&mut self, file: &str, mut list: Value, lines: &Lines) {
        let Value::Array(items) = list["items"].take() else { return };
        let item_kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).unwrap_or_default();
        for (index, mut item) in items.into_iter().enumerate() {
            // Items of a typed list, such as TFJobList, may leave their type to the list.
            if item.is_object() && item.get("kind").is_none() && !item_kind.is_empty() {
                item["kind"] = item_kind.into();
                item["apiVersion"] = list["apiVersion"].clone();
            }
            self.add_object(file, item, lines.child("items").child(&index.to_string()));
        }
    }

    /// The API server's steps in its order: metadata, schema and defaults, then admission.
    fn judge(&mut self, kind: Kind, job: &mut Value) -> (Vec<Fault>, Vec<Fault>) {
        // JobSet's schema is its own project's.
        let mut errors = if kind == Kind::JobSet { Vec::new() } else { self.schemas.conform(kind, job) };
        if self.is_of_templates {
            return (errors, Vec::new());
        }
        errors.extend(metadata::complete(job));
        // Whether the operator has an agent image is for the cluster to say.
        let settings = Arc::new(Settings {
            agent_image: Some("agent".into()),
            makes_workloads: true,
            gang: Some(GangScheduler::Volcano),
            ..Settings::default()
        });
        let review = training_plan::review(kind, job, None, &settings);
        // A field that the schema refused is gone by now, and admission would only report it again.
        let is_new = |new: &Fault| !errors.iter().any(|old| is_within(&new.field, &old.field));
        let found: Vec<Fault> = review.errors.iter().map(Fault::from).filter(is_new).collect();
        errors.extend(found);
        (errors, review.warnings.iter().map(|warning| split_field(warning)).collect())
    }
}

fn is_within(field: &str, outer: &str) -> bool {
    field.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Admission's warnings start with their field.
fn split_field(text: &str) -> Fault {
    match text.split_once(": ") {
        Some((field, message)) if is_within(field, "spec") || is_within(field, "metadata") => {
            Fault { field: field.into(), message: message.into() }
        }
        _ => Fault { field: String::new(), message: text.into() },
    }
}

#[cfg(test)]
mod tests;
