//! Writes the analyses into the page, as JSON that the page's scripts draw.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::analysis::Analysis;
use super::call_sites::{Rule, frames};
use super::figures::{BudgetFigures, MAX_ROWS};
use super::holders::largest;
use super::keys::{Facet, Key};
use super::memory::Memory;
use super::timeline::{Step, Timeline};
use crate::trace::Budget;

/// Leaves room under 10 MB for the scripts.
const MAX_DATA_BYTES: usize = 9_000_000;

/// Detail gives way until the page is small enough: so the analyses may be coarser afterwards.
pub fn render(title: &str, analyses: &mut [Analysis], rule: &Rule) -> String {
    let mut rows = MAX_ROWS;
    let data = loop {
        // With no `<` in it, nothing that a trace says can end the script element or open another.
        let data = data(title, analyses, rule, rows).to_string().replace('<', "\\u003c");
        if data.len() <= MAX_DATA_BYTES || rows == 0 {
            break data;
        }
        rows /= 2;
        for memory in analyses.iter_mut().flat_map(|analysis| analysis.memories.values_mut()) {
            memory.bound_keys(rows.max(memory.levels.keys.weight.max(memory.stacks.keys.weight) * 3 / 4), rule);
            memory.shrink_levels(10 * rows);
            memory.stacks.timeline.halve();
        }
    };
    format!(
        include_str!("../../page/report.html"),
        data = data,
        chart_licence = include_str!("../../page/uplot/LICENSE"),
        style = concat!(include_str!("../../page/uplot/uPlot.min.css"), include_str!("../../page/report.css")),
        chart_library = include_str!("../../page/uplot/uPlot.iife.min.js"),
        script = concat!(
            include_str!("../../page/text.js"),
            include_str!("../../page/view.js"),
            include_str!("../../page/history.js"),
            include_str!("../../page/charts.js"),
            include_str!("../../page/timeline.js"),
            include_str!("../../page/controls.js"),
            include_str!("../../page/rankings.js"),
            include_str!("../../page/flame.js"),
            include_str!("../../page/moment.js"),
            include_str!("../../page/tables.js"),
            include_str!("../../page/report.js"),
        ),
    )
}

/// Each different frame once, with whether it is the program's own. A stack is a list of indices.
struct Frames<'a> {
    rule: &'a Rule,
    indices: HashMap<String, usize>,
    all: Vec<(String, bool)>,
}

impl Frames<'_> {
    fn of(&mut self, stack: &str) -> Vec<usize> {
        let index = |frame: std::borrow::Cow<str>| {
            *self.indices.entry(frame.into()).or_insert_with_key(|frame| {
                self.all.push((frame.clone(), self.rule.is_own(frame)));
                self.all.len() - 1
            })
        };
        frames(stack).map(index).collect()
    }
}

fn data(title: &str, analyses: &[Analysis], rule: &Rule, rows: usize) -> Value {
    let mut frames = Frames { rule, indices: HashMap::new(), all: Vec::new() };
    let budgets = analyses.iter().flat_map(|analysis| analysis.memories.iter().map(move |memory| (analysis, memory)));
    let memories: Value = budgets.map(|(of, (&budget, it))| memory(of, budget, it, &mut frames, rows)).collect();
    let trace = |it: &Analysis| json!({ "name": it.name, "events": it.events, "duration": it.duration, "warnings": it.warnings });
    let mut data = json!({
        "title": title,
        "version": env!("CARGO_PKG_VERSION"),
        "traces": analyses.iter().map(trace).collect::<Value>(),
        "frames": frames.all,
    });
    data["memories"] = memories;
    data
}

fn memory(analysis: &Analysis, budget: Budget, memory: &Memory, frames: &mut Frames, rows: usize) -> Value {
    let sizes = memory.sizes.iter().map(|(class, it)| {
        let at_peak = it.tally.at_peak(memory.epoch);
        json!({ "size_class": class, "allocations": it.allocations, "at_peak": at_peak })
    });
    let never_freed = largest(memory.holders.live(), rows).into_iter().map(|(label, usage)| {
        let (site, stack) = (frames.rule.site(&label.stack), frames.of(&label.stack));
        json!({
            "scope": label.scope, "name": label.name, "size_class": label.size_class, "call_site": site, "stack": stack,
            "bytes": usage.bytes, "blocks": usage.blocks,
        })
    });
    let never_freed: Value = never_freed.collect();
    let key = |key: &Key| json!([key.facet, *key.text]);
    let stack = |key: &Key| if key.facet == Facet::Stack { frames.of(&key.text) } else { Vec::new() };
    let stacks: Value = memory.stacks.keys.all.iter().map(stack).collect();
    let mut all = json!(BudgetFigures::of(analysis, budget, memory, frames.rule, rows));
    all["sizes"] = sizes.collect();
    all["never_freed"]["holders"] = never_freed;
    all["timeline"] = json!(Columns::of(&memory.levels.timeline));
    all["timeline"]["keys"] = memory.levels.keys.all.iter().map(key).collect();
    all["stack_timeline"] = json!(Columns::of(&memory.stacks.timeline));
    all["stack_timeline"]["keys"] = stacks;
    all
}

/// One entry for each step.
#[derive(Serialize)]
struct Columns {
    events_per_bucket: u64,
    event: Vec<u64>,
    time: Vec<u64>,
    lasted: Vec<u64>,
    live: Vec<u64>,
    held: Vec<Option<u64>>,
    /// The step to show from this one's end to the next one's start; -1 where nothing was dropped.
    stand_in: Vec<i64>,
    /// The key, the blocks and the bytes of each change, in one flat list.
    changes: Vec<Vec<i64>>,
}

impl Columns {
    fn of(timeline: &Timeline) -> Self {
        let column = |part: fn(&Step) -> u64| timeline.steps().map(|(step, _)| part(step)).collect();
        let changes = timeline.steps().map(|(_, all)| all.iter().flat_map(|it| [it.key.into(), it.blocks, it.bytes]));
        Self {
            events_per_bucket: timeline.samples_per_bucket(),
            event: column(|step| step.sample.event),
            time: column(|step| step.sample.time),
            lasted: column(|step| step.lasted),
            live: column(|step| step.sample.live),
            held: timeline.steps().map(|(step, _)| step.sample.held).collect(),
            stand_in: timeline.stand_ins().into_iter().map(|step| step.map_or(-1, |step| step as i64)).collect(),
            changes: changes.map(Iterator::collect).collect(),
        }
    }
}
