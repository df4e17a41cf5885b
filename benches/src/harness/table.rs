//! Results as Markdown, ready to paste.

use super::{Race, Threads};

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
        let mut table = Self::new(title, [""]);
        for &threads in threads {
            let timings = race.run(threads).0;
            table.header.extend([threads.to_string(), "Ratio".into()]);
            for (place, (name, time)) in timings.iter().enumerate() {
                if place == table.rows.len() {
                    table.row([name]);
                }
                table.rows[place].extend([time.to_string(), time.times(timings[0].1)]);
            }
        }
        table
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
