//! The controller's one rule for sharing requests.
//!
//! A request needs a slot. Namespaces that wait take turns, and within one the requests go in order of arrival.
//! A namespace gets another slot only while it holds fewer than are free, so one whose requests hang leaves
//! half of the slots to the others, a second one half of the rest, and so on.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

type Namespace = Arc<str>;

struct Turns<T> {
    free: usize,
    held: HashMap<Namespace, usize>,
    /// The namespace whose turn is next comes first.
    waiting: VecDeque<(Namespace, VecDeque<T>)>,
}

impl<T> Turns<T> {
    fn new(slots: usize) -> Self {
        Turns { free: slots, held: HashMap::new(), waiting: VecDeque::new() }
    }

    fn join(&mut self, namespace: &Namespace, request: T) {
        match self.waiting.iter_mut().find(|(waiting, _)| waiting == namespace) {
            Some((_, requests)) => requests.push_back(request),
            None => self.waiting.push_back((namespace.clone(), [request].into())),
        }
    }

    fn grant(&mut self) -> Option<(Namespace, T)> {
        let may_take = |namespace| self.held.get(namespace).copied().unwrap_or(0) < self.free;
        let position = self.waiting.iter().position(|(namespace, _)| may_take(namespace))?;
        let (namespace, mut requests) = self.waiting.remove(position)?;
        let request = requests.pop_front()?;
        if !requests.is_empty() {
            self.waiting.push_back((namespace.clone(), requests));
        }
        self.free -= 1;
        *self.held.entry(namespace.clone()).or_default() += 1;
        Some((namespace, request))
    }

    fn release(&mut self, namespace: &Namespace) {
        self.free += 1;
        if let Some(held) = self.held.remove(namespace).filter(|held| *held > 1) {
            self.held.insert(namespace.clone(), held - 1);
        }
    }
}

#[derive(Clone)]
pub(crate) struct Slots(Arc<Mutex<Turns<oneshot::Sender<Slot>>>>);

/// Dropping it frees it.
pub(crate) struct Slot(Option<(Slots, Namespace)>);

impl Slots {
    pub(crate) fn new(slots: usize) -> Slots {
        Slots(Arc::new(Mutex::new(Turns::new(slots))))
    }

    /// The request takes its place in line at once, not when the future is first polled.
    pub(crate) fn take(&self, namespace: &Namespace) -> impl Future<Output = Slot> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.0.lock().join(namespace, sender);
        self.hand_out();
        async { receiver.await.unwrap_or(Slot(None)) }
    }

    fn hand_out(&self) {
        let mut turns = self.0.lock();
        while let Some((namespace, sender)) = turns.grant() {
            if let Err(mut unwanted) = sender.send(Slot(Some((self.clone(), namespace.clone())))) {
                unwanted.0 = None;
                turns.release(&namespace);
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some((slots, namespace)) = self.0.take() {
            slots.0.lock().release(&namespace);
            slots.hand_out();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn namespaces_that_hang_leave_room_for_the_next() {
        let mut turns = Turns::new(48);
        let taken = ["a", "b", "c", "d", "e", "f"].map(|namespace| {
            (0..100).for_each(|_| turns.join(&namespace.into(), ()));
            std::iter::from_fn(|| turns.grant()).count()
        });
        assert_eq!(taken, [24, 12, 6, 3, 2, 1]);
    }

    #[test]
    fn namespaces_take_turns_and_keep_their_own_order() {
        let mut turns = Turns::new(1);
        for request in ["a1", "a2", "a3", "b1", "b2", "c1"] {
            turns.join(&request[..1].into(), request);
        }
        let order = std::iter::from_fn(|| {
            let (namespace, request) = turns.grant()?;
            turns.release(&namespace);
            Some(request)
        });
        assert_eq!(order.collect::<Vec<_>>(), ["a1", "b1", "c1", "a2", "b2", "a3"]);
    }

    #[test]
    fn a_request_that_gave_up_waiting_keeps_no_slot() {
        let (slots, namespace) = (Slots::new(1), "a".into());
        let first = slots.take(&namespace).now_or_never().unwrap();
        assert!(slots.take(&namespace).now_or_never().is_none());
        drop(first);
        assert!(slots.take(&namespace).now_or_never().is_some());
    }
}
