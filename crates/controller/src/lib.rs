//! Watches jobs and carries out their plans.
