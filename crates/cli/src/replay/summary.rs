//! The outcome of a replay, as JSON or as text.

use std::fmt;

use indicatif::{BinaryBytes, HumanCount};
use serde::Serialize;

#[derive(Serialize)]
pub struct Failure {
    pub line: u64,
    pub size: u64,
    pub message: String,
}

#[derive(Serialize)]
pub struct BudgetSummary {
    pub name: String,
    pub peak_live_bytes: u64,
    pub peak_held_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub driver_allocations: u64,
    pub page_moves: u64,
    pub peak_spilled_bytes: u64,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub simulated: bool,
    pub fits: bool,
    pub allocations: u64,
    pub frees: u64,
    pub peak_live_bytes: u64,
    pub peak_held_bytes: u64,
    pub peak_spilled_bytes: u64,
    pub driver_allocations: u64,
    pub failed_allocations: u64,
    pub first_failure: Option<Failure>,
    pub skipped_failure_rows: u64,
    pub unmatched_frees: u64,
    pub missing_frees: u64,
    pub cut_short: bool,
    pub budgets: Vec<BudgetSummary>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let driver = if self.simulated { "the simulated driver" } else { "the GPU" };
        let (allocations, frees) = (HumanCount(self.allocations), HumanCount(self.frees));
        writeln!(out, "Replayed {allocations} allocations and {frees} frees on {driver}.\n")?;
        let heading = ["", "peak live", "peak held", "held/live", "limit", "driver allocations"].map(String::from);
        for [name, live, held, ratio, limit, calls] in [heading].into_iter().chain(self.budgets.iter().map(cells)) {
            writeln!(out, "{name:<10} {live:>11} {held:>11} {ratio:>10} {limit:>11} {calls:>19}")?;
        }
        writeln!(out)?;
        if self.skipped_failure_rows > 0 {
            writeln!(out, "Failures in the recording, not replayed: {}.", HumanCount(self.skipped_failure_rows))?;
        }
        for BudgetSummary { name, peak_spilled_bytes, .. } in self.budgets.iter().filter(|it| it.peak_spilled_bytes > 0)
        {
            writeln!(out, "On {name} it spills up to {} to host memory.", BinaryBytes(*peak_spilled_bytes))?;
        }
        match &self.first_failure {
            None if self.peak_spilled_bytes > 0 => write!(out, "It fits by spilling: every allocation succeeded."),
            None => write!(out, "It fits: every allocation succeeded."),
            Some(Failure { line, message, .. }) => {
                writeln!(out, "It does not fit: {} of the allocations failed.", HumanCount(self.failed_allocations))?;
                write!(out, "The first is in line {line}: {message}")
            }
        }
    }
}

fn cells(budget: &BudgetSummary) -> [String; 6] {
    let (live, held) = (budget.peak_live_bytes, budget.peak_held_bytes);
    // Less held than live means that allocations failed or spilled, and then the ratio says nothing.
    let ratio = if (1..=held).contains(&live) { format!("{:.3}", held as f64 / live as f64) } else { "-".to_owned() };
    [
        budget.name.clone(),
        BinaryBytes(live).to_string(),
        BinaryBytes(held).to_string(),
        ratio,
        budget.limit_bytes.map_or("none".to_owned(), |limit| BinaryBytes(limit).to_string()),
        HumanCount(budget.driver_allocations).to_string(),
    ]
}
