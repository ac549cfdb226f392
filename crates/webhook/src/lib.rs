//! The admission server, its certificates and its lease.
