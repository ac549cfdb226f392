//! The one place where the name of a pod is parsed.

/// What follows `<job>-<role>`.
#[derive(Clone, Copy)]
pub(super) enum NameEnd {
    Nothing,
    Index(u32),
    /// The five characters that a batch Job adds.
    Generated,
}

/// An end of five digits is an index only if the role `is_indexed`.
pub(super) fn end_of(name: &str, job: &str, role_label: &str, is_indexed: bool) -> Option<NameEnd> {
    let end = name.strip_prefix(job)?.strip_prefix('-')?.strip_prefix(role_label)?;
    if end.is_empty() {
        return Some(NameEnd::Nothing);
    }
    let end = end.strip_prefix('-')?;
    let is_canonical = end == "0" || !end.starts_with(['0', '+']);
    let is_generated = end.len() == 5 && end.bytes().all(|c| c.is_ascii_alphanumeric());
    let index = end.parse().ok().filter(|_| is_indexed && is_canonical);
    index.map(NameEnd::Index).or(is_generated.then_some(NameEnd::Generated))
}

/// The group and the index in `<job>-<role>-<group>-<index>`, as the pods of a JobSet are named.
pub(super) fn place_of(name: &str, job: &str, role_label: &str) -> Option<(u32, u32)> {
    let (group_name, _) = name.rsplit_once('-')?;
    let index = |end| if let NameEnd::Index(index) = end { Some(index) } else { None };
    let group = index(end_of(group_name, job, role_label, true)?)?;
    let (start, group_number) = group_name.rsplit_once('-')?;
    Some((group, index(end_of(name, start, group_number, true)?)?))
}
