//! A budget's states over time, each with what changed since the one before. Thinning drops states and never alters
//! one, so whatever is kept is exact.

use std::cmp::Reverse;

use serde::Serialize;

use super::keys::KeyId;

/// About what each takes in the page.
const STEP_BYTES: usize = 50;
const CHANGE_BYTES: usize = 16;
/// New steps are thinned in batches of at least this many.
const BATCH: usize = 1024;
/// A bucket with more rows is thinned while it fills.
const LONGEST_BATCH: u64 = 1 << 16;

/// The state of a budget after one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Sample {
    /// The row's number among all of the trace's rows, from 1.
    pub event: u64,
    /// Microseconds since the first row.
    pub time: u64,
    pub live: u64,
    pub held: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Change {
    pub key: KeyId,
    pub blocks: i64,
    pub bytes: i64,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub sample: Sample,
    /// Microseconds until the budget's next row.
    pub lasted: u64,
    /// It lasted longest in its bucket.
    is_typical: bool,
    is_pinned: bool,
    /// Its number among the budget's rows.
    ordinal: u64,
    /// Where its changes end.
    end: usize,
}

/// A bucket is a run of steps that is short both in rows and in time, so either axis is right to within a bucket.
#[derive(Default)]
pub struct Timeline {
    steps: Vec<Step>,
    changes: Vec<Change>,
    /// The steps from here on are not thinned yet.
    settled: usize,
    samples: u64,
    halvings: u32,
}

impl Timeline {
    pub fn samples_per_bucket(&self) -> u64 {
        1 << self.halvings
    }

    pub fn settled_steps(&self) -> usize {
        self.settled
    }

    /// What the settled steps would take in the page.
    pub fn bytes(&self) -> usize {
        self.settled * STEP_BYTES + self.start_of(self.settled) * CHANGE_BYTES
    }

    /// Part of the next step.
    pub fn change(&mut self, change: Change) {
        self.changes.push(change);
    }

    /// A pinned sample is never dropped.
    pub fn push(&mut self, sample: Sample, is_pinned: bool) {
        self.last_until(sample.time);
        if self.steps.len() - self.settled >= BATCH && self.samples.is_multiple_of(self.samples_per_bucket()) {
            self.thin(self.settled);
            self.settled = self.steps.len();
        } else if self.samples.is_multiple_of(LONGEST_BATCH) {
            self.thin(self.settled);
        }
        let (ordinal, end) = (self.samples, self.changes.len());
        self.steps.push(Step { sample, lasted: 0, is_typical: true, is_pinned, ordinal, end });
        self.samples += 1;
    }

    pub fn finish(&mut self, time: u64) {
        self.last_until(time);
        self.thin_all();
    }

    pub fn can_halve(&self) -> bool {
        self.samples_per_bucket() < self.samples
    }

    pub fn halve(&mut self) {
        self.halvings += 1;
        self.thin_all();
    }

    pub fn thin_all(&mut self) {
        self.thin(0);
        self.settled = self.steps.len();
    }

    pub fn keys_mut(&mut self) -> impl Iterator<Item = &mut KeyId> {
        self.changes.iter_mut().map(|change| &mut change.key)
    }

    pub fn steps(&self) -> impl Iterator<Item = (&Step, &[Change])> {
        self.steps.iter().enumerate().map(|(index, step)| (step, &self.changes[self.start_of(index)..step.end]))
    }

    /// For each step that is followed by dropped ones, the index of the step that stands in for those.
    pub fn stand_ins(&self) -> Vec<Option<usize>> {
        let mut stand_ins = vec![None; self.steps.len()];
        let mut start = 0;
        for bucket in self.buckets(&self.steps) {
            let typical = bucket.iter().position(|step| step.is_typical).map(|index| start + index);
            for next in start.max(1)..start + bucket.len() {
                let has_gap = self.steps[next - 1].ordinal + 1 < self.steps[next].ordinal;
                stand_ins[next - 1] = typical.filter(|_| has_gap);
            }
            start += bucket.len();
        }
        stand_ins
    }

