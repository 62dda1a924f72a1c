//! A report's figures: what `--json` prints, and what the text and the page are made from.

use serde::Serialize;

use super::analysis::Analysis;
use super::breakdown::{Breakdown, Share, SiteShare, shares, site_shares};
use super::call_sites::Rule;
use super::growth::{Gain, Moment};
use super::memory::{Failure, Memory};
use super::tally::Usage;
use super::timeline::Sample;
use crate::trace::Budget;

pub const MAX_ROWS: usize = 100;

#[derive(Serialize)]
pub struct Figures {
    pub traces: Vec<TraceFigures>,
    pub budgets: Vec<BudgetFigures>,
}

#[derive(Serialize)]
pub struct TraceFigures {
    pub name: String,
    pub events: u64,
    pub seconds: Option<f64>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct BudgetFigures {
    pub trace: String,
    pub name: String,
    pub allocations: u64,
    pub peak_live_bytes: u64,
    pub peak_held_bytes: Option<u64>,
    pub peak_spilled_bytes: u64,
    pub unpooled_bytes_at_peak: u64,
    pub peak: When,
    pub at_peak: Breakdown,
    pub growing: Vec<SiteGain>,
    pub kept: Vec<SiteGain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spilled: Option<Spilled>,
    pub never_freed: Usage,
    pub failure_count: u64,
    pub failures: Vec<FailureFigures>,
}

#[derive(Clone, Copy, Serialize)]
pub struct When {
    pub event: u64,
    pub seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct SiteGain {
    pub call_site: String,
    pub bytes: u64,
    pub rises: u64,
    pub began: When,
    pub last_rose: When,
    pub still_rising: bool,
}

#[derive(Serialize)]
pub struct Spilled {
    pub names: Vec<Share>,
    pub call_sites: Vec<SiteShare>,
}

#[derive(Serialize)]
pub struct FailureFigures {
    pub line: u64,
    pub when: When,
    pub size: u64,
    pub scope: String,
    pub name: String,
    pub call_site: String,
    pub reason: Option<String>,
    pub held_bytes: Option<u64>,
    pub live: Breakdown,
}

impl Figures {
    pub fn of(analyses: &[Analysis], rule: &Rule) -> Self {
        let trace = |it: &Analysis| TraceFigures {
            name: it.name.clone(),
            events: it.events,
            seconds: seconds(it, it.duration),
            warnings: it.warnings.clone(),
        };
        let budgets = analyses.iter().flat_map(|analysis| {
            analysis.memories.iter().map(move |(&budget, it)| BudgetFigures::of(analysis, budget, it, rule, MAX_ROWS))
        });
        Self { traces: analyses.iter().map(trace).collect(), budgets: budgets.collect() }
    }
}

impl BudgetFigures {
    /// No list gets more than `rows`, or the failures ten times that.
    pub fn of(analysis: &Analysis, budget: Budget, memory: &Memory, rule: &Rule, rows: usize) -> Self {
        let when = |Moment { event, time }| When { event, seconds: seconds(analysis, time) };
        let when_taken = |Sample { event, time, .. }| when(Moment { event, time });
        let gains = |gains: Vec<Gain>| {
            let figures = |gain: Gain| SiteGain {
                call_site: gain.site.into(),
                bytes: gain.bytes,
                rises: gain.rises,
                began: when(gain.began),
                last_rose: when(gain.last_rose),
                still_rising: gain.is_still_rising,
            };
            gains.into_iter().take(rows).map(figures).collect()
        };
        let failure = |failure: &Failure| FailureFigures {
            line: failure.line,
            when: when_taken(failure.state),
            size: failure.size,
            scope: failure.label.scope.clone(),
            name: failure.label.name.clone(),
            call_site: rule.site(&failure.label.stack),
            reason: Some(failure.reason.clone()).filter(|reason| !reason.is_empty()),
            held_bytes: failure.state.held,
            live: failure.holders.clone(),
        };
        let (growing, kept) = memory.growth.verdicts(analysis.duration > 0);
        let unpooled = memory.holders.at_peak(memory.epoch).filter(|(label, _)| label.is_unpooled);
        let spill = &memory.spill;
        Self {
            trace: analysis.name.clone(),
            name: budget.to_string(),
            allocations: memory.sizes.values().map(|class| class.allocations).sum(),
            peak_live_bytes: memory.peak.live,
            peak_held_bytes: memory.peak_held,
            peak_spilled_bytes: spill.total.most.bytes,
            unpooled_bytes_at_peak: unpooled.map(|(_, usage)| usage.bytes).sum(),
            peak: when_taken(memory.peak),
            at_peak: memory.live_at_peak(rule, rows),
            growing: gains(growing),
            kept: gains(kept),
            spilled: (spill.total.most.bytes > 0).then(|| Spilled {
                names: shares(spill.names.largest(rows)),
                call_sites: site_shares(shares(spill.sites.largest(rows))),
            }),
            never_freed: memory.total.live,
            failure_count: memory.failure_count,
            failures: memory.failures.iter().take(10 * rows).map(failure).collect(),
        }
    }
}

fn seconds(analysis: &Analysis, micros: u64) -> Option<f64> {
    (analysis.duration > 0).then_some(micros as f64 / 1e6)
}
