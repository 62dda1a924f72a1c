//! Writes the analysis into the page, as JSON that the page's scripts draw.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::analysis::{Analysis, Failure, MAX_FAILURES, Memory};
use super::holders::{Label, largest};
use super::tally::Usage;
use super::timeline::{Sample, Timeline};
use crate::trace::Budget;

/// Leaves room under 10 MB for the scripts.
const MAX_DATA_BYTES: usize = 9_000_000;
const MAX_TABLE_ROWS: usize = 100;

pub fn render(title: &str, analysis: &Analysis) -> String {
    // The timelines alone always fit, so the tables give way when labels are very long.
    let mut rows = MAX_TABLE_ROWS;
    let data = loop {
        // With no `<` in it, nothing that a trace says can end the script element or open another.
        let data = data(title, analysis, rows).to_string().replace('<', "\\u003c");
        if data.len() <= MAX_DATA_BYTES || rows == 0 {
            break data;
        }
        rows /= 2;
    };
    format!(
        include_str!("../../page/report.html"),
        data = data,
        chart_licence = include_str!("../../page/uplot/LICENSE"),
        style = concat!(include_str!("../../page/uplot/uPlot.min.css"), include_str!("../../page/report.css")),
        chart_library = include_str!("../../page/uplot/uPlot.iife.min.js"),
        script = concat!(
            include_str!("../../page/text.js"),
            include_str!("../../page/charts.js"),
            include_str!("../../page/tables.js"),
            include_str!("../../page/report.js"),
        ),
    )
}

fn data(title: &str, analysis: &Analysis, rows: usize) -> Value {
    let memories: Vec<_> = analysis.memories.iter().map(|(budget, it)| memory(*budget, it, rows)).collect();
    json!({
        "title": title,
        "version": env!("CARGO_PKG_VERSION"),
        "events": analysis.events,
        "duration": analysis.duration(),
        "warnings": analysis.warnings,
        "memories": memories,
    })
}

fn memory(budget: Budget, memory: &Memory, rows: usize) -> Value {
    let at_peak_by = |part: fn(&Label) -> &str| {
        let mut groups = HashMap::<&str, Usage>::new();
        for (label, usage) in memory.holders.at_peak(memory.epoch) {
            *groups.entry(part(label)).or_default() += usage;
        }
        largest(groups, rows)
    };
    let unpooled = memory.holders.at_peak(memory.epoch).filter(|(label, _)| label.is_unpooled);
    let sizes = memory.sizes.iter().map(|(class, it)| {
        let at_peak = it.tally.at_peak(memory.epoch);
        json!({ "size_class": class, "allocations": it.allocations, "at_peak": at_peak })
    });
    let never_freed = largest(memory.holders.live().map(|(label, usage)| (&**label, usage)), rows);
    let failures = memory.failures.iter().take(MAX_FAILURES * rows / MAX_TABLE_ROWS).map(failure);
    json!({
        "budget": budget.to_string(),
        "peak": memory.peak,
        "peak_held": memory.peak_held,
        "at_peak": memory.total.at_peak(memory.epoch),
        "unpooled_at_peak": unpooled.map(|(_, usage)| usage.bytes).sum::<u64>(),
        "by_scope": at_peak_by(|label| &label.scope),
        "by_name": at_peak_by(|label| &label.name),
        "by_stack": at_peak_by(|label| &label.stack),
        "sizes": sizes.collect::<Value>(),
        "at_end": memory.total.live,
        "never_freed": never_freed,
        "failure_count": memory.failure_count,
        "failures": failures.collect::<Value>(),
        "timeline": timeline(&memory.timeline),
    })
}

fn failure(failure: &Failure) -> Value {
    let holders: Vec<_> = failure.holders.iter().map(|(label, usage)| (&**label, usage)).collect();
    json!({
        "line": failure.line,
        "size": failure.size,
        "label": failure.label,
        "state": failure.state,
        "live_blocks": failure.live_blocks,
        "holders": holders,
    })
}

fn timeline(timeline: &Timeline) -> Value {
    let samples = timeline.samples();
    let column = |part: fn(&Sample) -> Option<u64>| samples.iter().map(part).collect::<Value>();
    json!({
        "events_per_bucket": timeline.samples_per_bucket,
        "event": column(|sample| Some(sample.event)),
        "time": column(|sample| Some(sample.time)),
        "live": column(|sample| Some(sample.live)),
        "held": column(|sample| sample.held),
    })
}
