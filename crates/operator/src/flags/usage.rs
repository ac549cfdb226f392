//! `--help` and `docs/flags.md`.

use super::table::{FLAGS, Flag};

const WIDTH: usize = 100;

const INTRODUCTION: &str = "\
Runs Kubeflow training jobs (kubeflow.org/v1) on Kubernetes.

Usage:
  training-operator [FLAGS]         run the operator
  training-operator COMMAND ...     work with jobs; `training-operator help` describes the commands
  training-operator --help | --version

Commands:
  validate, render, list, status, logs, wait, suspend, resume, doctor, completions
";

const VARIABLES: [(&str, &str); 5] = [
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
];

pub(crate) fn help() -> String {
    let mut text = String::from(INTRODUCTION);
    for (section, flags) in FLAGS {
        text += &format!("\n{section}:\n");
        for flag in *flags {
            let default =
                if flag.default.is_empty() { String::new() } else { format!(" (default {})", flag.default) };
            text += &format!("  {}{default}\n{}", synopsis(flag), paragraph(flag.help));
        }
    }
    text += "\nEnvironment:\n";
    for (name, help) in VARIABLES {
        text += &format!("  {name}\n{}", paragraph(help));
    }
    text
}

fn synopsis(flag: &Flag) -> String {
    if flag.is_boolean() { format!("--{}", flag.name) } else { format!("--{}={}", flag.name, flag.value) }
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
<!-- Generated from crates/operator/src/flags by `make generate`. -->

# Flags

The operator takes every flag of the Kubeflow Training Operator v1.7 to v1.9, in Go's syntax:

- `-name` is `--name`. A value follows `=` or is the next argument, and the last repeat wins.
- A boolean takes a value only after `=`: `--leader-elect=false`.
- Parsing stops at `--` or at the first argument that is no flag, and the operator logs what it ignores.
  Such a word is a [command](cli.md) if it comes first, or after nothing but `--kubeconfig` and `--namespace`.

`--help` lists the flags and `--version` prints the version. The exit code is 0 after SIGTERM or SIGINT,
1 if the start fails or the Lease is lost, and 2 for a bad flag. Logs go to standard error.
";

    fn markdown() -> String {
        let mut page = String::from(PREFACE);
        for (section, flags) in FLAGS {
            page += &format!("\n## {section}\n\n| Flag | Default | Meaning |\n|---|---|---|\n");
            for flag in *flags {
                let default =
                    if flag.default.is_empty() { String::new() } else { format!("`{}`", flag.default) };
                page += &format!("| `{}` | {default} | {} |\n", synopsis(flag), flag.help);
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

    #[test]
    fn the_listed_commands_exist() {
        let commands = INTRODUCTION.lines().last().unwrap().split(',').map(str::trim);
        for command in commands {
            assert!(training_cli::handles(&[command]), "{command}");
        }
    }
}
