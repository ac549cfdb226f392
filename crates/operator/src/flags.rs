//! The operator's flags, in the syntax of Go's `flag` package, which `docs/flags.md` describes.

mod table;
mod usage;
mod value;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use training_api::{Kind, ServiceMode};
use training_controller::client::Rate;
use training_webhook::{CertSource, Lifetimes};

use crate::endpoints::Address;
use crate::log;
use table::{FLAGS, Flag};
pub(crate) use usage::help;

pub(crate) enum Request {
    Run(Box<Options>),
    Help,
    Version,
}

/// The defaults are in the table, as the text that `--help` shows.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) namespace: Option<String>,
    /// `None` stands for MXJob, which upstream dropped.
    schemes: Vec<Option<Kind>>,
    pub(crate) threads: usize,
    qps: Option<i64>,
    burst: Option<i64>,
    pub(crate) leader_elect: bool,
    pub(crate) election_id: String,
    pub(crate) metrics_address: Option<Address>,
    pub(crate) health_address: Option<Address>,

    pub(crate) gang_scheduler: String,
    pub(crate) agent_image: Option<String>,
    pub(crate) init_image: String,
    pub(crate) init_template_file: PathBuf,
    pub(crate) init_max_tries: Option<u32>,
    pub(crate) delivery_image: String,
    pub(crate) service_mode: Option<ServiceMode>,
    pub(crate) cluster_domain: Option<String>,

    pub(crate) webhook: bool,
    pub(crate) webhook_port: u16,
    pub(crate) webhook_service: String,
    pub(crate) webhook_secret: String,
    pub(crate) webhook_configuration: String,
    pub(crate) webhook_lease: Option<Duration>,
    external_certificates: bool,
    leaf_lifetime: Duration,
    ca_lifetime: Duration,

    pub(crate) log: log::Options,
    /// What follows the point where parsing stopped.
    pub(crate) ignored: Vec<String>,
}

impl Options {
    pub(crate) fn kinds(&self) -> Vec<Kind> {
        let is_enabled = |kind: &Kind| self.schemes.is_empty() || self.schemes.contains(&Some(*kind));
        Kind::ALL.into_iter().filter(is_enabled).collect()
    }

    /// One flag alone gets upstream's default for the other.
    pub(crate) fn rate(&self) -> Option<Rate> {
        let positive = |number: i64| NonZeroU32::new(number.clamp(0, u32::MAX.into()) as u32);
        self.qps.or(self.burst)?;
        let burst = positive(self.burst.unwrap_or(30)).unwrap_or(NonZeroU32::MIN);
        Some(Rate { per_second: positive(self.qps.unwrap_or(20))?, burst })
    }

    pub(crate) fn cert_source(&self) -> CertSource {
        match self.external_certificates {
            true => CertSource::External,
            false => CertSource::Own(Lifetimes { leaf: self.leaf_lifetime, ca: self.ca_lifetime }),
        }
    }
}

pub(crate) fn parse(args: &[String]) -> Result<Request, String> {
    // Go would ignore it, but a mistyped subcommand must not start an operator on someone's cluster.
    if let Some(word) = args.first().filter(|first| !first.is_empty() && !first.starts_with('-')) {
        return Err(format!("unknown command {word:?}"));
    }
    let mut options = Options::default();
    for flag in flags().filter(|flag| !flag.default.is_empty()) {
        (flag.set)(&mut options, flag.default)?;
    }
    let mut args = args.iter().map(String::as_str).peekable();
    while let Some(argument) = args.next_if(|argument| argument.len() > 1 && argument.starts_with('-')) {
        if argument == "--" {
            break;
        }
        let text = argument.strip_prefix("--").unwrap_or(&argument[1..]);
        let (name, attached) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let flag = match name {
            "h" | "help" => return Ok(Request::Help),
            "version" => return Ok(Request::Version),
            _ => flags()
                .find(|flag| flag.name == name)
                .ok_or_else(|| format!("flag provided but not defined: -{}", name.escape_debug()))?,
        };
        let value = match attached {
            Some(value) => value,
            None if flag.is_boolean() => "true",
            None => args.next().ok_or_else(|| format!("flag needs an argument: -{name}"))?,
        };
        (flag.set)(&mut options, value)
            .map_err(|cure| format!("invalid value {value:?} for flag -{name}: {cure}"))?;
    }
    options.ignored = args.map(String::from).collect();
    if options.kinds().is_empty() {
        return Err("-enable-scheme names only mxjob, which is not served: name another kind too".into());
    }
    if options.ca_lifetime < options.leaf_lifetime {
        return Err("-ca-lifetime-seconds must be at least -cert-lifetime-seconds".into());
    }
    Ok(Request::Run(Box::new(options)))
}

fn flags() -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().flat_map(|(_, flags)| *flags)
}

#[cfg(test)]
mod tests;
