//! The table of results.

use std::time::Duration;

use super::rig::{Record, Verdict};

const WORST_STRETCH: Duration = Duration::from_millis(100);
const HEADINGS: [&str; 11] = [
    "scene",
    "with",
    "requests",
    "origin queries",
    "worst 100 ms",
    "errors",
    "refused",
    "wrong",
    "stale",
    "p50 ms",
    "p99 ms",
];
/// This many columns hold names, which are aligned to the left.
const NAMES: usize = 2;

pub const LEGEND: &str = "\
worst 100 ms  the most queries that reached the origin in any 100 ms
refused       turned away at once, with a time to retry
wrong         older than a write that had already been acknowledged
stale         right, but from a copy past its TTL, and marked so";

/// One contender in one scene.
pub struct Row {
    pub scene: &'static str,
    pub contender: &'static str,
    pub record: Record,
}

/// The rows as a Markdown table, padded to be read as it is.
pub fn render(rows: &[Row]) -> String {
    let mut lines = vec![HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(cells));
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(width);
    let rule =
        |column: usize| "-".repeat(widths[column] - 1) + if column < NAMES { "-" } else { ":" };
    lines.insert(1, std::array::from_fn(rule));

    let pad = |(column, cell): (usize, &String)| match widths[column] {
        width if column < NAMES => format!("| {cell:<width$} "),
        width => format!("| {cell:>width$} "),
    };
    lines.iter().map(|line| line.iter().enumerate().map(pad).collect::<String>() + "|\n").collect()
}

fn cells(Row { scene, contender, record }: &Row) -> [String; HEADINGS.len()] {
    [
        scene.to_string(),
        contender.to_string(),
        record.samples.len().to_string(),
        record.queries.len().to_string(),
        record.most_queries_in(WORST_STRETCH).to_string(),
        record.errors().to_string(),
        record.count(Verdict::Refused).to_string(),
        record.count(Verdict::Wrong).to_string(),
        record.count(Verdict::Stale).to_string(),
        milliseconds(record.latency(50)),
        milliseconds(record.latency(99)),
    ]
}

pub fn milliseconds(span: Duration) -> String {
    format!("{:.1}", span.as_secs_f64() * 1000.0)
}
