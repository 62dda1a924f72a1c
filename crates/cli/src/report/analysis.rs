//! One pass over a trace that gathers everything the page shows.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;

use super::holders::{HolderId, Holders, Label, largest, size_class};
use super::tally::{Epoch, Tally, Usage};
use super::timeline::{Sample, Timeline};
use crate::trace::{Action, Block, Budget, Ledger, Row, Trace};

// These bounds are shared by all budgets, so that many devices cost no more than one.
const MAX_BUCKETS: usize = 24_000;
const LABEL_ROOM_BYTES: usize = 64 << 20;
pub const MAX_FAILURES: usize = 1000;

const HOLDERS_PER_FAILURE: usize = 3;
const DAY_MICROS: u64 = 24 * 60 * 60 * 1_000_000;
/// A step back up to this long is threads logging out of order.
const DISORDER_MICROS: u64 = 500_000;
/// A step back up to this long is a clock being set, and time goes on from there. A longer one is the next day.
const CLOCK_CHANGE_MICROS: u64 = DAY_MICROS / 12;

pub struct Failure {
    pub line: u64,
    pub size: u64,
    pub label: Label,
    pub state: Sample,
    pub live_blocks: u64,
    pub holders: Vec<(Rc<Label>, Usage)>,
}

#[derive(Default)]
pub struct SizeClass {
    pub allocations: u64,
    pub tally: Tally,
}

/// The story of one budget.
pub struct Memory {
    pub total: Tally,
    pub epoch: Epoch,
    pub peak: Sample,
    pub peak_held: Option<u64>,
    held: Option<u64>,
    pub sizes: BTreeMap<u8, SizeClass>,
    pub holders: Holders,
    pub timeline: Timeline,
    pub failure_count: u64,
    pub failures: Vec<Failure>,
}

impl Memory {
    fn new() -> Self {
        Self {
            total: Tally::default(),
            epoch: Epoch::default(),
            peak: Sample::default(),
            peak_held: None,
            held: None,
            sizes: BTreeMap::new(),
            holders: Holders::new(),
            timeline: Timeline::new(),
            failure_count: 0,
            failures: Vec::new(),
        }
    }
}

/// Turns times of day into time since the first row, which never runs back.
#[derive(Default)]
struct Clock {
    latest: Option<u64>,
    elapsed: u64,
    /// Why the times cannot be used.
    fault: Option<String>,
}

impl Clock {
    fn advance(&mut self, row: &Row) {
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

pub struct Analysis {
    pub memories: BTreeMap<Budget, Memory>,
    pub events: u64,
    pub warnings: Vec<String>,
    clock: Clock,
    ledger: Ledger<HolderId>,
    label: Label,
    label_room: usize,
    buckets: usize,
    failures_kept: usize,
}

impl Analysis {
    pub fn of(trace: Trace) -> Result<Self> {
        let mut this = Self {
            memories: BTreeMap::new(),
            events: 0,
            warnings: Vec::new(),
            clock: Clock::default(),
            ledger: Ledger::new(),
            label: Label::default(),
            label_room: LABEL_ROOM_BYTES,
            buckets: 0,
            failures_kept: 0,
        };
        let tail = trace.for_each(|row| this.take(row))?;
        let crowded = this.memories.values().any(|memory| memory.holders.overflowed);
        let crowded = crowded.then(|| "too many labels were live at once; the later ones are shown as one".to_owned());
        let warnings = this.ledger.mismatches.warnings().chain(tail.warning()).chain(this.clock.fault.clone());
        this.warnings = warnings.chain(crowded).collect();
        Ok(this)
    }

    /// In microseconds; 0 if the trace has no usable times.
    pub fn duration(&self) -> u64 {
        if self.clock.fault.is_some() { 0 } else { self.clock.elapsed }
    }

    fn take(&mut self, row: &Row) -> Result<()> {
        self.events += 1;
        if self.clock.fault.is_none() {
            self.clock.advance(row);
        }
        match row.action {
            Action::Allocate => self.allocate(row)?,
            Action::Failure => self.fail(row),
            Action::Free => {
                if let Some(block) = self.ledger.free(row) {
                    self.release(&block);
                    self.sample(block.budget, row);
                }
            }
        }
        Ok(())
    }

    fn allocate(&mut self, row: &Row) -> Result<()> {
        if let Some(block) = self.ledger.displace(row) {
            self.release(&block);
        }
        let memory = self.memories.entry(row.budget()).or_insert_with(Memory::new);
        let class = memory.sizes.entry(size_class(row.size)).or_default();
        class.allocations += 1;
        if row.pointer != 0 {
            self.label.read(row);
            self.ledger.allocate(row, || {
                class.tally.add(row.size, memory.epoch);
                memory.total.add(row.size, memory.epoch);
                memory.holders.add(&self.label, row.size, memory.epoch, &mut self.label_room)
            })?;
        }
        self.sample(row.budget(), row);
        Ok(())
    }

    fn release(&mut self, block: &Block<HolderId>) {
        let memory = self.memories.entry(block.budget).or_insert_with(Memory::new);
        memory.total.remove(block.size, memory.epoch);
        memory.sizes.entry(size_class(block.size)).or_default().tally.remove(block.size, memory.epoch);
        memory.holders.remove(block.payload, block.size, memory.epoch);
    }

    fn fail(&mut self, row: &Row) {
        let state = self.sample(row.budget(), row);
        let memory = self.memories.entry(row.budget()).or_insert_with(Memory::new);
        memory.failure_count += 1;
        if self.failures_kept < MAX_FAILURES {
            self.failures_kept += 1;
            self.label.read(row);
            let holders = largest(memory.holders.live(), HOLDERS_PER_FAILURE);
            memory.failures.push(Failure {
                line: row.line,
                size: row.size,
                label: self.label.clone(),
                state,
                live_blocks: memory.total.live.blocks,
                holders: holders.iter().map(|&(label, usage)| (label.clone(), usage)).collect(),
            });
        }
    }

    fn sample(&mut self, budget: Budget, row: &Row) -> Sample {
        let memory = self.memories.entry(budget).or_insert_with(Memory::new);
        memory.held = row.held.or(memory.held);
        memory.peak_held = memory.peak_held.max(memory.held);
        let (live, held) = (memory.total.live.bytes, memory.held);
        let sample = Sample { event: self.events, time: self.clock.elapsed, live, held };
        if live > memory.peak.live {
            memory.peak = sample;
            memory.epoch.0 += 1;
        }
        self.buckets -= memory.timeline.buckets();
        memory.timeline.push(sample);
        self.buckets += memory.timeline.buckets();
        if self.buckets > MAX_BUCKETS {
            let timelines = self.memories.values_mut().map(|memory| &mut memory.timeline);
            if let Some(longest) = timelines.max_by_key(|timeline| timeline.buckets()) {
                self.buckets -= longest.buckets();
                longest.halve();
                self.buckets += longest.buckets();
            }
        }
        sample
    }
}
