//! The command line of a benchmark binary.

use std::{env, process::ExitCode};

/// A name, and the function that measures it and prints its tables.
pub type Group = (&'static str, fn());

/// Runs the groups that the arguments name, or all of them.
pub fn run_groups(groups: &[Group]) -> ExitCode {
    let names: Vec<_> = groups.iter().map(|&(name, _)| name).collect();
    let asked: Vec<String> = env::args().skip(1).collect();
    if let Some(unknown) = asked.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no group {unknown:?}; the groups are: {}", names.join(" "));
        return ExitCode::FAILURE;
    }
    for (name, measure) in groups {
        if asked.is_empty() || asked.iter().any(|asked| asked == name) {
            measure();
        }
    }
    super::goal::print_verdicts();
    ExitCode::SUCCESS
}
