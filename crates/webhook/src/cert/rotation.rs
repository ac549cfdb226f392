//! The next step of a rotation, as a function of the Secret and the time.
//!
//! A change of CA is three steps, each taken only once the last has settled:
//! `AddCa` → `IssueLeaf` → `DropOldCa`. The API server trusts the served leaf throughout.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::ByteString;

use super::issue::{self, CLOCK_SKEW, Pair};
use super::material::{BUNDLE, Data, LEAF, LEAF_KEY, Material, SIGNER_KEY, UPSTREAM_SIGNER_KEY};

/// Less than upstream's 90 days, so that we never renew its certificates while it still runs.
const LONGEST_NOTICE: Duration = Duration::from_secs(60 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetimes {
    pub leaf: Duration,
    pub ca: Duration,
}

impl Lifetimes {
    /// How long a step gets to reach every API server and every replica.
    pub(super) fn settling_time(self) -> Duration {
        (self.leaf.min(self.ca) / 10).clamp(Duration::from_secs(1), Duration::from_secs(30))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RotationStep {
    /// Nothing works, so there is nothing to overlap with.
    StartAfresh,
    AddCa,
    IssueLeaf,
    DropOldCa,
}

/// `material` is the last that was complete, and `stored` says whether the Secret still holds it.
/// `settled` says whether it has been published, unchanged, for the settling time.
pub(super) fn next_step(
    material: Option<&Material>,
    stored: bool,
    settled: bool,
    lifetimes: Lifetimes,
    now: Timestamp,
) -> Option<RotationStep> {
    let Some((material, issuer)) = material.and_then(|material| Some((material, material.issuer.as_ref()?)))
    else {
        return Some(RotationStep::StartAfresh);
    };
    let signer = material.signer.as_ref().filter(|signer| stored && signer.expiry > now);
    if material.leaf_expiry.min(issuer.expiry) <= now {
        return Some(if signer.is_some() { RotationStep::IssueLeaf } else { RotationStep::StartAfresh });
    }
    let is_ending =
        |expiry: Timestamp, lifetime: Duration| now + (lifetime / 3).min(LONGEST_NOTICE) >= expiry;
    let Some(signer) = signer else {
        let is_due =
            is_ending(issuer.expiry, lifetimes.ca) || is_ending(material.leaf_expiry, lifetimes.leaf);
        return (is_due || !stored).then_some(RotationStep::AddCa);
    };
    // A certificate of ours that outlasts its lifetime is from before the flag was lowered.
    let is_due = |expiry, lifetime| is_ending(expiry, lifetime) || expiry > now + lifetime + CLOCK_SKEW;
    if signer != issuer {
        settled.then_some(RotationStep::IssueLeaf)
    } else if material.bundle_size > 1 && settled {
        Some(RotationStep::DropOldCa)
    } else if is_due(signer.expiry, lifetimes.ca) {
        (material.bundle_size == 1).then_some(RotationStep::AddCa)
    } else {
        is_due(material.leaf_expiry, lifetimes.leaf).then_some(RotationStep::IssueLeaf)
    }
}

/// The Secret's data after `step`. Keys that are not ours to manage stay as they are in `data`.
pub(super) fn take(
    step: RotationStep,
    material: Option<&Material>,
    mut data: Data,
    host: &str,
    lifetimes: Lifetimes,
    now: Timestamp,
) -> anyhow::Result<Data> {
    let material = || material.context("there is no certificate to build on");
    let text = |key: &str| -> anyhow::Result<String> {
        Ok(String::from_utf8(
            material()?.data.get(key).with_context(|| format!("{key} is missing"))?.0.clone(),
        )?)
    };
    let signer = || material()?.signer.as_ref().context("no CA fits signer.key");
    let issuer = || material()?.issuer.as_ref().context("no CA signed tls.crt");
    let new_authority = || issue::authority(now, now + lifetimes.ca);
    let new_leaf = |signer: &Pair| issue::leaf(signer, host, now, now + lifetimes.leaf);
    let kept_leaf = || anyhow::Ok(Pair { certificate: text(LEAF)?, key: text(LEAF_KEY)? });

    let (bundle, signer_key, leaf) = match step {
        RotationStep::StartAfresh => {
            let authority = new_authority()?;
            let leaf = new_leaf(&authority)?;
            (authority.certificate, authority.key, leaf)
        }
        RotationStep::AddCa => {
            let authority = new_authority()?;
            (authority.certificate + &issuer()?.pem, authority.key, kept_leaf()?)
        }
        RotationStep::IssueLeaf => {
            let signer = Pair { certificate: signer()?.pem.clone(), key: text(SIGNER_KEY)? };
            let leaf = new_leaf(&signer)?;
            (text(BUNDLE)?, signer.key, leaf)
        }
        RotationStep::DropOldCa => (signer()?.pem.clone(), text(SIGNER_KEY)?, kept_leaf()?),
    };
    data.remove(UPSTREAM_SIGNER_KEY);
    for (key, pem) in
        [(BUNDLE, bundle), (SIGNER_KEY, signer_key), (LEAF, leaf.certificate), (LEAF_KEY, leaf.key)]
    {
        data.insert(key.into(), ByteString(pem.into_bytes()));
    }
    Ok(data)
}

#[cfg(test)]
mod tests;
