//! The records of the JobSets of one name. That of an earlier JobSet may still wait for the garbage collector.

use training_api::Job;
use training_api::jobset::Record;

#[derive(Default)]
pub(crate) struct Records(Vec<Known>);

pub(crate) struct Known {
    pub(crate) record: Record,
    /// It is kept while its JobSet is, so that it can be written again.
    pub(crate) is_deleted: bool,
}

/// Resource versions are integers that grow; any other form is taken to be newer.
pub(crate) fn is_newer(version: &str, than: &str) -> bool {
    version
        .parse::<u128>()
        .ok()
        .zip(than.parse().ok())
        .is_none_or(|(version, than): (_, u128)| version > than)
}

fn name_for(job: &Job) -> Option<String> {
    job.job_set.as_ref().map(|_| Record::name_for(&job.metadata.name, &job.metadata.uid))
}

impl Records {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of(&self, job: &Job) -> Option<&Known> {
        let name = name_for(job)?;
        self.0.iter().find(|known| known.record.name == name)
    }

    /// The version that a write must replace. Absent if the record must be created.
    pub(crate) fn version_of(&self, job: &Job) -> Option<&str> {
        self.of(job).filter(|known| !known.is_deleted).map(|known| &*known.record.version)
    }

    /// Returns whether it was taken. An older one than is known is not, unless it `overrules`.
    pub(crate) fn saw(&mut self, record: Record, overrules: bool) -> bool {
        let is_later = |known: &Known| {
            known.record.name == record.name && !is_newer(&record.version, &known.record.version)
        };
        if !overrules && self.0.iter().any(is_later) {
            return false;
        }
        self.0.retain(|known| known.record.name != record.name);
        self.0.reserve_exact(1);
        self.0.push(Known { record, is_deleted: false });
        true
    }

    /// `exists` is asked of each UID. Returns whether any is gone.
    pub(crate) fn mark_deleted_unless(&mut self, exists: impl Fn(&str) -> bool) -> bool {
        let gone = self.0.iter_mut().filter(|known| !known.is_deleted && !exists(&known.record.uid));
        gone.map(|known| known.is_deleted = true).count() > 0
    }

    pub(crate) fn forget_deleted_except_of(&mut self, job: Option<&Job>) {
        let name = job.and_then(name_for);
        self.0.retain(|known| !known.is_deleted || Some(&known.record.name) == name.as_ref());
    }

    /// Gives a JobSet the status that its record has.
    pub(crate) fn complete(&self, job: &mut Job) {
        let Some(Known { record: Record { status: Some(status), .. }, is_deleted }) = self.of(job) else {
            return;
        };
        job.status = status.clone();
        job.job_set.iter_mut().for_each(|parts| parts.has_record = !is_deleted);
    }
}
