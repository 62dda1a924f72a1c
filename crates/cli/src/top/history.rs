//! The recent readings, and the rates that follow from them.

use std::collections::VecDeque;

use super::reading::{Budget, Reading};

/// More than a wide terminal has columns.
const KEPT: usize = 300;

/// One budget of one process.
#[derive(Clone, PartialEq)]
pub struct Key {
    pub pid: u32,
    pub place: String,
}

#[derive(Default)]
pub struct History(VecDeque<Reading>);

impl History {
    pub fn add(&mut self, reading: Reading) {
        self.0.truncate(KEPT - 1);
        self.0.push_front(reading);
    }

    pub fn latest(&self) -> &Reading {
        self.0.front().expect("it begins with a reading")
    }

    /// Each reading that has this budget, newest first.
    pub fn of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (&'a Reading, &'a Budget)> + Clone {
        self.0.iter().filter_map(|reading| {
            let process = reading.processes.iter().find(|process| process.pid == key.pid)?;
            Some((reading, process.budgets.iter().find(|budget| budget.place() == key.place)?))
        })
    }

    pub fn allocations_per_second(&self, key: &Key) -> Option<f64> {
        let mut readings = self.of(key);
        let ((now, budget), (then, before)) = (readings.next()?, readings.next()?);
        Some(budget.allocations.checked_sub(before.allocations)? as f64 / (now.at - then.at).as_secs_f64())
    }

    /// Since the last reading that shows fewer allocations, or else since the process began.
    pub fn hit_rate(&self, key: &Key) -> Option<f64> {
        let mut budgets = self.of(key).map(|(_, budget)| budget);
        let now = budgets.next().filter(|now| now.allocations > 0)?;
        let before = budgets.find(|it| it.allocations < now.allocations).map_or((0, 0), |it| (it.hits, it.allocations));
        Some((now.hits.saturating_sub(before.0) as f64 / (now.allocations - before.1) as f64).min(1.0))
    }
}
