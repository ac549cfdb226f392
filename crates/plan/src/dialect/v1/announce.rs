//! Turns the engine's news into conditions, Events and the transitions that metrics count, in upstream's words.

use jiff::Timestamp;
use training_api::condition::{CREATED, FAILED, RESTARTING, RUNNING, SUCCEEDED, SUSPENDED};
use training_api::kueue::QUEUED;
use training_api::{AvoidedNode, Condition, Kind, Warning};

use super::Kubeflow;
use super::conditions::Conditions;
use crate::build::Settings;
use crate::dialect::Transition;
use crate::engine::{Limit, News, Verdict};
use crate::model::{Event, Job, Obstacle, Reason, RestartPolicy};
use crate::text;

struct Announcer<'a> {
    dialect: &'a Kubeflow,
    job: &'a Job,
    conditions: Conditions<'a>,
    events: Vec<Event>,
    transitions: Vec<Transition>,
}

/// For a job that had not ended.
pub(super) fn announce(
    dialect: &Kubeflow,
    job: &Job,
    news: Vec<News>,
    conditions: &mut Vec<Condition>,
    now: Timestamp,
) -> (Vec<Event>, Vec<Transition>) {
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let conditions = Conditions { list: conditions, now };
    let mut announcer = Announcer { dialect, job, conditions, events: Vec::new(), transitions: Vec::new() };
    let created = announcer.state(CREATED);
    if announcer.conditions.set_created(&created.reason, &created.message) {
        announcer.transitions.push(Transition::Created);
    }
    news.into_iter().for_each(|news| announcer.tell(news));
    (announcer.events, announcer.transitions)
}