    fn last_until(&mut self, time: u64) {
        if let Some(last) = self.steps.last_mut() {
            last.lasted = time - last.sample.time;
        }
    }

    fn start_of(&self, step: usize) -> usize {
        step.checked_sub(1).map_or(0, |previous| self.steps[previous].end)
    }

    fn buckets<'a>(&self, steps: &'a [Step]) -> impl Iterator<Item = &'a [Step]> + use<'a> {
        let (halvings, elapsed) = (self.halvings, steps.last().map_or(0, |step| step.sample.time));
        let micros = (elapsed / (self.samples >> halvings).max(1)).next_power_of_two();
        let cell = move |step: &Step| (step.ordinal >> halvings, step.sample.time / micros);
        steps.chunk_by(move |one, next| cell(one) == cell(next))
    }

    /// Keeps of each bucket its extremes, its longest state and its last. A dropped step's changes go to the next.
    fn thin(&mut self, from: usize) {
        let offset = self.start_of(from);
        let (steps, mut changes) = (self.steps.split_off(from), self.changes.split_off(offset));
        let mut taken = 0;
        for bucket in self.buckets(&steps) {
            let first_with_most = |figure: fn(&Step) -> u64| {
                bucket.iter().min_by_key(|step| Reverse(figure(step))).map(|step| step.ordinal)
            };
            let longest = first_with_most(|step| step.lasted);
            let kept = [
                longest,
                first_with_most(|step| step.sample.live),
                first_with_most(|step| !step.sample.live),
                first_with_most(|step| step.sample.held.unwrap_or(0)),
                first_with_most(|step| step.ordinal),
            ];
            // The very first step shows when the budget came into use.
            for step in bucket.iter().filter(|it| it.is_pinned || it.ordinal == 0 || kept.contains(&Some(it.ordinal))) {
                self.changes.extend(net(&mut changes[taken..step.end - offset]));
                taken = step.end - offset;
                self.steps.push(Step { is_typical: longest == Some(step.ordinal), end: self.changes.len(), ..*step });
            }
        }
        self.changes.extend(&changes[taken..]);
    }
}

/// One change for each key that differs after all these.
fn net(changes: &mut [Change]) -> impl Iterator<Item = Change> {
    changes.sort_unstable_by_key(|change| change.key);
    let sum = |a: Change, b: Change| Change { blocks: a.blocks + b.blocks, bytes: a.bytes.wrapping_add(b.bytes), ..a };
    let sums = changes.chunk_by(|a, b| a.key == b.key).filter_map(move |same| same.iter().copied().reduce(sum));
    sums.filter(|change| change.blocks != 0 || change.bytes != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_of_one_event_survives_thinning_and_changes_still_add_up() {
        let (mut timeline, mut before) = (Timeline::default(), 0);
        for event in 1..=10_000 {
            let live = [(4321, 900), (4323, 1)].iter().find(|spike| spike.0 == event).map_or(50, |spike| spike.1);
            timeline.change(Change { key: 7, blocks: 0, bytes: live as i64 - before });
            before = live as i64;
            let held = Some(if event == 4325 { 2000 } else { 1000 });
            timeline.push(Sample { event, time: 0, live, held }, event == 77);
            while timeline.bytes() > 32 * STEP_BYTES {
                timeline.halve();
            }
        }
        timeline.finish(0);
        let events: Vec<_> = timeline.steps().map(|(step, _)| step.sample.event).collect();
        assert!(events.len() <= 40);
        assert!([77, 4321, 4323, 4325, 10_000].iter().all(|event| events.contains(event)), "{events:?}");
        let mut sum = 0;
        for (step, changes) in timeline.steps() {
            sum += changes.iter().map(|change| change.bytes).sum::<i64>();
            assert_eq!(sum, step.sample.live as i64);
        }
    }
}
