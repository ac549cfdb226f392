//! A pod's supervisor, its processes and its connection.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use training_api::supervision::{Evidence, Examination, Motion, Order, Phase, Report, SaveState, Step};
use training_supervisor::{Conduct, Next, Progress};

use super::checks;
use crate::kubelet;
use crate::operator::Operator;
use crate::pod::{Ending, Pod};
use crate::world::World;

#[derive(Clone, Debug)]
pub(crate) struct Supervisor {
    pub(crate) conduct: Conduct,
    progress: Progress,
    born: Timestamp,
    is_told_to_end: bool,
    pub(crate) link: Option<Link>,
    /// Any of them may arrive again, from an operator that lags.
    pub(crate) past_orders: Vec<Order>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Link {
    pub(crate) operator: usize,
    pub(crate) reports: VecDeque<Report>,
    pub(crate) orders: VecDeque<Order>,
    last_report: Option<Report>,
    last_order: Option<Order>,
}

impl Supervisor {
    pub(crate) fn new(pod: &Pod, attempt: i32, now: Timestamp) -> Supervisor {
        let conduct = Conduct::new(true, pod.epoch(), attempt)
            .with_save_timeout(pod.save_seconds.map(Duration::from_secs));
        Supervisor {
            conduct,
            progress: Progress::default(),
            born: now,
            is_told_to_end: false,
            link: None,
            past_orders: Vec::new(),
        }
    }

    pub(crate) fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.born).unsigned_abs()
    }

    pub(crate) fn is_saving(&self) -> bool {
        let report = self.conduct.report(Duration::ZERO);
        report.phase == Phase::Running && report.save == Some(SaveState::Asked)
    }

    /// A program that does not hang has always just made a step.
    fn report(&mut self, age: Duration, hangs: bool) -> Report {
        if self.conduct.is_attempt_lost() {
            self.progress.end(age);
        }
        if !hangs || self.progress.pulse(age).evidence == Evidence::None {
            self.progress.advance(Evidence::Steps, age);
        }
        self.progress.examined(Examination { motion: Motion::Still, places: Vec::new() }, age);
        Report { pulse: self.progress.pulse(age), ..self.conduct.report(age) }
    }

    /// The attempt of which it has processes.
    pub(crate) fn running(&self) -> Option<i32> {
        let report = self.conduct.report(Duration::ZERO);
        (report.phase == Phase::Running).then_some(report.attempt)
    }
}

/// The supervisors whose containers run.
pub(crate) fn living(world: &World) -> impl Iterator<Item = (&Pod, &Supervisor)> {
    world
        .pods
        .values()
        .filter(|pod| pod.exit.is_none())
        .filter_map(|pod| Some((pod, pod.supervisor.as_ref()?)))
}

/// Moves one supervisor or one message on, if any can move.
pub(crate) fn step(world: &mut World, operators: &mut [Operator], rng: &mut Rng) -> bool {
    let mut names = Vec::from_iter(
        world.pods.iter().filter(|(_, pod)| pod.supervisor.is_some()).map(|(name, _)| name.clone()),
    );
    rng.shuffle(&mut names);
    names.iter().any(|name| match rng.bool() {
        true => act(world, name, rng) || talk(world, operators, name, rng),
        false => talk(world, operators, name, rng) || act(world, name, rng),
    })
}

fn act(world: &mut World, name: &str, rng: &mut Rng) -> bool {
    let (now, is_training_over) = (world.now, world.is_training_over);
    let Some(pod) = world.pods.get_mut(name).filter(|pod| pod.exit.is_none()) else { return false };
    let is_told = (pod.deletion().is_some() || pod.is_stopping()) && !pod.is_node_lost;
    let Some(supervisor) = &mut pod.supervisor else { return false };
    let (is_saving, can_save) = (supervisor.is_saving(), pod.save_seconds.is_some());
    let (age, conduct) = (supervisor.age(now), &mut supervisor.conduct);
    let hangs = world.attempts.hung.contains(&conduct.attempt());
    match conduct.next(age) {
        _ if is_told && !std::mem::replace(&mut supervisor.is_told_to_end, true) => conduct.terminate(age),
        // Some saves take all their time.
        Next::Wait if is_saving && (hangs || name.ends_with('2')) => return false,
        Next::Wait if is_saving && rng.bool() => conduct.command_ended(0),
        Next::Wait if is_saving => conduct.saved(),
        Next::Wait if is_told && can_save => return false,
        Next::Wait if is_told => conduct.command_ended([0, 143][rng.usize(..2)]),
        Next::Wait if conduct.is_undisturbed() && conduct.report(age).failure.is_some() => {
            if conduct.holds_launcher(age) {
                return false;
            }
            conduct.command_ended(1);
        }
        Next::Wait if conduct.is_undisturbed() && is_training_over => finish(world, name),
        Next::Wait => return false,
        Next::Stop if conduct.is_undisturbed() => conduct.stopping(age),
        Next::Stop => {
            conduct.stopping(age);
            conduct.stopped(false);
        }
        Next::Save => conduct.asked_to_save(age),
        Next::Start(attempt) => {
            conduct.started(attempt);
            supervisor.progress.begin(true, age);
            world.attempts.starts_in_place += 1;
            checks::process_start(world, name, attempt);
        }
        Next::Exit => {
            let (code, failure) = conduct.exit_status();
            pod.last_words = failure.map(|it| it.termination_message(conduct.attempt())).unwrap_or_default();
            kubelet::end(world, name, code, if is_told { Ending::WhenTold } else { Ending::ByItself });
        }
    }
    true
}

