//! Fresh names for jobs, and for what belongs to them.

const SUFFIX_LENGTH: usize = 5;
const LONGEST_STEM: usize = 36;

/// As in Kubernetes' own, it has no vowels and so spells nothing.
pub(super) fn suffix() -> String {
    (0..SUFFIX_LENGTH)
        .filter_map(|_| fastrand::choice(*b"bcdfghjklmnpqrstvwxz2456789").map(char::from))
        .collect()
}

pub(crate) fn fresh_name(stem: &str) -> String {
    let stem = stem.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let stem = stem.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let stem = stem[..stem.len().min(LONGEST_STEM)].trim_end_matches('-');
    format!("{}-{}", if stem.is_empty() { "job" } else { stem }, suffix())
}

/// The name without what [`fresh_name`] added to it.
pub(crate) fn stem_of(name: &str) -> &str {
    let is_suffix = |end: &str| end.len() == SUFFIX_LENGTH && !end.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    name.rsplit_once('-').filter(|(_, end)| is_suffix(end)).map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_file_gives_a_name_that_a_service_can_have() {
        let long = "a".repeat(99);
        for (stem, expected) in
            [("Fine_Tune", "fine-tune"), ("01 train.v2", "train-v2"), ("訓練", "job"), (&long, &long[..36])]
        {
            assert_eq!(stem_of(&fresh_name(stem)), expected);
        }
        assert_eq!(stem_of("gpt-large"), "gpt-large");
    }
}
