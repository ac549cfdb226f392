//! The signals that the container's first process gets.

use rustix::process::Signal;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::mpsc;

pub(crate) struct Arrival {
    pub(crate) signal: Signal,
    /// Absent for the kubelet, which has no pid in the container.
    sender: Option<i32>,
}

impl Arrival {
    /// Whether this is a usual stop signal from outside. The program's own `kill 0` reaches us too, and does not count.
    pub(crate) fn is_stop(&self, is_of_program: impl FnOnce(i32) -> bool) -> bool {
        matches!(self.signal, Signal::Term | Signal::Int | Signal::Quit)
            && !self.sender.is_some_and(is_of_program)
    }
}

/// All standard signals, but for those that cannot be caught or that tell of the supervisor's own faults and writes.
pub(crate) fn catch() -> std::io::Result<mpsc::Receiver<Arrival>> {
    use Signal::*;
    let own = [Kill, Stop, Fpe, Ill, Segv, Bus, Abort, Trap, Sys, Ttin, Ttou, Pipe, Xfsz];
    let caught =
        (1..32).filter(|number| Signal::from_raw(*number).is_some_and(|signal| !own.contains(&signal)));
    let mut signals = SignalsInfo::<WithOrigin>::new(caught)?;
    let (arrivals, receiver) = mpsc::channel(16);
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for origin in &mut signals {
            let sender = origin.process.map(|process| process.pid).filter(|pid| *pid > 0);
            if let Some(signal) = Signal::from_raw(origin.signal) {
                let _ = arrivals.blocking_send(Arrival { signal, sender });
            }
        }
    })?;
    Ok(receiver)
}
