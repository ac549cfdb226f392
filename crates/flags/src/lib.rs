//! The operator's flags, declared once for the operator, `doctor`, `--help` and `docs/flags.md`.
//!
//! They have the syntax of Go's `flag` package, which is turned into clap's before clap reads them.

mod options;
mod usage;
mod value;

use std::error::Error;

use clap::{CommandFactory, Parser};
pub use options::{CertSource, Jobs, Logs, Options, Process, Webhook};
pub use usage::help;
pub use value::{Address, LogFormat, LogLevel, TimeFormat};

pub enum Request {
    Run(Box<Options>),
    Help,
    Version,
}

pub fn parse(args: &[String]) -> Result<Request, String> {
    // Go would ignore it, but a mistyped subcommand must not start an operator on someone's cluster.
    if let Some(word) = args.first().filter(|first| !first.is_empty() && !first.starts_with('-')) {
        return Err(format!("unknown command {word:?}"));
    }
    let (flags, ignored) = split(args);
    let mut words = Vec::new();
    for (name, value) in flags {
        match name {
            "h" | "help" => return Ok(Request::Help),
            "version" => return Ok(Request::Version),
            _ => words.push(checked(name, value)?),
        }
    }
    let options = Options { ignored: ignored.into(), ..read(&words).map_err(|error| error.to_string())? };
    if options.process.kinds().is_empty() {
        return Err("-enable-scheme names only mxjob, which is not served: name another kind too".into());
    }
    if options.webhook.ca_lifetime < options.webhook.leaf_lifetime {
        return Err("-ca-lifetime-seconds must be at least -cert-lifetime-seconds".into());
    }
    Ok(Request::Run(Box::new(options)))
}

/// For the arguments of an operator of any version: a flag that this one would refuse is left out.
pub fn parse_known(args: &[String]) -> Option<Options> {
    let words = split(args).0.into_iter().filter_map(|(name, value)| checked(name, value).ok());
    read(&Vec::from_iter(words)).ok()
}

fn read(words: &[String]) -> Result<Options, clap::Error> {
    Options::try_parse_from(words)
}

/// Whether the flag is a boolean, if it exists.
fn is_boolean(name: &str) -> Option<bool> {
    Options::command().get_arguments().find(|flag| flag.get_long() == Some(name)).map(usage::is_boolean)
}

/// Each flag's name and value, and what follows the point where Go stops parsing.
fn split(mut args: &[String]) -> (Vec<(&str, Option<&str>)>, &[String]) {
    let mut flags = Vec::new();
    while let Some(argument) = args.first().filter(|argument| argument.len() > 1 && argument.starts_with('-'))
    {
        args = &args[1..];
        if argument == "--" {
            break;
        }
        let text = argument.strip_prefix("--").unwrap_or(&argument[1..]);
        let takes_next = match is_boolean(text) {
            Some(is_boolean) => !is_boolean,
            None => args.first().is_some_and(|next| !next.starts_with('-')),
        };
        flags.push(match text.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None if takes_next => (text, args.split_off_first().map(String::as_str)),
            None => (text, None),
        });
    }
    (flags, args)
}

/// One flag in clap's syntax, or Go's words for what is wrong with it.
fn checked(name: &str, value: Option<&str>) -> Result<String, String> {
    let value = match (is_boolean(name), value) {
        (None, _) => return Err(format!("flag provided but not defined: -{}", name.escape_debug())),
        (Some(false), None) => return Err(format!("flag needs an argument: -{name}")),
        (_, value) => value.unwrap_or("true"),
    };
    let word = format!("--{name}={value}");
    match read(std::slice::from_ref(&word)) {
        Ok(_) => Ok(word),
        Err(error) => {
            let cure = error.source().map_or_else(|| error.kind().to_string(), ToString::to_string);
            Err(format!("invalid value {value:?} for flag -{name}: {cure}"))
        }
    }
}

#[cfg(test)]
mod tests;
