//! Targets, and whether the figures of this run meet them.

use std::sync::Mutex;

use super::Table;

static VERDICTS: Mutex<Vec<[String; 4]>> = Mutex::new(Vec::new());

/// What a figure should be.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

impl Goal {
    /// Adds a row to the table of targets that ends the run, unless `ONLY` left no figure.
    pub fn judge(self, what: impl Into<String>, figure: Option<f64>, unit: &str) {
        let Some(figure) = figure else { return };
        let (target, is_met) = match self {
            Self::AtLeast(bound) => (format!("≥ {bound}{unit}"), figure >= bound),
            Self::AtMost(bound) => (format!("≤ {bound}{unit}"), figure <= bound),
        };
        let digits = match figure.abs() {
            ..20.0 => 2,
            20.0..100.0 => 1,
            _ => 0,
        };
        let verdict = if is_met { "met" } else { "**missed**" };
        let row = [what.into(), target, format!("{figure:.digits$}{unit}"), verdict.into()];
        VERDICTS.lock().expect("no panic under the lock").push(row);
    }
}

pub(super) fn print_verdicts() {
    let verdicts = VERDICTS.lock().expect("no panic under the lock");
    if !verdicts.is_empty() {
        let mut table = Table::new("Targets", ["Work", "Target", "Measured", ""]);
        verdicts.iter().for_each(|row| table.row(row));
        table.print();
    }
}
