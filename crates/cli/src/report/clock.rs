//! Turns times of day into time since the first row, which never runs back.

use crate::trace::Row;

const DAY_MICROS: u64 = 24 * 60 * 60 * 1_000_000;
/// A step back up to this long is threads logging out of order.
const DISORDER_MICROS: u64 = 500_000;
/// A step back up to this long is a clock being set, and time goes on from there. A longer one is the next day.
const CLOCK_CHANGE_MICROS: u64 = DAY_MICROS / 12;

#[derive(Default)]
pub struct Clock {
    latest: Option<u64>,
    pub elapsed: u64,
    /// Why the times cannot be used.
    pub fault: Option<String>,
}

impl Clock {
    pub fn advance(&mut self, row: &Row) {
        if self.fault.is_some() {
            return;
        }
        match row.time() {
            Ok(Some(time)) => {
                let latest = *self.latest.get_or_insert(time);
                let step = (time % DAY_MICROS + DAY_MICROS - latest % DAY_MICROS) % DAY_MICROS;
                let step_back = DAY_MICROS - step;
                if step_back > CLOCK_CHANGE_MICROS {
                    self.elapsed += step;
                }
                if step_back > DISORDER_MICROS {
                    self.latest = Some(time);
                }
            }
            Ok(None) => {}
            Err(error) => self.fault = Some(format!("line {}: {error}, so the timeline counts events", row.line)),
        }
    }
}
