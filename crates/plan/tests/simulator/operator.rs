//! The controller's requests and watches around its real `Tracker`, one small step at a time.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use training_api::resources::Resource;
use training_api::supervision::{Order, Report};
use training_plan::{
    Action, Cluster, Lane, Listener, Outcome, Queues, RefusalCause, Settings, StatusWrite, Stored, Ticket,
    Tracker,
};

use crate::hardware;
use crate::world::{Seen, Watches, World, refused};

struct Request {
    action: Action,
    ticket: Ticket,
    /// Set once the API server has dealt with it.
    outcome: Option<Outcome>,
}

struct StatusRequest {
    write: Box<StatusWrite>,
    /// Set once the API server has dealt with it.
    reply: Option<Option<Stored>>,
}

pub(crate) struct Operator {
    /// The position of its watches in the world's.
    position: usize,
    tracker: Tracker,
    requests: Vec<Request>,
    status: Option<StatusRequest>,
    is_woken: bool,
    cluster: Cluster,
    /// The unhealthy nodes that `cluster` has.
    unhealthy: Vec<String>,
    node_silent_seconds: Option<i64>,
    /// What it tells the supervisors that are connected to it.
    pub(crate) order: Option<Order>,
    /// By the world's clock.
    pub(crate) wake_at: Option<Timestamp>,
}

fn skew(world: &World) -> SignedDuration {
    SignedDuration::from_secs(world.spec.operator_skew_seconds)
}

pub(crate) fn clock(world: &World) -> Timestamp {
    world.now + skew(world)
}

impl Operator {
    /// A new process knows only what the API server does.
    pub(crate) fn start(world: &mut World, position: usize) -> Operator {
        world.trace(|| format!("operator {position} starts"));
        let mut tracker = Tracker::new(world.spec.kind);
        tracker.saw_job(Box::new(world.job_as_watched()), true, clock(world));
        world
            .statuses
            .record
            .iter()
            .for_each(|record| _ = tracker.saw_record(record.clone(), true, clock(world)));
        world.watches.resize_with(world.watches.len().max(position + 1), Watches::default);
        world.watches[position] = Watches::default();
        for supervisor in world.pods.values_mut().filter_map(|pod| pod.supervisor.as_mut()) {
            supervisor.link.take_if(|link| link.operator == position);
        }
        // Once the job has been seen, the administrator chooses defaults that would ruin it.
        let defaults = match (world.job.status.conditions.is_empty(), world.spec.relies_on_defaults) {
            (true, true) => world.spec.run_policy.to_string(),
            (true, false) => "{}".into(),
            (false, _) => "{ttlSecondsAfterFinished: 0, backoffLimit: 0, activeDeadlineSeconds: 1}".into(),
        };
        let cluster = Cluster {
            settings: Settings {
                agent_image: Some("agent".into()),
                makes_workloads: world.spec.is_queued,
                default_run_policy: training_plan::read_defaults(&defaults, true).expect("they are valid"),
                ..Settings::default()
            }
            .into(),
            queues: Queues { are_workloads_listed: true, ..Queues::default() },
            listener: Some(Listener { certificate: "key".into(), since: clock(world) }),
            node_health: hardware::health(world),
            ..Cluster::default()
        };
        let mut operator = Operator {
            position,
            tracker,
            requests: Vec::new(),
            status: None,
            is_woken: true,
            cluster,
            unhealthy: world.hardware.unhealthy.clone(),
            node_silent_seconds: None,
            order: None,
            wake_at: None,
        };
        operator.relist(world);
        operator
    }

    /// The watches broke, and what they had not delivered is lost.
    pub(crate) fn relist(&mut self, world: &mut World) {
        world.watches[self.position].pods.clear();
        world.watches[self.position].objects.retain(|seen| matches!(seen, Seen::Gone(_)));
        while self.deliver_object(world) {}
        world.history.watch_broke();
        let listed =
            || world.pods.values().chain(world.hardware.spares.values()).filter(|pod| pod.is_watched());
        self.tracker.observe(|observed| {
            listed().for_each(|pod| _ = observed.saw_pod(pod.object.clone().into_record()));
            world.objects.values().for_each(|object| _ = observed.saw_object(object.clone()));
            observed.retain(Resource::Pod, |uid| listed().any(|pod| pod.uid() == uid))
        });
        self.is_woken = true;
    }

    pub(crate) fn knows(&self, pod: &str, uid: &str) -> bool {
        self.tracker.observed.uid_of(Resource::Pod, pod) == Some(uid)
    }

    pub(crate) fn hear(&mut self, pod: &str, uid: &str, report: Option<Report>, now: Timestamp) {
        self.is_woken |= self.tracker.observe(|observed| observed.heard_from(pod, uid, report, now));
    }

    pub(crate) fn catch_up(&mut self, world: &mut World) {
        while self.deliver_pod(world) || self.deliver_object(world) {}
    }

