//! What a memory budget buys, and whether it holds.

mod hit_rate;
mod memory;

use std::process::ExitCode;

fn main() -> ExitCode {
    if memory::flood_if_asked() {
        return ExitCode::SUCCESS;
    }
    shield_benches::run_groups(&[("hit-rate", hit_rate::hit_rate), ("memory", memory::memory)])
}
