//! The one writer of the `ValidatingWebhookConfiguration`.
//!
//! It uses `update`, since upstream's role has no `patch`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::api::{Api, PostParams};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{debug, error, info, warn};

use crate::cert::Material;
use crate::entries::Enforcement;
use crate::lease::{self, Health};
use crate::watch_one::Seen;
use crate::{CertSource, Config, Configuration, describe, entries};

/// Keeps a disagreement with another writer from becoming a flood.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
const PAUSE_WHILE_FORBIDDEN: Duration = Duration::from_secs(20);
/// Half of the pod's grace period. The rest is for releasing the leadership.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn run(
    api: Api<Configuration>,
    config: &Config,
    mut configuration: watch::Receiver<Seen<Configuration>>,
    mut material: watch::Receiver<Option<Arc<Material>>>,
    mut health: watch::Receiver<Health>,
) {
    // Upstream's entries go only when we first meet ours. If they return later, it is a rollback.
    let mut is_first_meeting = true;
    loop {
        let current = configuration.borrow_and_update().object();
        let certificates = material.borrow_and_update().clone();
        let probed = *health.borrow_and_update();
        if let Some(current) = current {
            let bundle = certificates.as_ref().and_then(|material| material.bundle());
            let wanted = wanted(&current, config, bundle, probed, is_first_meeting);
            if wanted != *current {
                match api.replace(&config.configuration, &PostParams::default(), &wanted).await {
                    Ok(_) => report(&current, &wanted),
                    Err(kube::Error::Api(status)) if status.is_conflict() => {
                        sleep(PAUSE_AFTER_WRITE).await;
                        continue;
                    }
                    Err(error) => {
                        let is_forbidden =
                            matches!(&error, kube::Error::Api(status) if status.is_forbidden());
                        let name = &config.configuration;
                        error!(name, error = describe(error), "cannot update the webhook configuration");
                        sleep(if is_forbidden { PAUSE_WHILE_FORBIDDEN } else { PAUSE_AFTER_ERROR }).await;
                        continue;
                    }
                }
                sleep(PAUSE_AFTER_WRITE).await;
            }
            is_first_meeting &= !entries::has_ours(&current);
        }
        tokio::select! {
            Ok(()) = configuration.changed() => {}
            Ok(()) = material.changed() => {}
            Ok(()) = health.changed() => {}
            else => return,
        }
    }
}

fn wanted(
    current: &Configuration,
    config: &Config,
    bundle: Option<&ByteString>,
    health: Health,
    is_first_meeting: bool,
) -> Configuration {
    let mut wanted = current.clone();
    if is_first_meeting && entries::has_ours(current) {
        entries::remove_upstreams(&mut wanted);
    }
    if let (CertSource::Own(_), Some(bundle)) = (config.cert_source, bundle) {
        entries::set_bundle(&mut wanted, bundle);
    }
    let enforcement = lease::decide(entries::enforcement(current), health, config.lease);
    entries::set_enforcement(&mut wanted, enforcement, &config.kinds);
    wanted
}

fn report(before: &Configuration, after: &Configuration) {
    if entries::has_upstreams(before) && !entries::has_upstreams(after) {
        info!("removed the previous operator's entries from the webhook configuration");
    }
    match (entries::enforcement(before), entries::enforcement(after)) {
        (before, after) if before == after => debug!("updated the webhook configuration"),
        (Enforcement::Off, _) => info!("the webhook is reviewing jobs"),
        (_, Enforcement::Off) => info!("cleared the webhook's rules, so that it blocks no job"),
        (_, enforcement) => tracing::trace!(?enforcement, "moved the webhook's lease"),
    }
}

/// For `--webhook=off`: clears the rules of an earlier run, which may never lapse.
pub(crate) async fn switch_off(api: Api<Configuration>, config: &Config) {
    let name = &config.configuration;
    loop {
        match amend(&api, config, |_| Enforcement::Off).await {
            Ok(true) => {
                return warn!(
                    name,
                    "--webhook=off, but upstream's entries still call it: delete this configuration"
                );
            }
            Ok(false) => return,
            // An installation without a webhook has no such configuration, or no right to it.
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_forbidden() => return,
            Err(error) => warn!(name, error = describe(error), "cannot clear the webhook's rules"),
        }
        sleep(PAUSE_AFTER_ERROR).await;
    }
}

pub(crate) async fn hand_over(api: Api<Configuration>, config: &Config, now: Timestamp) {
    let shorten = async {
        loop {
            match amend(&api, config, |current| lease::hand_over(current, now)).await {
                // Another writer came first, or a renewal that was cut short has landed.
                Err(kube::Error::Api(status)) if status.is_conflict() => sleep(PAUSE_AFTER_WRITE).await,
                Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
                other => return other.map(drop).map_err(describe),
            }
        }
    };
    if let Err(error) = timeout(HANDOVER_TIMEOUT, shorten).await.unwrap_or_else(|late| Err(late.to_string()))
    {
        warn!(error, "cannot shorten the webhook's lease; it lapses at its usual time");
    }
}

/// Also says whether the configuration has upstream's entries.
async fn amend(
    api: &Api<Configuration>,
    config: &Config,
    change: impl FnOnce(Enforcement) -> Enforcement,
) -> kube::Result<bool> {
    let current = api.get(&config.configuration).await?;
    let mut wanted = current.clone();
    entries::set_enforcement(&mut wanted, change(entries::enforcement(&current)), &config.kinds);
    if wanted != current {
        api.replace(&config.configuration, &PostParams::default(), &wanted).await?;
    }
    Ok(entries::has_upstreams(&current))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Lifetimes;
    use crate::entries::tests::{OURS, configuration};

    const UPSTREAMS: &str = "validator.mxjob.training-operator.kubeflow.org";
    const OWN: CertSource = CertSource::Own(Lifetimes { leaf: Duration::MAX, ca: Duration::MAX });

    fn config(cert_source: CertSource) -> Config {
        Config {
            namespace: "kubeflow".into(),
            pod: "pod".into(),
            service: "service".into(),
            secret: "secret".into(),
            configuration: "configuration".into(),
            kinds: training_api::Kind::V1.into(),
            lease: None,
            cert_source,
        }
    }

    #[test]
    fn upstreams_entries_go_only_beside_ours_and_only_at_first() {
        let both = configuration(&[OURS[0], UPSTREAMS, "validator.example.com"]);
        let after = |current, is_first| wanted(current, &config(OWN), None, Health::Unknown, is_first);
        assert_eq!(after(&both, true), configuration(&[OURS[0], "validator.example.com"]));
        assert_eq!(after(&both, false), both);
        let alone = configuration(&[UPSTREAMS]);
        assert_eq!(after(&alone, true), alone);
    }

    #[test]
    fn every_entry_gets_the_bundle_unless_certificates_are_external() {
        let current = configuration(&[OURS[0], UPSTREAMS]);
        let bundle = ByteString(b"ca".to_vec());
        let after = |source| wanted(&current, &config(source), Some(&bundle), Health::Unknown, false);
        assert!(entries::all_trust(&after(OWN), Some(&bundle)));
        assert_eq!(after(CertSource::External), current);
    }
}
