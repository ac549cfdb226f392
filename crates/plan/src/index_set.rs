//! Sets of replica indexes in the form `0,4-6`.

use std::fmt::Write;

/// The listed indexes below `limit`. Anything malformed is skipped, since anyone may edit a status.
pub(crate) fn parse(text: &str, limit: u32) -> impl Iterator<Item = u32> {
    text.split(',').flat_map(move |part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.parse::<u32>(), last.parse::<u32>()) {
            (Ok(first), Ok(last)) => first..last.saturating_add(1).min(limit),
            _ => 0..0,
        }
    })
}

/// `indexes` must ascend.
pub(crate) fn format(indexes: impl IntoIterator<Item = u32>) -> String {
    let mut text = String::new();
    let mut indexes = indexes.into_iter().peekable();
    while let Some(first) = indexes.next() {
        let mut last = first;
        while let Some(next) = indexes.next_if_eq(&(last + 1)) {
            last = next;
        }
        let separator = if text.is_empty() { "" } else { "," };
        let _ = if first == last {
            write!(text, "{separator}{first}")
        } else {
            write!(text, "{separator}{first}-{last}")
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_joined() {
        assert_eq!(format([0, 4, 5, 6]), "0,4-6");
        assert_eq!(format([]), "");
    }

    #[test]
    fn every_small_set_survives_a_round_trip() {
        for bits in 0..1024u32 {
            let set: Vec<u32> = (0..10).filter(|index| bits >> index & 1 == 1).collect();
            assert_eq!(parse(&format(set.clone()), 10).collect::<Vec<_>>(), set);
        }
    }

    #[test]
    fn junk_and_huge_ranges_are_harmless() {
        assert_eq!(parse("x,-1,3-1,2-4294967295", 4).collect::<Vec<_>>(), [2, 3]);
    }
}
