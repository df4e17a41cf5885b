//! The layers on a typed service, under a paused clock.

mod breaker;
mod coalescing;
mod gate;
mod invalidation;
mod limit;
mod memory;
mod operations;
mod origin;
mod settings;
mod stacking;
mod ttl;
mod upkeep;
mod writes;