impl Announcer<'_> {
    /// `PyTorchJob` and `Running` give `PyTorchJobRunning`.
    fn reason(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.job.kind)
    }

    fn state(&self, state: &str) -> Event {
        Event::normal(
            self.reason(state),
            format!("{} {} is {}", self.job.kind, self.job.name, state.to_lowercase()),
        )
    }

    fn set(&mut self, condition: &str, is_true: bool, event: Event) {
        self.conditions.set(condition, is_true, &event.reason, &event.message);
        self.events.push(event);
    }

    fn set_running(&mut self) {
        if !self.conditions.holds(RUNNING) {
            let running = self.state(RUNNING);
            self.conditions.set(RUNNING, true, &running.reason, &running.message);
            self.events.extend(self.job.kind.is_mpi().then_some(running));
        }
    }

    fn tell(&mut self, news: News) {
        let job = self.job;
        match news {
            News::Running(recovery) => {
                self.set_running();
                self.transitions.extend(recovery.map(Transition::Recovered));
            }
            News::AllStarted(took) => self.transitions.push(Transition::AllStarted(took)),
            News::ReplicasSucceeded { role, indexes } => {
                let (role, count, indexes) = (&job.roles[role], indexes.len(), indexes.to_string());
                let pods = match indexes.parse() {
                    Ok(only) => job.replica_name(role, only),
                    Err(_) if job.set.is_some() => format!("{count} of {}", role.replicas),
                    Err(_) => text::head(&format!("{}-{}-[{indexes}]", job.name, role.label)),
                };
                self.events.push(Event::normal(
                    "ExitedWithCode",
                    format!("{} pods exited with code 0: {pods}", role.name),
                ));
            }
            News::PodFailed(failure) => {
                if let Some(code) = failure.exit_code {
                    let message = format!(
                        "Pod {} exited with code {code} in container {}",
                        failure.pod, failure.container
                    );
                    self.events.push(Event::normal("ExitedWithCode", message));
                }
                if job.kind == Kind::Mpi && failure.reason == Reason::Evicted {
                    self.events.push(Event::warning("MPIJobEvicted", failure.summary()));
                }
            }
            News::Restarting { message, cause } => {
                self.set(RESTARTING, true, Event::warning(self.reason(RESTARTING), message));
                self.transitions.extend(cause.map(|cause| Transition::Restarted { cause }));
            }
            News::Blocked { reason: Obstacle::InvalidSpec, message } => {
                self.events.push(Event::warning(self.reason("FailedValidation"), message));
            }
            News::Blocked { reason: Obstacle::Queued, message } => {
                self.events.push(Event::normal(QUEUED, message))
            }
            News::Blocked { reason, message } => {
                self.events.push(Event::warning(reason.to_string(), message))
            }
            News::Ignored(message) => self.events.push(Event::warning("FailureIgnored", message)),
            News::Survived(failure) => {
                let message =
                    format!("The program's own launcher or script went on after {}", failure.summary());
                self.events.push(Event::warning("FailureSurvived", message));
            }
            News::RanksRestarted => {
                let message =
                    "The launcher restarted its ranks although none had failed, as it does when a pod joins";
                self.events.push(Event::normal("RanksRestarted", message));
            }
            News::Warning(Warning { reason, message, .. }) => {
                self.events.push(Event::warning(reason, message))
            }
            News::Saving(why) => {
                self.events
                    .push(Event::normal("SavingCheckpoint", format!("Asking every rank to save: {why}")));
            }
            News::Avoiding(AvoidedNode { name, reason, until, .. }) => {
                let message = format!("New pods keep away from node {name} until {until} ({reason})");
                self.events.push(Event::warning("AvoidingNode", message));
            }
            News::Suspended => {
                let suspended = self.state(SUSPENDED);
                self.conditions.remove(RESTARTING);
                if self.conditions.holds(RUNNING) {
                    self.conditions.set(RUNNING, false, &suspended.reason, &suspended.message);
                }
                self.set(SUSPENDED, true, suspended);
            }
            News::Resumed => self.set(SUSPENDED, false, self.state("Resumed")),
            News::Ended(verdict) => self.tell_verdict(verdict),
        }
    }

    fn tell_verdict(&mut self, verdict: Verdict) {
        let job = self.job;
        if job.description.always_reports_running
            && !matches!(verdict, Verdict::DeadlinePassed(_) | Verdict::LimitReached(_) | Verdict::Invalid(_))
        {
            self.set_running();
        }
        let name = format!("{} {}", job.kind, job.name);
        let own_reason = (self.dialect.own_failure_reason)(&verdict);
        let (mut reason, mut is_warning) = (FAILED, false);
        let why = match verdict {
            Verdict::Succeeded => {
                self.set(SUCCEEDED, true, Event::normal(self.reason(SUCCEEDED), format!("{name} succeeded")));
                return self.transitions.push(Transition::Succeeded);
            }
            Verdict::PodFailed { failure, role, limit } => {
                let role = &job.roles[role];
                is_warning = limit.is_none()
                    && (role.restart_policy == RestartPolicy::ExitCode || role.name == "Launcher");
                let limit = match limit {
                    Some(Limit::Rule(position)) => format!(", which matches failurePolicy.rules[{position}]"),
                    Some(Limit::Backoff(limit)) => format!(", and the backoff limit of {limit} is reached"),
                    Some(Limit::IgnoredFailures(most)) => {
                        format!(", and maxIgnoredFailures of {most} is reached")
                    }
                    Some(Limit::LeastReplicas(least)) => {
                        format!(", and the job needs at least {least} replicas")
                    }
                    Some(Limit::NoneLeftToDecide) => {
                        ", and no replica is left that could make the job succeed".into()
                    }
                    Some(Limit::RepeatedMistake) => {
                        ", and a restart cannot cure a mistake that has come twice".into()
                    }
                    Some(Limit::LostHost) => {
                        ", and the launcher exited 0 only because it lost that host".into()
                    }
                    Some(Limit::Group(failure)) => format!(", {failure}"),
                    Some(Limit::MaxRestarts(failure, most)) => {
                        format!(", {failure}, and maxRestarts of {most} is reached")
                    }
                    Some(Limit::JobSetRule(failure, position)) => {
                        format!(", {failure}, and spec.failurePolicy.rules[{position}] applies")
                    }
                    None => String::new(),
                };
                format!("{} {}{limit}", role.name, failure.summary())
            }
            Verdict::Exhausted(first) => {
                format!(
                    "no Worker can still run{}",
                    first.map(|it| format!("; {}", it.summary())).unwrap_or_default()
                )
            }
            Verdict::DeadlinePassed(why) | Verdict::LimitReached(why) | Verdict::Diverged(why) => why,
            Verdict::Invalid(errors) => {
                (reason, is_warning) = ("FailedValidation", true);
                format!("its spec is invalid: {errors}")
            }
        };
        let (is_warning, reason) =
            own_reason.map_or((is_warning, self.reason(reason)), |own| (true, own.into()));
        self.set(FAILED, true, Event { is_warning, reason, message: format!("{name} failed: {why}") });
        self.transitions.push(Transition::Failed);
    }
}

/// Fields of a template that new pods will not obey, or that may break their gang.
pub(crate) fn override_warnings(job: &Job, settings: &Settings) -> impl Iterator<Item = Event> {
    // MPIJob has always spelt these reasons differently.
    let set = if job.kind == Kind::Mpi { "Setted" } else { "Set" };
    let restart_policy = job.roles.iter().find(|role| !role.pod.restart_policy.is_empty()).map(|role| {
        let message =
            format!("{0}.template.spec.restartPolicy is ignored; use {0}.restartPolicy", job.path_of(role));
        Event::warning(format!("{set}PodTemplateRestartPolicy"), message)
    });
    let scheduler = settings.gang.as_ref().map(|gang| gang.scheduler_name()).and_then(|gang| {
        let role = job.roles.iter().find(|role| !["", gang].contains(&role.pod.scheduler_name.as_str()))?;
        let message = format!(
            "{} names a scheduler other than {gang}, so its pods may not start as a gang",
            job.path_of(role)
        );
        Some(Event::warning(format!("{set}PodTemplateSchedulerName"), message))
    });
    restart_policy.into_iter().chain(scheduler)
}
