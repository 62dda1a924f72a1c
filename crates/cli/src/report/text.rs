//! The short summary for a terminal.

use std::fmt::{self, Display, Formatter};

use indicatif::{BinaryBytes, HumanCount};

use super::breakdown::{Breakdown, Share, SiteShare, parent};
use super::figures::{BudgetFigures, FailureFigures, Figures, SiteGain, When};

const ROWS: usize = 4;

pub fn render(figures: &Figures) -> String {
    // A trace's text must not steer the terminal.
    figures.to_string().trim_end().replace(|it: char| it.is_control() && it != '\n', " ")
}

impl Display for Figures {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for trace in &self.traces {
            let over = trace.seconds.map(|seconds| format!(" over {}", duration(seconds))).unwrap_or_default();
            writeln!(out, "{}: {}{over}\n", trace.name, counted(trace.events, "event"))?;
            for budget in self.budgets.iter().filter(|budget| budget.trace == trace.name) {
                writeln!(out, "{budget}")?;
            }
        }
        Ok(())
    }
}

impl Display for BudgetFigures {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let held = self.peak_held_bytes.map(|held| format!("peak held {}", BinaryBytes(held)));
        let held = held.as_deref().unwrap_or("held bytes are not in the trace");
        writeln!(out, "{}: peak live {} at {}; {held}", self.name, BinaryBytes(self.peak_live_bytes), self.peak)?;
        writeln!(
            out,
            "  {}, {}; never freed: {} in {}",
            counted(self.allocations, "allocation"),
            counted(self.failure_count, "failure"),
            BinaryBytes(self.never_freed.bytes),
            counted(self.never_freed.blocks, "block"),
        )?;
        if self.growing.is_empty() {
            writeln!(out, "  Nothing keeps growing.")?;
        }
        let growing = |gain: &SiteGain| {
            let until = if gain.still_rising { String::new() } else { format!(" until {}", gain.last_rose) };
            (gain.bytes, format!("{}, from {}{until}", gain.call_site, gain.began))
        };
        list(out, "Growing", self.growing.iter().map(growing), None)?;
        list(out, "Allocated once and kept", self.kept.iter().map(|gain| (gain.bytes, &gain.call_site)), None)?;
        holders(out, "At the peak", &self.at_peak)?;
        if let Some(spilled) = &self.spilled {
            writeln!(out, "  Peak spilled to host memory: {}", BinaryBytes(self.peak_spilled_bytes))?;
            list(out, "Spilled, by name", spilled.names.iter().map(row), None)?;
            list(out, "Spilled, by call site", spilled.call_sites.iter().map(site_row), None)?;
        }
        self.failures.first().map_or(Ok(()), |first| first_failure(out, first))
    }
}

impl Display for When {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.seconds {
            Some(seconds) => out.write_str(&duration(seconds)),
            None => write!(out, "event {}", HumanCount(self.event)),
        }
    }
}

fn first_failure(out: &mut Formatter, failure: &FailureFigures) -> fmt::Result {
    write!(out, "  First failure, at {} (line {}): {}", failure.when, failure.line, BinaryBytes(failure.size))?;
    let reason = failure.reason.as_deref().unwrap_or_default();
    for (lead, text) in [(" for ", &*failure.name), (" in ", &failure.call_site), (": ", reason)] {
        write!(out, "{}{text}", if text.is_empty() { "" } else { lead })?;
    }
    writeln!(out)?;
    holders(out, "Live then", &failure.live)
}

/// By size only if there is nothing better.
fn holders(out: &mut Formatter, heading: &str, live: &Breakdown) -> fmt::Result {
    let total = Some(live.total.bytes);
    let outermost = live.scopes.iter().filter(|scope| parent(&scope.label).is_none());
    list(out, &format!("{heading}, by scope"), outermost.map(row), total)?;
    list(out, &format!("{heading}, by name"), live.names.iter().map(row), total)?;
    list(out, &format!("{heading}, by call site"), live.call_sites.iter().map(site_row), total)?;
    let is_bare = live.scopes.is_empty() && live.names.is_empty() && live.call_sites.is_empty();
    list(out, &format!("{heading}, by size"), live.sizes.iter().filter(|_| is_bare).map(row), total)
}

fn row(share: &Share) -> (u64, &str) {
    (share.usage.bytes, &share.label)
}

fn site_row(share: &SiteShare) -> (u64, &str) {
    (share.usage.bytes, &share.call_site)
}

/// Nothing if there are no rows. With a total, a last row has the rest of it.
fn list(
    out: &mut Formatter,
    heading: &str,
    rows: impl Iterator<Item = (u64, impl Display)>,
    total: Option<u64>,
) -> fmt::Result {
    let mut rows: Vec<_> = rows.take(ROWS).map(|(bytes, label)| (bytes, label.to_string())).collect();
    if rows.is_empty() {
        return Ok(());
    }
    let rest = total.map(|total| total - rows.iter().map(|(bytes, _)| bytes).sum::<u64>());
    rows.extend(rest.filter(|&rest| rest > 0).map(|rest| (rest, "(the rest)".into())));
    writeln!(out, "  {heading}:")?;
    rows.iter().try_for_each(|(bytes, label)| writeln!(out, "{:>15}  {label}", BinaryBytes(*bytes).to_string()))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0 => format!("{:.1} ms", seconds * 1e3),
        1..60 => format!("{seconds:.1} s"),
        whole @ 60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}
