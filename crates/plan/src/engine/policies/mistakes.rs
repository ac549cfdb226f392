//! `failOnRepeatedMistake`. One such error may be a race, as between ranks that fill one cache, so it gets a second try.

use training_api::printed::gist;

use super::diagnosis;
use crate::engine::facts::Facts;
use crate::engine::incident::Incident;

/// A program whose steps cannot be seen is taken to have trained once it has run for this long.
const START_UP_SECONDS: i64 = 600;

pub(crate) fn is_repeated(facts: &Facts, incident: &Incident) -> bool {
    let (state, new) = (&facts.state, &incident.failure);
    let is_on = facts.job.policy.on_failure().is_some_and(|it| it.fail_on_repeated_mistake == Some(true));
    let has_trained = state.time_spent.as_ref().is_some_and(|spent| {
        let [_, _, training, ..] = spent.totals(facts.now);
        training > if spent.lower_bound { START_UP_SECONDS } else { 0 }
    });
    let is_earlier = |old: &&crate::model::Failure| old.attempt < new.attempt || old.pod == new.pod;
    let last = state.failures.iter().rfind(|it| !it.is_survived).filter(is_earlier);
    let Some(old) = last.filter(|old| is_on && !has_trained && diagnosis::is_mistake(old)) else {
        return false;
    };
    // Unless a supervisor has told of the exception, the log with it is read only after this decision.
    (&new.reason, new.exit_code) == (&old.reason, old.exit_code)
        && (incident.awaits_last_words() || gist(&new.message) == gist(&old.message))
}
