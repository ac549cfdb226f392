use super::*;

fn at(minute: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000 + minute * 60, 0)
}

fn told(memory: &mut NodeMemory, node: &str, namespace: &str, minute: i64) {
    let from_cluster = namespace == "cluster";
    let evidence =
        Evidence { time: at(minute), namespace: namespace.into(), from_cluster, ..Evidence::default() };
    memory.learn(&Lesson { node: node.into(), evidence, change: Change::Add });
}

#[test]
fn a_namespace_steers_others_only_when_several_agree() {
    for (evidence, minute, expected) in [
        (&[("a", 0)][..], 1, ""),
        (&[("a", 0), ("a", 1)], 2, "a"),
        (&[("a", 0), ("a", 1), ("a", 2), ("a", 3)], 4, "a"),
        (&[("a", 0), ("a", 1), ("b", 2)], 4, "a"),
        (&[("a", 0), ("a", 1), ("b", 2), ("b", 3)], 4, "a b z"),
        (&[("a", 0), ("b", 1), ("c", 2)], 4, "a b z"),
        (&[("a", 0), ("a", 1)], 362, ""),
        (&[("b", 0), ("b", 1), ("a", 300), ("a", 400)], 401, "a"),
        (&[("cluster", 0)], 59, "a b z"),
        (&[("cluster", 0), ("cluster", 1)], 62, ""),
        (&[("cluster", 0), ("cluster", 30)], 300, "a b z"),
    ] {
        let mut memory = NodeMemory::default();
        evidence.iter().for_each(|(namespace, minute)| told(&mut memory, "n", namespace, *minute));
        let avoiding = ["a", "b", "z"].into_iter().filter(|it| memory.suspects_for(it, at(minute)) == ["n"]);
        assert_eq!(Vec::from_iter(avoiding).join(" "), expected, "{evidence:?}");
    }
}

#[test]
fn no_flood_from_one_namespace_changes_what_another_avoids() {
    for seed in 0..3 {
        let (mut rng, mut memory) = (fastrand::Rng::with_seed(seed), NodeMemory::default());
        for (node, namespace, minute) in
            [("n1", "b", 0), ("n1", "b", 1), ("n2", "b", 2), ("n3", "cluster", 3)]
        {
            told(&mut memory, node, namespace, minute);
        }
        (0..1600).for_each(|_| told(&mut memory, &format!("n{}", rng.u8(2..90)), "a", rng.i64(0..1400)));
        assert_eq!(memory.suspects_for("b", at(30)), ["n3", "n1"]);
        assert_eq!(memory.0.values().flatten().count(), MOST_EVIDENCE);
    }
}

#[test]
fn the_stored_form_opens_whole_and_old_evidence_goes() {
    let text = r#"{"evidence":[{"time":"2027-01-15T08:00:00Z","namespace":"a","kind":"TFJob","job":"j","reason":"Error","exitCode":139,"fromCluster":false,"lostSeconds":7}]}"#;
    let data = BTreeMap::from(["n", "gone"].map(|node| (node.to_string(), text.to_string())));
    let mut memory = NodeMemory::from_data(&data);
    assert_eq!(memory.to_data(), data);
    memory.forget_old(|node| node == "gone", at(1439));
    assert_eq!(Vec::from_iter(memory.0.keys()), ["n"]);
    memory.forget_old(|_| false, at(1440));
    assert!(memory.is_empty() && NodeMemory::from_data(&[("n".into(), "{".into())].into()).is_empty());
}
