//! Errors and warnings in Kubernetes' field-error form.

use std::fmt::{self, Debug, Display};

use serde::Deserialize;

use crate::text;

/// Errors past this many are only counted in a message.
const ERRORS_SHOWN: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    /// As in `spec.tfReplicaSpecs[PS].template.spec.containers[0].image`.
    pub path: String,
    /// The error's type, with the offending value.
    pub(crate) problem: String,
    detail: String,
    /// The controller can run a stored job in spite of it.
    pub(crate) only_for_admission: bool,
}

impl FieldError {
    /// All of it but the path.
    pub fn complaint(&self) -> String {
        if self.detail.is_empty() {
            self.problem.clone()
        } else {
            format!("{}: {}", self.problem, self.detail)
        }
    }

    pub(crate) fn only_for_admission(&mut self) {
        self.only_for_admission = true;
    }
}

impl Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.complaint())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Review {
    pub errors: Vec<FieldError>,
    pub warnings: Vec<String>,
}

impl Review {
    /// All errors on one line, as the API server joins them.
    pub fn message(&self) -> String {
        let mut errors: Vec<String> =
            self.errors.iter().take(ERRORS_SHOWN).map(FieldError::to_string).collect();
        if self.errors.len() > ERRORS_SHOWN {
            errors.push(format!("and {} more", self.errors.len() - ERRORS_SHOWN));
        }
        match errors.as_slice() {
            [only] => only.clone(),
            _ => format!("[{}]", errors.join(", ")),
        }
    }

    pub(crate) fn add(&mut self, path: impl Display, problem: &str, detail: impl Display) -> &mut FieldError {
        let one_line = |text: &str| text::head(text).replace('\n', " ");
        self.errors.push_mut(FieldError {
            path: one_line(&path.to_string()),
            problem: one_line(problem),
            detail: one_line(&detail.to_string()),
            only_for_admission: false,
        })
    }

    pub(crate) fn required(&mut self, path: impl Display, detail: impl Display) -> &mut FieldError {
        self.add(path, "Required value", detail)
    }

    pub(crate) fn forbidden(&mut self, path: impl Display, detail: impl Display) -> &mut FieldError {
        self.add(path, "Forbidden", detail)
    }

    pub(crate) fn invalid(
        &mut self,
        path: impl Display,
        value: impl Debug,
        detail: impl Display,
    ) -> &mut FieldError {
        self.add(path, &format!("Invalid value: {value:?}"), detail)
    }

    pub(crate) fn duplicate(
        &mut self,
        path: impl Display,
        value: &str,
        detail: impl Display,
    ) -> &mut FieldError {
        self.add(path, &format!("Duplicate value: {value:?}"), detail)
    }

    pub(crate) fn unsupported(
        &mut self,
        path: impl Display,
        value: &str,
        choices: &[&str],
    ) -> &mut FieldError {
        let choices: Vec<String> = choices.iter().map(|choice| format!("{choice:?}")).collect();
        self.add(
            path,
            &format!("Unsupported value: {value:?}"),
            format!("supported values: {}", choices.join(", ")),
        )
    }

    pub(crate) fn at_least(&mut self, path: &str, value: Option<impl Into<i64>>, least: i64) {
        if let Some(value) = value.map(Into::into).filter(|value| *value < least) {
            self.invalid(path, value, format!("must be at least {least}"));
        }
    }

    pub(crate) fn warn(&mut self, path: impl Display, text: impl Display) {
        self.warnings.push(text::head(&format!("{path}: {text}")).replace('\n', " "));
    }

    /// Decodes the JSON found at `path`, or records why not.
    pub(crate) fn decode<'a, T: Deserialize<'a>>(&mut self, path: impl Display, json: &'a str) -> Option<T> {
        // Tracking the path costs allocations, so only a second attempt does it.
        if let Ok(value) = serde_json::from_str(json) {
            return Some(value);
        }
        let error =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json)).err()?;
        let path = match error.path().to_string().as_str() {
            "." | "?" => path.to_string(),
            below => format!("{path}.{below}"),
        };
        let detail = error.inner().to_string();
        self.add(path, "Invalid value", detail.rsplit_once(" at line ").map_or(&*detail, |(start, _)| start));
        None
    }
}