/// The program exits 0.
pub(crate) fn finish(world: &mut World, name: &str) {
    let Some(supervisor) = world.pods.get_mut(name).and_then(|pod| pod.supervisor.as_mut()) else { return };
    if supervisor.conduct.is_undisturbed() && supervisor.conduct.report(Duration::ZERO).failure.is_none() {
        supervisor.conduct.command_ended(0);
        world.attempts.finished.push((name.into(), supervisor.conduct.attempt()));
        world.trace(|| format!("the program of {name} finishes"));
    }
}

fn talk(world: &mut World, operators: &mut [Operator], name: &str, rng: &mut Rng) -> bool {
    let (now, clock) = (world.now, crate::operator::clock(world));
    let Some(pod) = world.pods.get_mut(name) else { return false };
    let (uid, is_cut_off) = (pod.uid().to_string(), pod.is_node_lost || world.attempts.is_operator_cut_off);
    let has_exited = pod.exit.is_some();
    let Some(supervisor) = &mut pod.supervisor else { return false };
    let age = supervisor.age(now);
    let report = supervisor.report(age, world.attempts.hung.contains(&supervisor.conduct.attempt()));
    let Some(link) = supervisor.link.as_mut().filter(|link| link.operator < operators.len()) else {
        let operator = rng.usize(..operators.len());
        let can_connect = !is_cut_off && !has_exited && operators[operator].knows(name, &uid);
        supervisor.link = can_connect.then(|| Link { operator, ..Link::default() });
        return can_connect;
    };
    let operator = &mut operators[link.operator];
    if is_cut_off || has_exited || !operator.knows(name, &uid) {
        operator.hear(name, &uid, None, clock);
        supervisor.link = None;
        return true;
    }
    let first = rng.usize(..4);
    let mut what = String::new();
    let has_moved = (first..first + 4).any(|choice| match choice % 4 {
        0 if link.last_report.as_ref().is_none_or(|last| report.is_news_after(last)) => {
            link.last_report = Some(report.clone());
            link.reports.push_back(report.clone());
            true
        }
        1 if link.last_order != operator.order => {
            link.last_order.clone_from(&operator.order);
            link.orders.extend(operator.order.clone());
            true
        }
        2 if let Some(report) = link.reports.pop_front() => {
            what = format!("{name} reports {report:?}");
            operator.hear(name, &uid, Some(report), clock);
            true
        }
        3 if let Some(order) = link.orders.pop_front() => {
            what = format!("{name} hears {order:?}");
            supervisor.conduct.hear(&order, age);
            supervisor.progress.hear(&order);
            // A job is never taken back from Leave within an epoch, so that one needs no repeating.
            supervisor.past_orders.extend(Some(order).filter(|order| order.step != Step::Leave));
            true
        }
        _ => false,
    });
    if !what.is_empty() {
        world.trace(|| what);
    }
    has_moved
}

pub(crate) fn hear_heartbeats(world: &mut World) {
    let now = world.now;
    for supervisor in world.pods.values_mut().filter_map(|pod| pod.supervisor.as_mut()) {
        if let Some(order) = supervisor.link.as_ref().and_then(|link| link.last_order.clone()) {
            supervisor.conduct.hear(&order, supervisor.age(now));
            supervisor.progress.hear(&order);
        }
    }
}

/// The end of a wait that only time can end.
pub(crate) fn next_deadline(world: &World) -> Option<Timestamp> {
    let waiting = living(world).filter(|(_, it)| it.conduct.is_attempt_lost());
    let ends = waiting.filter_map(|(_, it)| Some(it.born + it.conduct.next_deadline(it.age(world.now))?));
    let hangs = |it: &Supervisor| it.running().is_some_and(|attempt| world.attempts.hung.contains(&attempt));
    let falls_quiet =
        living(world).any(|(_, it)| hangs(it) && !it.progress.pulse(it.age(world.now)).is_quiet);
    ends.chain(falls_quiet.then(|| world.now + Duration::from_secs(10))).min()
}
