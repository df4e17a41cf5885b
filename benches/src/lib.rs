//! What the benchmarks share: interleaved rounds, and Markdown tables of their times.
//!
//! ```no_run
//! use shield_benches::{Contender, Race, Table, Threads};
//!
//! let mut race = Race::new();
//! race.enter(Contender::new("clock", |_lane| async |_turn| std::time::Instant::now()));
//! race.enter(Contender::new("nothing", |_lane| async |turn| turn));
//! Table::of_race("Reading the clock", &mut race, &Threads::BOTH).print();
//! ```

mod harness;
pub mod peers;
pub mod workload;

pub use harness::{
    Calls, Contender, Core, Goal, Group, Lane, Nanos, Race, Table, Threads, Timings, block_on,
    run_groups, setting,
};
