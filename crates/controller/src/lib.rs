//! Watches jobs and carries out their plans.

pub mod client;
pub mod election;