    /// Takes one of the steps that are possible, if any is.
    pub(crate) fn step(&mut self, world: &mut World, rng: &mut Rng, has_faults: bool) -> bool {
        let first = rng.usize(..8);
        (first..first + 8).any(|choice| match choice % 8 {
            0 if first.is_multiple_of(2) => self.deliver_job(world) || self.deliver_record(world),
            0 => self.deliver_record(world) || self.deliver_job(world),
            1 => self.deliver_pod(world),
            2 => self.deliver_object(world) || self.look_at_nodes(world),
            3 => self.pass(world),
            4 => self.advance_status(world, has_faults && rng.u8(..12) == 0),
            5 => self.send(world, Lane::Removal),
            6 => self.send(world, Lane::Other),
            _ => self.advance_request(world, rng, has_faults),
        })
    }

    fn deliver_job(&mut self, world: &mut World) -> bool {
        let Some(job) = world.watches[self.position].jobs.pop_front() else { return false };
        self.is_woken |= self.tracker.saw_job(Box::new(job), false, clock(world));
        true
    }

    fn deliver_record(&mut self, world: &mut World) -> bool {
        let Some(seen) = world.watches[self.position].records.pop_front() else { return false };
        self.is_woken |= match seen {
            Seen::Present(record) => self.tracker.saw_record(record, false, clock(world)),
            Seen::Gone(record) => self.tracker.retain_records(|uid| uid != record.uid, clock(world)),
        };
        true
    }

    fn deliver_pod(&mut self, world: &mut World) -> bool {
        let Some(seen) = world.watches[self.position].pods.pop_front() else { return false };
        self.is_woken |= self.tracker.observe(|observed| match seen {
            Seen::Present(pod) => observed.saw_pod(pod.into_record()),
            Seen::Gone(pod) => observed.lost_pod(pod.into_record()),
        });
        true
    }

    fn deliver_object(&mut self, world: &mut World) -> bool {
        let Some(seen) = world.watches[self.position].objects.pop_front() else { return false };
        self.is_woken |= self.tracker.observe(|observed| match seen {
            Seen::Present(object) => observed.saw_object(object),
            Seen::Gone(object) => observed.lost_object(object.resource, &object.name, &object.uid),
        });
        true
    }

    fn look_at_nodes(&mut self, world: &World) -> bool {
        let mut has_news = self.unhealthy != world.hardware.unhealthy;
        if has_news {
            (self.unhealthy, self.cluster.node_health) =
                (world.hardware.unhealthy.clone(), hardware::health(world));
        }
        if let Some(seconds) = self.node_silent_seconds {
            let renewals = hardware::lease_renewals(world, clock(world));
            has_news |=
                self.tracker.observe(|observed| observed.saw_leases(&renewals, seconds, clock(world)));
        }
        self.is_woken |= has_news;
        has_news
    }

    fn pass(&mut self, world: &World) -> bool {
        if self.status.is_some() || !(self.is_woken || self.wake_at.is_some_and(|time| time <= world.now)) {
            return false;
        }
        let step = self.tracker.pass(&self.cluster, clock(world));
        (self.order, self.node_silent_seconds) = (step.requests.order, step.requests.node_silent_seconds);
        world.trace(|| {
            let (position, order) = (self.position, &self.order);
            format!(
                "operator {position} plans, wakes at {:?}, orders {order:?} and notes {:?}",
                step.requests.wake_at, step.requests.notices
            )
        });
        (self.wake_at, self.is_woken) = (step.requests.wake_at.map(|time| time - skew(world)), false);
        self.status = step.store.map(|write| StatusRequest { write, reply: None });
        true
    }

    fn advance_status(&mut self, world: &mut World, is_lost: bool) -> bool {
        let Some(StatusRequest { mut write, reply }) = self.status.take() else { return false };
        match reply {
            _ if is_lost => {}
            None => self.status = Some(StatusRequest { reply: Some(world.store(&write)), write }),
            Some(None) => {}
            Some(Some(stored)) => self.tracker.stored(&mut write, stored, clock(world)),
        }
        self.is_woken |= self.status.is_none();
        true
    }

    fn send(&mut self, world: &World, lane: Lane) -> bool {
        if self.tracker.unsent_writes(lane) == 0 {
            return false;
        }
        let next = self.tracker.next_write(lane, clock(world));
        self.requests.extend(next.map(|(action, ticket)| Request { action, ticket, outcome: None }));
        self.is_woken |= self.tracker.is_done_sending();
        true
    }

    /// Requests overtake one another, and either a request or its reply may be lost.
    fn advance_request(&mut self, world: &mut World, rng: &mut Rng, has_faults: bool) -> bool {
        if self.requests.is_empty() {
            return false;
        }
        let mut request = self.requests.swap_remove(rng.usize(..self.requests.len()));
        let is_lost = has_faults && rng.u8(..16) == 0;
        match is_lost.then(|| refused(RefusalCause::Unknown)).or(request.outcome.take()) {
            None => self.requests.push(Request { outcome: Some(world.apply(&request.action)), ..request }),
            Some(outcome) => {
                self.is_woken |= matches!(outcome, Outcome::Refused(_));
                self.tracker.answered(&request.action, request.ticket, outcome, clock(world));
                self.is_woken |= self.tracker.is_done_sending();
            }
        }
        true
    }
}
