//! Gathers the runs as they end, and has the last word.

use tower::BoxError;

use super::{
    contenders::{BURST, RATE},
    rig::{Record, Verdict},
    scenes::Promise,
    table::{self, Row},
};

/// What the shield promises in every scene.
const ALWAYS: [Promise; 3] = [
    Promise { text: "no answer is wrong", is_kept: |run| run.count(Verdict::Wrong) == 0 },
    Promise { text: "nobody is stranded", is_kept: |run| run.count(Verdict::Stranded) == 0 },
    Promise {
        text: "the origin stays within the limit",
        is_kept: |run| run.is_within(RATE, BURST),
    },
];

#[derive(Default)]
pub struct Report {
    pub rows: Vec<Row>,
    broken: Vec<String>,
}

impl Report {
    pub fn add(&mut self, scene: &'static str, contender: &'static str, record: Record) {
        eprintln!("      {contender}: {} at the origin", record.queries.len());
        self.rows.push(Row { scene, contender, record });
    }

    /// Holds a run to the scene's own promises and to the general ones.
    pub fn check(&mut self, scene: &str, promises: &[Promise], record: &Record) {
        let broken = ALWAYS.iter().chain(promises).filter(|promise| !(promise.is_kept)(record));
        self.broken.extend(broken.map(|promise| format!("\n  {scene}: {}", promise.text)));
    }

    /// Prints the table, and fails if a promise was broken.
    pub fn finish(&self) -> Result<(), BoxError> {
        println!("\n{}\n{}\n", table::render(&self.rows), table::LEGEND);
        if !self.broken.is_empty() {
            return Err(format!("the shield broke its promises:{}", self.broken.concat()).into());
        }
        println!("The shield kept every promise.");
        Ok(())
    }
}
