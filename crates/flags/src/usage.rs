//! `--help` and `docs/flags.md`.

use clap::{Arg, CommandFactory};

use crate::options::Options;

const WIDTH: usize = 100;

const INTRODUCTION: &str = "\
Runs Kubeflow training jobs (kubeflow.org/v1) on Kubernetes.

Usage:
  training-operator [FLAGS]         run the operator
  training-operator COMMAND ...     work with jobs; `training-operator help` describes the commands
  training-operator --help | --version

Commands:
  submit, validate, render, list, status, logs, stacks, wait, suspend, resume, restart, rerun, delete, doctor, completions
";

const VARIABLES: [(&str, &str); 6] = [
    (
        "MY_POD_NAMESPACE",
        "The operator's namespace. Without it, the Secret and the Service are in `kubeflow`, and the Lease is \
         in the namespace of the kubeconfig or service account.",
    ),
    (
        "MY_POD_NAME",
        "The operator's pod, for `--agent-image=self`, the Lease's holder and Events. Without it, the host name.",
    ),
    ("KUBEFLOW_NAMESPACE", "The default of `--namespace`."),
    ("CUSTOM_CLUSTER_DOMAIN", "Follows `.svc` in the host names of `TF_CONFIG`."),
    ("KUBECONFIG", "The default of `--kubeconfig`."),
    ("HTTPS_PROXY", "A proxy for the API server, unless `NO_PROXY` names it or it is on loopback."),
];

/// What `--help` and the manual say of one flag.
struct Flag {
    section: String,
    synopsis: String,
    default: Option<String>,
    help: String,
}

pub(crate) fn is_boolean(flag: &Arg) -> bool {
    flag.get_value_names().is_some_and(|names| names == ["BOOL"])
}

fn flags() -> Vec<Flag> {
    let describe = |flag: &Arg| {
        let (name, value) = (flag.get_long()?, flag.get_value_names()?.first()?);
        Some(Flag {
            section: flag.get_help_heading()?.into(),
            synopsis: if is_boolean(flag) { format!("--{name}") } else { format!("--{name}={value}") },
            default: flag.get_default_values().first().map(|text| text.to_string_lossy().into()),
            // clap drops the last full stop.
            help: format!("{}.", flag.get_help()?),
        })
    };
    Options::command().get_arguments().filter_map(describe).collect()
}

pub fn help() -> String {
    let mut text = String::from(INTRODUCTION);
    for section in flags().chunk_by(|a, b| a.section == b.section) {
        text += &format!("\n{}:\n", section[0].section);
        for Flag { synopsis, default, help, .. } in section {
            let default = default.as_ref().map(|text| format!(" (default {text})")).unwrap_or_default();
            text += &format!("  {synopsis}{default}\n{}", paragraph(help));
        }
    }
    text += "\nEnvironment:\n";
    for (name, help) in VARIABLES {
        text += &format!("  {name}\n{}", paragraph(help));
    }
    text
}

fn paragraph(help: &str) -> String {
    const INDENT: &str = "     ";
    let mut lines = vec![String::from(INDENT)];
    for word in help.replace('`', "").split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{INDENT} {word}")),
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFACE: &str = "\
<!-- Generated from crates/flags by `make generate`. -->

# Flags

The operator takes every flag of the Kubeflow Training Operator v1.7 to v1.9, in Go's syntax:

- `-name` is `--name`. A value follows `=` or is the next argument, and the last repeat wins.
- A boolean takes a value only after `=`: `--leader-elect=false`.
- Parsing stops at `--` or at the first argument that is no flag, and the operator logs what it ignores.
  Such a word is a [command](cli.md) if it comes first, or after nothing but `--kubeconfig` and `--namespace`.

With no arguments, on a terminal and outside a pod, the binary prints its help and starts no operator.
`--help` lists the flags and `--version` prints the version. The exit code is 0 after SIGTERM or SIGINT,
1 if the start fails or the Lease is lost, and 2 for a bad flag. Logs go to standard error.
";

    fn markdown() -> String {
        let mut page = String::from(PREFACE);
        for section in flags().chunk_by(|a, b| a.section == b.section) {
            page += &format!("\n## {}\n\n| Flag | Default | Meaning |\n|---|---|---|\n", section[0].section);
            for Flag { synopsis, default, help, .. } in section {
                let default = default.as_ref().map(|text| format!("`{text}`")).unwrap_or_default();
                page += &format!("| `{synopsis}` | {default} | {help} |\n");
            }
        }
        page += "\n## Environment\n\n| Variable | Meaning |\n|---|---|\n";
        for (name, help) in VARIABLES {
            page += &format!("| `{name}` | {help} |\n");
        }
        page
    }

    #[test]
    fn the_manual_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/flags.md");
        if std::env::var_os("UPDATE").is_some() {
            std::fs::write(path, markdown()).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == markdown(), "{path} is stale: run make generate");
    }
}
