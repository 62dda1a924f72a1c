//! The timelines in Chrome's trace event format, which Perfetto opens. Each budget is a process, with a counter for its
//! live and held bytes and for each of its largest holders. A failure is an instant.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::report::analysis::Analysis;
use crate::report::holders::largest;
use crate::report::keys::Facet;
use crate::report::memory::Memory;
use crate::report::tally::Usage;
use crate::report::timeline::Sample;

const HOLDERS: usize = 8;

pub fn render(analyses: &[Analysis]) -> String {
    let budgets = analyses.iter().flat_map(|analysis| analysis.memories.iter().map(move |memory| (analysis, memory)));
    let mut events = Vec::new();
    for ((analysis, (budget, memory)), process) in budgets.zip(1..) {
        let mut emit = |phase: &str, name: &str, time: u64, args: Value| {
            let event = json!({ "ph": phase, "pid": process, "tid": process, "ts": time, "name": name, "args": args });
            events.push(event.to_string());
        };
        emit("M", "process_name", 0, json!({ "name": format!("{}: {budget}", analysis.name) }));
        // Without times, each row takes a microsecond.
        let is_timed = analysis.duration > 0;
        counters(memory, is_timed, |name, time, bytes| emit("C", name, time, json!({ "bytes": bytes })));
        for failure in &memory.failures {
            let args = json!({ "size": failure.size, "name": failure.label.name, "reason": failure.reason, "stack": failure.label.stack });
            emit("i", "allocation failure", place(failure.state, is_timed), args);
        }
    }
    format!("{{\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
}

fn place(sample: Sample, is_timed: bool) -> u64 {
    if is_timed { sample.time } else { sample.event }
}

/// Calls `emit` with a counter's name, a time and its new value.
fn counters(memory: &Memory, is_timed: bool, mut emit: impl FnMut(&str, u64, u64)) {
    let (holders, holder_of_key) = largest_holders(memory);
    let mut sums = vec![0_u64; holders.len()];
    let steps = memory.levels.timeline.steps().map(|(step, changes)| {
        for change in changes {
            if let Some(holder) = holder_of_key[change.key as usize] {
                sums[holder] = sums[holder].wrapping_add_signed(change.bytes);
            }
        }
        let values = [Some(step.sample.live), step.sample.held].into_iter().chain(sums.iter().copied().map(Some));
        (step, values.collect::<Vec<_>>())
    });
    let steps: Vec<_> = steps.collect();

    let names: Vec<_> = ["live".into(), "held".into()].into_iter().chain(holders).collect();
    let mut shown = vec![None; names.len()];
    for ((step, values), stand_in) in steps.iter().zip(memory.levels.timeline.stand_ins()) {
        let start = place(step.sample, is_timed);
        let gap = stand_in.map(|other| (start + if is_timed { step.lasted } else { 1 }, &steps[other].1));
        for (time, values) in [(start, values)].into_iter().chain(gap) {
            for ((name, shown), &value) in names.iter().zip(&mut shown).zip(values) {
                if let Some(bytes) = value.filter(|_| std::mem::replace(shown, value) != value) {
                    emit(name, time, bytes);
                }
            }
        }
    }
}

/// By the most telling kind of label that the trace has: their counters' names, and which one each key adds to.
fn largest_holders(memory: &Memory) -> (Vec<String>, Vec<Option<usize>>) {
    let keys = &memory.levels.keys.all;
    let facet = [Facet::Site, Facet::Name, Facet::Scope].into_iter().find(|&it| keys.iter().any(|key| key.facet == it));
    let facet = facet.unwrap_or(Facet::Size);
    let mut weights = HashMap::<&str, Usage>::new();
    for key in keys.iter().filter(|key| key.facet == facet && key.most_bytes > 0) {
        let weight = &mut weights.entry(&key.text).or_default().bytes;
        *weight = weight.saturating_add(key.most_bytes);
    }
    let titles: Vec<_> = largest(weights, HOLDERS).into_iter().map(|(title, _)| title).collect();
    let holder_of_key = keys.iter().map(|key| titles.iter().position(|&it| key.facet == facet && *it == *key.text));
    (titles.iter().map(|title| format!("live: {title}")).collect(), holder_of_key.collect())
}
