//! The fleet, on real Redis servers. `tests/run` installs one if it is missing.
#![allow(dead_code)]

#[path = "../../examples/support/redis.rs"]
mod servers;

mod cable;
mod rig;

mod sharing;
