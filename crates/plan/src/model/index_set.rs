//! Sets of replica indexes, written as `0,4-6`.

use std::collections::BTreeMap;
use std::fmt;

use training_api::limits::MAX_REPLICAS;

/// Runs of indexes, each with its first and last. They ascend and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexSet(Vec<(u32, u32)>);

impl IndexSet {
    /// Anything malformed or out of range is skipped, since anyone may edit a status.
    pub(crate) fn parse(text: &str) -> IndexSet {
        let mut set = IndexSet::default();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            if let (Ok(first), Ok(last)) = (first.parse(), last.parse::<u32>()) {
                set.insert_run(first, last.min(MAX_REPLICAS - 1));
            }
        }
        set
    }

    fn insert_run(&mut self, mut first: u32, mut last: u32) {
        if first > last {
            return;
        }
        let start = self.0.partition_point(|run| run.1.saturating_add(1) < first);
        let end = self.0.partition_point(|run| run.0 <= last.saturating_add(1));
        if start < end {
            (first, last) = (first.min(self.0[start].0), last.max(self.0[end - 1].1));
        }
        self.0.splice(start..end, [(first, last)]);
    }

    pub(crate) fn insert(&mut self, index: u32) {
        self.insert_run(index, index);
    }

    pub(crate) fn contains(&self, index: u32) -> bool {
        self.0.get(self.0.partition_point(|run| run.1 < index)).is_some_and(|run| run.0 <= index)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|(first, last)| (last - first) as usize + 1).sum()
    }

    pub(crate) fn below(&self, limit: u32) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|(first, last)| *first..=*last).take_while(move |index| *index < limit)
    }

    pub(crate) fn pop_first(&mut self) -> Option<u32> {
        let (first, last) = *self.0.first()?;
        if first == last {
            self.0.remove(0);
        } else {
            self.0[0].0 += 1;
        }
        Some(first)
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> IndexSet {
        let mut set = IndexSet::default();
        indexes.into_iter().for_each(|index| set.insert(index));
        set
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (first, last)) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if position == 0 { "" } else { "," })?;
            if first != last {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

/// Replicas by the name of their role, which outlasts an edit of the spec as a role's position does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReplicaSet(BTreeMap<String, IndexSet>);

impl ReplicaSet {
    pub(crate) fn of(&self, role: &str) -> &IndexSet {
        static NONE: IndexSet = IndexSet(Vec::new());
        self.0.get(role).unwrap_or(&NONE)
    }

    pub(crate) fn insert(&mut self, role: &str, index: u32) {
        self.0.entry(role.into()).or_default().insert(index);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn roles(&self) -> impl Iterator<Item = (&String, &IndexSet)> {
        self.0.iter()
    }
}

impl<'a> FromIterator<(&'a String, IndexSet)> for ReplicaSet {
    fn from_iter<I: IntoIterator<Item = (&'a String, IndexSet)>>(roles: I) -> ReplicaSet {
        let filled = roles.into_iter().filter(|(_, indexes)| !indexes.is_empty());
        ReplicaSet(filled.map(|(role, indexes)| (role.clone(), indexes)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_joined_in_any_order() {
        assert_eq!(IndexSet::from_iter([6, 0, 4, 5, 5]).to_string(), "0,4-6");
        assert_eq!(IndexSet::parse("7-9,1,2-8").to_string(), "1-9");
        assert_eq!(IndexSet::default().to_string(), "");
    }

    #[test]
    fn every_small_set_survives_a_round_trip() {
        for bits in 0..1024u32 {
            let indexes: Vec<u32> = (0..10).filter(|index| bits >> index & 1 == 1).collect();
            let mut set = IndexSet::parse(&IndexSet::from_iter(indexes.clone()).to_string());
            assert_eq!(Vec::from_iter((0..11).filter(|index| set.contains(*index))), indexes);
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| set.pop_first())), indexes);
        }
    }

    #[test]
    fn junk_and_huge_ranges_are_harmless() {
        assert_eq!(IndexSet::parse("x,-1,3-1,2-4294967295").below(4).collect::<Vec<_>>(), [2, 3]);
    }
}
