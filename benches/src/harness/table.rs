//! Results as Markdown, ready to paste.

use std::{borrow::Borrow, iter};

use super::{Race, Threads, Timings};

#[derive(Debug)]
pub struct Table {
    title: String,
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: impl Into<String>, header: impl IntoIterator<Item: ToString>) -> Self {
        Self { title: title.into(), header: cells(header), rows: Vec::new() }
    }

    /// Runs `race`, and gives each contender's time and its ratio to the first one's.
    pub fn of_race(title: impl Into<String>, race: &mut Race<'_>, threads: &[Threads]) -> Self {
        let runs: Vec<_> = threads.iter().map(|&threads| (threads, race.run(threads))).collect();
        Self::of_runs(title, runs)
    }

    /// A row for each contender, and for each run its time and its ratio to the first one's.
    pub fn of_runs(
        title: impl Into<String>,
        runs: impl IntoIterator<Item = (impl ToString, impl Borrow<Timings>)>,
    ) -> Self {
        let mut table = Self::new(title, [""]);
        for (heading, timings) in runs {
            let timings = &timings.borrow().0;
            table.header.extend([heading.to_string(), "Ratio".into()]);
            for (place, (name, time)) in timings.iter().enumerate() {
                if place == table.rows.len() {
                    table.row([name]);
                }
                table.rows[place].extend([time.to_string(), time.times(timings[0].1)]);
            }
        }
        table
    }

    /// Adds a row for one case, with a column for each contender. The first case names them.
    pub fn case(&mut self, label: impl ToString, Timings(timings): &Timings) {
        if self.rows.is_empty() {
            self.header.extend(timings.iter().map(|(name, _)| name.clone()));
        }
        let cells = timings.iter().enumerate().map(|(place, (_, time))| match place {
            0 => time.to_string(),
            _ => format!("{time} ({})", time.times(timings[0].1)),
        });
        self.row(iter::once(label.to_string()).chain(cells));
    }

    pub fn row(&mut self, row: impl IntoIterator<Item: ToString>) {
        self.rows.push(cells(row));
    }

    pub fn print(&self) {
        println!("### {}\n", self.title);
        println!("| {} |", self.header.join(" | "));
        println!("| --- |{}", " ---: |".repeat(self.header.len() - 1));
        for row in &self.rows {
            println!("| {} |", row.join(" | "));
        }
        println!();
    }
}

fn cells(row: impl IntoIterator<Item: ToString>) -> Vec<String> {
    row.into_iter().map(|cell| cell.to_string()).collect()
}
