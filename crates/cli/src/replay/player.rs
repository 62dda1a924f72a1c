//! Turns each row into a call to the pool.

use std::collections::{BTreeMap, HashMap};
use std::ptr::null_mut;

use anyhow::Result;

use super::driver::{Driver, Stream};
use super::pool::{self, Granted};
use super::summary::{BudgetSummary, Failure, Summary};
use crate::trace::{Action, Block, Budget, Kind, Ledger, Retries, Row, Tail};

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;
/// Past this many, the streams so far are taken to be destroyed: a trace does not record that.
const MAX_STREAMS: usize = 4096;

#[derive(PartialEq, Eq, Hash)]
struct StreamName {
    device: u8,
    handle: u64,
    /// Empty, except for the handle that means another stream on each thread.
    thread: Vec<u8>,
}

#[derive(Default)]
struct Demand {
    live: u64,
    peak: u64,
    /// Kinds peak at different times, so once a budget has a second one, their joint peak is followed here.
    joint_peak_held: Option<u64>,
}

pub struct Player {
    driver: Driver,
    /// A block whose allocation failed stays in the ledger without memory, so that its free still pairs.
    ledger: Ledger<Option<Granted>>,
    streams: HashMap<StreamName, Stream>,
    demands: BTreeMap<Budget, Demand>,
    retries: Retries,
    summary: Summary,
}

impl Player {
    pub fn new(driver: Driver) -> Self {
        let summary = Summary { simulated: driver.is_simulated(), ..Summary::default() };
        Self {
            driver,
            ledger: Ledger::new(),
            streams: HashMap::new(),
            demands: BTreeMap::new(),
            retries: Retries::default(),
            summary,
        }
    }

    pub fn play(&mut self, row: &Row) -> Result<()> {
        self.retries.watch(row);
        match row.action {
            Action::Home => Ok(()),
            Action::Allocate => self.allocate(row),
            Action::Free => self.ledger.free(row).map_or(Ok(()), |block| {
                self.summary.frees += 1;
                self.release(block, row)
            }),
            Action::Failure => {
                self.summary.skipped_failure_rows += 1;
                Ok(())
            }
        }
    }

    pub fn finish(self, tail: Tail) -> Result<Summary> {
        let mut summary = self.summary;
        for (&budget, demand) in &self.demands {
            let figures = pool::figures(budget)?;
            let peak_held_bytes = figures.peak_held_bytes.max(demand.joint_peak_held.unwrap_or(0));
            summary.peak_held_bytes += peak_held_bytes;
            summary.peak_spilled_bytes += figures.peak_spilled_bytes;
            summary.driver_allocations += figures.driver_allocations;
            summary.budgets.push(BudgetSummary {
                name: budget.to_string(),
                peak_live_bytes: demand.peak,
                peak_held_bytes,
                limit_bytes: pool::limit(budget)?,
                driver_allocations: figures.driver_allocations,
                page_moves: figures.page_moves,
                peak_spilled_bytes: figures.peak_spilled_bytes,
            });
        }
        let mismatches = self.ledger.mismatches;
        summary.fits = summary.failed_allocations == 0;
        summary.peak_live_bytes = self.ledger.peak_live_bytes;
        summary.unmatched_frees = mismatches.unmatched_frees.count;
        summary.missing_frees = mismatches.missing_frees.count;
        summary.cut_short = matches!(tail, Tail::Cut(_));
        let nothing = (summary.allocations == 0).then(|| "the trace has no allocations".to_owned());
        summary.warnings = mismatches.warnings().chain(tail.warning()).chain(nothing).collect();
        summary.warnings.extend(self.retries.warning());
        Ok(summary)
    }

    fn allocate(&mut self, row: &Row) -> Result<()> {
        self.summary.allocations += 1;
        if row.pointer == 0 {
            return Ok(());
        }
        if let Some(block) = self.ledger.displace(row) {
            self.release(block, row)?;
        }
        let stream = self.stream(row.budget(), row)?;
        let granted = pool::allocate(row.kind, row.size, stream)?.unwrap_or_else(|message| {
            self.summary.failed_allocations += 1;
            self.summary.first_failure.get_or_insert(Failure { line: row.line, size: row.size, message });
            None
        });
        self.ledger.allocate(row, || granted)?;
        let demand = self.demands.entry(row.budget()).or_default();
        demand.live += row.size;
        demand.peak = demand.peak.max(demand.live);
        if demand.joint_peak_held.is_some() || matches!(row.kind, Kind::Managed | Kind::WriteCombined) {
            demand.joint_peak_held = demand.joint_peak_held.max(Some(pool::figures(row.budget())?.held_bytes));
        }
        Ok(())
    }

    fn release(&mut self, block: Block<Option<Granted>>, row: &Row) -> Result<()> {
        self.demands.entry(block.budget).or_default().live -= block.size;
        let stream = self.stream(block.budget, row)?;
        block.payload.map_or(Ok(()), |granted| pool::free(granted, stream))
    }

    /// Selects the budget's device, and gives the stream that plays the row's. Host memory is not stream-ordered.
    fn stream(&mut self, budget: Budget, row: &Row) -> Result<Option<Stream>> {
        let Budget::Device(device) = budget else { return Ok(None) };
        self.driver.select(device)?;
        if row.stream <= LEGACY_STREAM {
            return Ok(Some(null_mut()));
        }
        let thread = if row.stream == PER_THREAD_STREAM { row.thread.to_vec() } else { Vec::new() };
        let name = StreamName { device, handle: row.stream, thread };
        if let Some(&stream) = self.streams.get(&name) {
            return Ok(Some(stream));
        }
        if self.streams.len() == MAX_STREAMS {
            for (_, stream) in self.streams.drain() {
                // SAFETY: the map held the only copy.
                unsafe { self.driver.destroy_stream(stream) }?;
            }
        }
        let stream = self.driver.create_stream()?;
        self.streams.insert(name, stream);
        Ok(Some(stream))
    }
}
