//! The table of a job's run policy, for `status` and `render`.

use training_plan::PolicyEntry;

use crate::terminal::{self, FAINT, PLAIN};

pub(crate) fn table(entries: &[PolicyEntry]) -> Option<String> {
    let row = |PolicyEntry { field, value, source }: &PolicyEntry| {
        let value = value.as_str().map_or_else(|| value.to_string(), String::from);
        vec![(PLAIN, field.clone()), (FAINT, source.to_string()), (PLAIN, value)]
    };
    (!entries.is_empty())
        .then(|| terminal::table(&["POLICY", "FROM", "VALUE"], entries.iter().map(row).collect()))
}
