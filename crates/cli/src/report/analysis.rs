//! One pass over a trace that gathers everything a report shows.

use std::collections::BTreeMap;

use anyhow::Result;

use super::call_sites::Rule;
use super::clock::Clock;
use super::export::pytorch::Recorder;
use super::growth::Moment;
use super::holders::{HolderId, Label, clip, size_class};
use super::memory::{Failure, Memory};
use super::timeline::Timeline;
use crate::trace::{Action, Block, Budget, Ledger, Row, Trace};

// These bounds are shared by all of a report's traces, so that many ranks cost no more than one.
const LEVEL_BYTES: usize = 5_000_000;
const STACK_BYTES: usize = 2_000_000;
const ENOUGH_STEPS: usize = 3000;
const LABEL_ROOM_BYTES: usize = 64 << 20;
const KEY_WEIGHT: usize = 16_000;
const MAX_FAILURES: usize = 1000;
/// But each trace's share is at least this fraction.
const MOST_SHARES: usize = 32;

/// The timeline keeps the moments of a budget's first failures, however it thins.
const PINNED_FAILURES: u64 = 20;
const HOLDERS_PER_FAILURE: usize = 6;
const MAX_REASON_BYTES: usize = 1024;
/// The timelines' size is checked after every so many rows.
const CHECK_INTERVAL: u64 = 4096;

pub struct Analysis {
    pub name: String,
    pub memories: BTreeMap<Budget, Memory>,
    pub events: u64,
    /// In microseconds; 0 if the trace has no usable times.
    pub duration: u64,
    pub warnings: Vec<String>,
}

struct Pass<'a> {
    rule: &'a Rule,
    recorder: Option<&'a mut Recorder>,
    shares: usize,
    memories: BTreeMap<Budget, Memory>,
    now: Moment,
    clock: Clock,
    ledger: Ledger<HolderId>,
    label: Label,
    label_room: usize,
    failures_kept: usize,
}

impl Analysis {
    /// `traces` is how many the report has.
    pub fn of(name: String, trace: Trace, rule: &Rule, traces: usize, recorder: Option<&mut Recorder>) -> Result<Self> {
        let shares = traces.clamp(1, MOST_SHARES);
        let mut pass = Pass {
            rule,
            recorder,
            shares,
            memories: BTreeMap::new(),
            now: Moment::default(),
            clock: Clock::default(),
            ledger: Ledger::new(),
            label: Label::default(),
            label_room: LABEL_ROOM_BYTES / shares,
            failures_kept: 0,
        };
        let tail = trace.for_each(|row| pass.take(row))?;
        for track in pass.memories.values_mut().flat_map(|memory| [&mut memory.levels, &mut memory.stacks]) {
            track.timeline.finish(pass.now.time);
        }
        pass.bound_timelines();

        let Pass { memories, now, clock, ledger, .. } = pass;
        let crowded = memories.values().any(|memory| memory.holders.overflowed);
        let crowded = crowded.then(|| "too many labels were live at once; the later ones are shown as one".to_owned());
        let duration = if clock.fault.is_some() { 0 } else { now.time };
        let warnings = ledger.mismatches.warnings().chain(tail.warning()).chain(clock.fault).chain(crowded).collect();
        Ok(Self { name, memories, events: now.event, duration, warnings })
    }
}

impl Pass<'_> {
    fn take(&mut self, row: &Row) -> Result<()> {
        self.clock.advance(row);
        self.now = Moment { event: self.now.event + 1, time: self.clock.elapsed };
        match row.action {
            Action::Allocate => self.allocate(row)?,
            Action::Failure => self.fail(row),
            Action::Home => self.memories.values_mut().for_each(|memory| memory.spill.end(row.pointer)),
            Action::Free => {
                if let Some(block) = self.ledger.free(row) {
                    self.release(&block, row);
                    self.memories.entry(block.budget).or_default().sample(self.now, row.held, false);
                }
            }
        }
        if self.now.event.is_multiple_of(CHECK_INTERVAL) {
            self.bound_timelines();
        }
        Ok(())
    }

    fn allocate(&mut self, row: &Row) -> Result<()> {
        if let Some(block) = self.ledger.displace(row) {
            self.release(&block, row);
            if block.budget != row.budget() {
                self.memories.entry(block.budget).or_default().sample(self.now, None, false);
            }
        }
        let memory = self.memories.entry(row.budget()).or_default();
        memory.sizes.entry(size_class(row.size)).or_default().allocations += 1;
        if row.pointer != 0 {
            self.label.read(row);
            let id = memory.holders.find(&self.label, memory.epoch, &mut self.label_room);
            self.ledger.allocate(row, || id)?;
            memory.add(id, row.size, self.now, self.rule);
            if row.spilled > 0 {
                let site = self.rule.site(&self.label.stack);
                memory.spill.begin(row.pointer, row.spilled.min(row.size), &self.label.name, &site);
            }
            if let Some(recorder) = &mut self.recorder {
                recorder.allocate(row, &memory.holders.get(id).label, self.now.time);
            }
        }
        memory.sample(self.now, row.held, false);
        memory.bound_keys(KEY_WEIGHT / self.shares, self.rule);
        Ok(())
    }

    fn release(&mut self, block: &Block<HolderId>, row: &Row) {
        let memory = self.memories.entry(block.budget).or_default();
        memory.remove(block.payload, block.size);
        memory.spill.end(row.pointer);
        if let Some(recorder) = &mut self.recorder {
            recorder.free(block.budget, row.pointer, self.now.time);
        }
    }

    fn fail(&mut self, row: &Row) {
        let memory = self.memories.entry(row.budget()).or_default();
        memory.failure_count += 1;
        let state = memory.sample(self.now, row.held, memory.failure_count <= PINNED_FAILURES);
        self.label.read(row);
        if let Some(recorder) = &mut self.recorder {
            recorder.fail(row, &self.label, self.now.time);
        }
        if self.failures_kept < MAX_FAILURES / self.shares {
            self.failures_kept += 1;
            let (label, holders, mut reason) =
                (self.label.clone(), memory.live_now(HOLDERS_PER_FAILURE), String::new());
            clip(&mut reason, &cause(&row.reason()), MAX_REASON_BYTES);
            memory.failures.push(Failure { line: row.line, size: row.size, label, reason, state, holders });
        }
    }

    fn bound_timelines(&mut self) {
        let enough_steps = ENOUGH_STEPS / (self.shares * self.memories.len()).max(1).isqrt();
        while let Some(memory) = self.largest_past(LEVEL_BYTES, |memory| &memory.levels.timeline) {
            memory.shrink_levels(enough_steps);
        }
        while let Some(memory) = self.largest_past(STACK_BYTES, |memory| &memory.stacks.timeline) {
            memory.stacks.timeline.halve();
        }
    }

    /// The budget whose timeline should shrink, if all of them together take too much.
    fn largest_past(&mut self, bytes: usize, timeline: fn(&Memory) -> &Timeline) -> Option<&mut Memory> {
        let taken: usize = self.memories.values().map(|memory| timeline(memory).bytes()).sum();
        let candidates = self.memories.values_mut().filter(|memory| timeline(memory).can_halve());
        candidates.max_by_key(|memory| timeline(memory).bytes()).filter(|_| taken > bytes / self.shares)
    }
}

/// The pool's message without the request and the holders, which the report has already.
fn cause(message: &str) -> String {
    let rest = message.split_once(", but ").map_or(message, |(_, rest)| rest);
    rest.split(". ").filter(|sentence| !sentence.starts_with("Largest ")).collect::<Vec<_>>().join(". ")
}
