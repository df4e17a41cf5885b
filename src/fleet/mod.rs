//! The fleet, on Redis.

pub(crate) mod exports {}
