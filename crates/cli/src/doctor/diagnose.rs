//! From facts to findings. Each fault is reported once, at its cause.

mod admission;
mod job_sets;
mod kueue;
mod network;
mod operator;
mod supervisors;
mod webhook;

use kube::ResourceExt;
use serde::Serialize;
use training_api::Kind;

use super::facts::{Facts, Operator, Seen};
use crate::cluster::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Ok,
    Skipped,
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub subject: String,
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    /// A command that ends the fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
    /// A command that shows more, where no command is sure to cure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub look: Option<String>,
}

impl Finding {
    fn cure(self, command: String) -> Finding {
        Finding { cure: Some(command), ..self }
    }

    fn look(self, command: String) -> Finding {
        Finding { look: Some(command), ..self }
    }
}

/// The name of a check, which makes its findings.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn at(self, level: Level, message: impl Into<String>) -> Finding {
        Finding {
            subject: String::new(),
            check: self.0,
            level,
            message: message.into(),
            cure: None,
            look: None,
        }
    }

    fn ok(self, message: impl Into<String>) -> Finding {
        self.at(Level::Ok, message)
    }

    fn skipped(self, message: impl Into<String>) -> Finding {
        self.at(Level::Skipped, message)
    }

    fn warning(self, message: impl Into<String>) -> Finding {
        self.at(Level::Warning, message)
    }

    fn problem(self, message: impl Into<String>) -> Finding {
        self.at(Level::Problem, message)
    }

    /// Judges a fact, or says why it is not known.
    fn given<'a, T>(self, fact: &'a Seen<T>, judge: impl FnOnce(&'a T) -> Finding) -> Finding {
        fact.as_ref().map_or_else(|reason| self.skipped(reason), judge)
    }
}

pub(super) fn diagnose(facts: &Facts, shell: &Shell) -> Vec<Finding> {
    let about = |subject: String, findings: Vec<Finding>| {
        findings.into_iter().map(move |finding| Finding { subject: subject.clone(), ..finding })
    };
    let mut findings = Vec::new();
    for found in &facts.operators {
        let mut own = operator::check(found, facts, shell);
        own.extend(webhook::check(found, facts.now, shell));
        own.extend(supervisors::check(found, shell));
        own.extend(kueue::check(&found.setup, facts));
        findings.extend(about(format!("Operator {}/{}", found.setup.namespace, found.setup.name), own));
    }
    let mut shared: Vec<Finding> = operator::census(facts, shell).into_iter().collect();
    shared.extend(operator::mpi_operator(facts, shell));
    shared.extend(job_sets::check(facts));
    shared.extend(admission::check(facts, shell));
    findings.extend(about("Cluster".into(), shared));
    findings
}

/// Writes commands that reach the same cluster as `doctor` did.
pub(super) struct Shell {
    kubectl: String,
    helm: String,
}

impl Shell {
    pub(super) fn new(target: &Target) -> Shell {
        let command = |program: &str, context_flag: &str| {
            let file = target
                .kubeconfig
                .iter()
                .map(|path| format!(" --kubeconfig {}", quote(&path.to_string_lossy())));
            let context = target.context.iter().map(|name| format!(" {context_flag} {}", quote(name)));
            std::iter::once(program.to_string()).chain(file).chain(context).collect()
        };
        Shell { kubectl: command("kubectl", "--context"), helm: command("helm", "--kube-context") }
    }

    fn kubectl(&self, words: &[&str]) -> String {
        words.iter().fold(self.kubectl.clone(), |line, word| format!("{line} {}", quote(word)))
    }

    fn kubectl_at(&self, operator: &Operator, words: &[&str]) -> String {
        self.kubectl(&[&["-n", &operator.setup.namespace], words].concat())
    }

    fn logs(&self, operator: &Operator) -> String {
        self.kubectl_at(
            operator,
            &["logs", &format!("deployment/{}", operator.setup.name), "--all-pods", "--tail=30"],
        )
    }

    /// For a checkout of this project. Only these kinds, since another's CRD may be foreign.
    fn apply_crds(&self, kinds: &[Kind]) -> String {
        let apply = self.kubectl(&["apply", "--server-side", "--force-conflicts"]);
        kinds.iter().fold(apply, |line, kind| format!("{line} -f {}", kind.crd_file()))
    }

    /// Restores every object of the installation from where it came.
    fn reapply(&self, operator: &Operator) -> String {
        let apply = self.kubectl(&["apply", "--server-side", "--force-conflicts"]);
        match helm_release(operator) {
            Some(release) => format!(
                "{} get manifest {} -n {} | {apply} --field-manager=helm -f -",
                self.helm,
                quote(release),
                quote(&operator.setup.namespace)
            ),
            None => {
                format!("{apply} -k \"${{OVERLAY:?set it to the kustomize folder that you install from}}\"")
            }
        }
    }
}

fn helm_release(operator: &Operator) -> Option<&String> {
    operator.deployment.annotations().get("meta.helm.sh/release-name")
}

/// Keeps a word from the cluster one word in a POSIX shell.
fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:,".contains(c)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `a, b, c and 4 more`.
fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 7;
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

#[cfg(test)]
mod tests;
