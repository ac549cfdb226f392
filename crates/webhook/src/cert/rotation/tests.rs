use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::RotationStep::*;
use super::*;

const HOST: &str = "training-operator.kubeflow.svc";
const DAY: u64 = 24 * 3600;
const USUAL: Lifetimes = lifetimes(365 * DAY, 3650 * DAY);

const fn lifetimes(leaf: u64, ca: u64) -> Lifetimes {
    Lifetimes { leaf: Duration::from_secs(leaf), ca: Duration::from_secs(ca) }
}

fn at(second: u64) -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap() + Duration::from_secs(second)
}

fn after(step: RotationStep, material: Option<&Material>, lifetimes: Lifetimes, second: u64) -> Material {
    let data = material.map(|material| material.data.clone()).unwrap_or_default();
    Material::read_complete(&take(step, material, data, HOST, lifetimes, at(second)).unwrap(), HOST).unwrap()
}

fn edited(material: &Material, edit: impl FnOnce(&mut Data)) -> anyhow::Result<Material> {
    let mut data = material.data.clone();
    edit(&mut data);
    Material::read_complete(&data, HOST)
}

fn trusts(bundle: &Material, leaf: &Material) -> bool {
    edited(leaf, |data| drop(data.insert(BUNDLE.into(), bundle.data[BUNDLE].clone()))).is_ok()
}

#[test]
fn renewal_is_sixty_days_before_the_end() {
    let fresh = after(StartAfresh, None, USUAL, 0);
    let step = |day: u64| next_step(Some(&fresh), true, true, USUAL, at(day * DAY));
    assert_eq!(
        [0, 304, 305, 400, 3651].map(step),
        [None, None, Some(IssueLeaf), Some(IssueLeaf), Some(StartAfresh)]
    );
    assert_eq!(next_step(None, false, false, USUAL, at(0)), Some(StartAfresh));
}

#[test]
fn an_inherited_secret_is_kept_until_renewal_and_then_loses_upstreams_key() {
    let inherited = edited(&after(StartAfresh, None, USUAL, 0), |data| {
        let key = data.remove(SIGNER_KEY).unwrap();
        data.insert(UPSTREAM_SIGNER_KEY.into(), key);
        data.insert("note".into(), ByteString(b"mine".to_vec()));
    })
    .unwrap();
    let step = |lifetimes, day: u64| next_step(Some(&inherited), true, true, lifetimes, at(day * DAY));
    assert_eq!([step(USUAL, 280), step(lifetimes(60, 600), 0), step(USUAL, 305)], [None, None, Some(AddCa)]);
    let changed = after(AddCa, Some(&inherited), USUAL, 305 * DAY);
    assert_eq!(
        changed.data.keys().collect::<Vec<_>>(),
        ["ca.crt", "note", "signer.key", "tls.crt", "tls.key"]
    );
    assert_eq!(changed.data[LEAF], inherited.data[LEAF]);
}

#[test]
fn a_lost_secret_gets_a_new_ca_beside_the_one_in_use() {
    let lost = after(StartAfresh, None, USUAL, 0);
    assert_eq!(next_step(Some(&lost), false, true, USUAL, at(5)), Some(AddCa));
    let restored = after(AddCa, Some(&lost), USUAL, 5);
    assert!(trusts(&restored, &lost) && restored.data[SIGNER_KEY] != lost.data[SIGNER_KEY]);
}

#[test]
fn a_change_of_ca_waits_for_each_step_to_settle() {
    let mut material = after(AddCa, Some(&after(StartAfresh, None, USUAL, 0)), USUAL, 1);
    for step in [IssueLeaf, DropOldCa] {
        assert_eq!(next_step(Some(&material), true, false, USUAL, at(2)), None);
        assert_eq!(next_step(Some(&material), true, true, USUAL, at(2)), Some(step));
        material = after(step, Some(&material), USUAL, 2);
    }
    assert_eq!((material.bundle_size, next_step(Some(&material), true, true, USUAL, at(2))), (1, None));
}

#[test]
fn a_lowered_lifetime_takes_effect() {
    let fresh = after(StartAfresh, None, USUAL, 0);
    let step = |lifetimes| next_step(Some(&fresh), true, true, lifetimes, at(0));
    assert_eq!(
        [step(lifetimes(DAY, 3650 * DAY)), step(lifetimes(DAY, 9 * DAY))],
        [Some(IssueLeaf), Some(AddCa)]
    );
}

#[test]
fn broken_material_is_refused_with_the_key_at_fault() {
    let (good, other) = (after(StartAfresh, None, USUAL, 0), after(StartAfresh, None, USUAL, 0));
    let complaint = |key: &str, value: &ByteString| {
        edited(&good, |data| drop(data.insert(key.into(), value.clone()))).err().unwrap().to_string()
    };
    let junk = ByteString(vec![0xff; 9]);
    assert_eq!(complaint(LEAF, &junk), "tls.crt holds no certificate");
    assert_eq!(complaint(LEAF_KEY, &junk), "tls.key holds no private key");
    assert_eq!(complaint(LEAF_KEY, &other.data[LEAF_KEY]), "tls.key does not fit tls.crt");
    assert_eq!(complaint(BUNDLE, &junk), "no CA in ca.crt signed tls.crt");
    assert_eq!(complaint(BUNDLE, &other.data[BUNDLE]), "no CA in ca.crt signed tls.crt");
    let renamed = Material::read_complete(&good.data, "other.kubeflow.svc").err().unwrap();
    assert_eq!(renamed.to_string(), "tls.crt is not for other.kubeflow.svc");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The API server and the replicas may each be one step behind the Secret.
    #[test]
    fn neighbouring_steps_trust_each_other_and_nothing_expires(leaf in 10..40u64, extra in 0..60u64) {
        let lifetimes = lifetimes(leaf, leaf + extra);
        let mut material = after(StartAfresh, None, lifetimes, 0);
        let (mut changed_at, mut new_cas) = (0, 0);
        for second in 1..3 * (leaf + extra) {
            prop_assert!(material.leaf_expiry.min(material.issuer.as_ref().unwrap().expiry) > at(second));
            let settled = Duration::from_secs(second - changed_at) >= lifetimes.settling_time();
            if let Some(step) = next_step(Some(&material), true, settled, lifetimes, at(second)) {
                let next = after(step, Some(&material), lifetimes, second);
                prop_assert!(trusts(&next, &material) && trusts(&material, &next), "{step:?} at {second}");
                prop_assert!(next.bundle_size <= 2);
                new_cas += u32::from(step == AddCa);
                (material, changed_at) = (next, second);
            }
        }
        prop_assert!((3..=5).contains(&new_cas), "{new_cas} new CAs");
    }
}
