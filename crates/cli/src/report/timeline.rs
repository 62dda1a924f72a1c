//! Live and held bytes over time, thinned in a way that never loses a peak.

use serde::Serialize;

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

/// Consecutive samples, reduced to those that decide how they are drawn.
#[derive(Clone, Copy)]
struct Bucket {
    least_live: Sample,
    most_live: Sample,
    most_held: Sample,
    last: Sample,
    samples: u64,
}

impl Bucket {
    fn absorb(&mut self, later: &Self) {
        if later.least_live.live < self.least_live.live {
            self.least_live = later.least_live;
        }
        if later.most_live.live > self.most_live.live {
            self.most_live = later.most_live;
        }
        if later.most_held.held > self.most_held.held {
            self.most_held = later.most_held;
        }
        self.last = later.last;
        self.samples += later.samples;
    }
}

pub struct Timeline {
    buckets: Vec<Bucket>,
    pub samples_per_bucket: u64,
}

impl Timeline {
    pub fn new() -> Self {
        Self { buckets: Vec::new(), samples_per_bucket: 1 }
    }

    pub fn buckets(&self) -> usize {
        self.buckets.len()
    }

    pub fn push(&mut self, sample: Sample) {
        let bucket = Bucket { least_live: sample, most_live: sample, most_held: sample, last: sample, samples: 1 };
        match self.buckets.last_mut() {
            Some(last) if last.samples < self.samples_per_bucket => last.absorb(&bucket),
            _ => self.buckets.push(bucket),
        }
    }

    pub fn halve(&mut self) {
        self.samples_per_bucket *= 2;
        let merge = |pair: &[Bucket]| {
            let mut merged = pair[0];
            pair[1..].iter().for_each(|later| merged.absorb(later));
            merged
        };
        self.buckets = self.buckets.chunks(2).map(merge).collect();
    }

    /// Real samples only, in the trace's order.
    pub fn samples(&self) -> Vec<Sample> {
        let kept = self.buckets.iter().flat_map(|b| [b.least_live, b.most_live, b.most_held, b.last]);
        let mut samples: Vec<_> = kept.collect();
        samples.sort_by_key(|sample| sample.event);
        samples.dedup();
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_of_one_event_survives_thinning() {
        let mut timeline = Timeline::new();
        for event in 1..=10_000 {
            let live = [(4321, 900), (4323, 1)].iter().find(|spike| spike.0 == event).map_or(50, |spike| spike.1);
            timeline.push(Sample { event, time: 0, live, held: Some(if event == 4325 { 2000 } else { 1000 }) });
            if timeline.buckets() > 8 {
                timeline.halve();
            }
        }
        let events: Vec<_> = timeline.samples().iter().map(|sample| sample.event).collect();
        assert!(events.len() <= 32);
        assert!([4321, 4323, 4325, 10_000].iter().all(|event| events.contains(event)), "{events:?}");
    }
}
