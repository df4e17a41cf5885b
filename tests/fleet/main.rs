//! The fleet, on real Redis servers. `tests/run` installs one if it is missing.

#[path = "../../examples/support/redis.rs"]
mod servers;

mod cable;
mod rig;

mod access;
mod formats;
mod grpc;
mod joining;
mod leases;
mod lifecycle;
mod outages;
mod races;
mod sharing;
mod topologies;
mod typed;
mod writes;
