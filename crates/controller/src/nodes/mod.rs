//! Keeps what the controller knows of nodes up to date.

pub(crate) mod health;
pub(crate) mod leases;
pub(crate) mod memory;
pub(crate) mod readiness;
