//! With `SIMULATOR_DIGESTS` set, each seed prints a hash of its whole trace. A change that is meant to alter no
//! behaviour must leave them all as they were.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hasher};
use std::sync::LazyLock;

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("SIMULATOR_DIGESTS").is_some());

thread_local! {
    static OF_THIS_SEED: RefCell<DefaultHasher> = RefCell::default();
}

pub(crate) fn add(what: impl FnOnce() -> String) {
    if *IS_WANTED {
        OF_THIS_SEED.with_borrow_mut(|hasher| hasher.write(what().as_bytes()));
    }
}

pub(crate) fn print(set: &str, seed: u64) {
    if *IS_WANTED {
        println!("digest {set} {seed} {:016x}", OF_THIS_SEED.take().finish());
    }
}
