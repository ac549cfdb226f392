//! Moves a job from one version of its code to another.

use training_api::printed::gist;

use super::Attempt;
use crate::engine::incident::Incident;
use crate::engine::policies::code_update;
use crate::text;

impl Attempt<'_> {
    /// Only while no program runs. New pods are built from the stored version.
    pub(super) fn adopt_code(&mut self) {
        self.must_record |= code_update::pending(&self.facts).is_some();
        self.facts.state.code = code_update::adopted(&self.facts);
    }

    pub(crate) fn end_trial_of_code(&mut self) {
        if code_update::has_passed_trial(&self.facts) {
            self.facts.state.code.fallback = None;
        }
    }

    /// For the incident that ends an attempt.
    pub(super) fn take_back_code_for(&mut self, incident: &Incident) {
        let code = &mut self.facts.state.code;
        if let Some(earlier) = code.fallback.take_if(|_| incident.fails_new_code()) {
            let last_words = Some(gist(&incident.failure.message)).filter(|it| !it.is_empty());
            let why = last_words.map_or_else(|| incident.failure.summary(), String::from);
            (code.running, code.taken_back) = (earlier, Some(text::head(&why)));
        }
    }
}
