//! Finds the call sites whose live bytes keep rising.
//!
//! Each site has a staircase: the rises of its live bytes that it has not undone since. Frees count only once the site
//! allocates again, so those at the program's exit hide nothing. A leak's stairs are spread over the run; memory that
//! is allocated once has them all in one place.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::tally::{Epoch, Tally};

const MAX_SITES: usize = 20_000;
/// With this many, neighbouring stairs are joined until fewer than half are left.
const MAX_STAIRS: usize = 128;
const LEAST_RISES: u64 = 3;
/// Rises with fewer events between them may be one loop that loads something.
const EVENTS_IN_A_STEP: u64 = 8;

pub type SiteId = u32;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Moment {
    pub event: u64,
    /// Microseconds since the first row.
    pub time: u64,
}

#[derive(Clone, Copy)]
struct Stair {
    /// The site's live bytes have not been below this since `last`.
    level: u64,
    rises: u64,
    first: Moment,
    last: Moment,
}

#[derive(Default)]
struct Site {
    /// Its epochs are the budget's allocations.
    tally: Tally,
    stairs: Vec<Stair>,
    /// In events: the longest that a rise stood before it was undone.
    longest_undone: u64,
    last_allocation: u64,
}

/// What a site gained for good.
pub struct Gain<'a> {
    pub site: &'a str,
    pub bytes: u64,
    pub rises: u64,
    pub began: Moment,
    pub last_rose: Moment,
    pub is_still_rising: bool,
}

#[derive(Default)]
pub struct Growth {
    ids: HashMap<String, SiteId>,
    sites: Vec<Site>,
    /// From the budget's first allocation to its last.
    run: Option<(Moment, Moment)>,
    allocations: Epoch,
}

impl Growth {
    /// Once there are too many sites, new ones are known by `fallback`, of which there must be few.
    pub fn site(&mut self, name: String, fallback: impl FnOnce() -> String) -> SiteId {
        let name = if self.ids.len() < MAX_SITES || self.ids.contains_key(&name) { name } else { fallback() };
        *self.ids.entry(name).or_insert_with(|| {
            self.sites.push(Site::default());
            self.sites.len() as SiteId - 1
        })
    }

    pub fn allocate(&mut self, id: SiteId, size: u64, now: Moment) {
        let site = &mut self.sites[id as usize];
        site.undo_rises(now);
        site.tally.add(size, self.allocations);
        if size > 0 {
            site.rise(now);
        }
        self.allocations.0 += 1;
        self.run = Some((self.run.map_or(now, |(start, _)| start), now));
    }

    pub fn free(&mut self, id: SiteId, size: u64) {
        self.sites[id as usize].tally.remove(size, self.allocations);
    }

    /// The sites that grow, and those that allocated once and kept it. A site can be both.
    pub fn verdicts(&self, is_timed: bool) -> (Vec<Gain<'_>>, Vec<Gain<'_>>) {
        let (start, end) = self.run.unwrap_or_default();
        let run = Run { start, end, is_timed: is_timed && end.time > start.time };
        let (mut growing, mut kept) = (Vec::new(), Vec::new());
        for (name, &id) in &self.ids {
            let site = &self.sites[id as usize];
            let live_at_end = site.tally.at_peak(self.allocations).bytes;
            let growth = site.growth(name, &run, live_at_end);
            let before = growth.as_ref().map_or(u64::MAX, |gain| gain.began.event);
            kept.extend(site.kept(name, &run, live_at_end, before));
            growing.extend(growth);
        }
        for gains in [&mut growing, &mut kept] {
            gains.sort_by_key(|gain| (!gain.is_still_rising, Reverse(gain.bytes), gain.site));
        }
        (growing, kept)
    }
}

struct Run {
    start: Moment,
    end: Moment,
    is_timed: bool,
}

impl Run {
    /// The share of the run between two moments, in events and in time. Either alone misleads: a model may take most
    /// of a run's time to load, or most of a short run's events.
    fn shares(&self, from: Moment, to: Moment) -> (f64, f64) {
        let share = |part: fn(Moment) -> u64| {
            (part(to) - part(from)) as f64 / (part(self.end) - part(self.start)).max(1) as f64
        };
        let events = share(|moment| moment.event);
        (events, if self.is_timed { share(|moment| moment.time) } else { events })
    }
}

impl Site {
    fn undo_rises(&mut self, now: Moment) {
        let floor = self.tally.live.bytes;
        while let Some(top) = self.stairs.pop_if(|top| top.level > floor) {
            let is_partly_left = self.stairs.last().map_or(0, |below| below.level) < floor;
            let since = if is_partly_left { top.last } else { top.first };
            self.longest_undone = self.longest_undone.max(now.event - since.event);
            self.stairs.extend(is_partly_left.then_some(Stair { level: floor, ..top }));
        }
        self.last_allocation = now.event;
    }

    fn rise(&mut self, now: Moment) {
        if self.stairs.len() == MAX_STAIRS {
            let width = (now.event - self.stairs[0].first.event) / (MAX_STAIRS as u64 / 4);
            self.stairs.dedup_by(|next, stair| {
                let is_near = next.last.event - stair.first.event <= width;
                if is_near {
                    *stair = Stair { first: stair.first, rises: stair.rises + next.rises, ..*next };
                }
                is_near
            });
        }
        self.stairs.push(Stair { level: self.tally.live.bytes, rises: 1, first: now, last: now });
    }

    /// Leaves out the rises that are too young to tell from those of an ordinary step.
    fn proven(&self, now: u64) -> &[Stair] {
        &self.stairs[..self.stairs.partition_point(|stair| now - stair.first.event >= 2 * self.longest_undone)]
    }

    fn growth<'a>(&self, site: &'a str, run: &Run, live_at_end: u64) -> Option<Gain<'a>> {
        let (base, stairs) = without_opening_burst(self.proven(self.last_allocation));
        let mut gain = gain(site, base, stairs).filter(|gain| gain.rises >= LEAST_RISES)?;
        let (events, time) = run.shares(gain.began, gain.last_rose);
        let has_work_between = gain.last_rose.event - gain.began.event >= EVENTS_IN_A_STEP * gain.rises;
        let is_spread = events >= 0.05 && (time >= 0.02 || events >= 0.5 || has_work_between);

        let (events_since, time_since) = run.shares(gain.last_rose, run.end);
        let unproven = (2 * self.longest_undone) as f64 / (run.end.event - run.start.event) as f64;
        let usual_pause = events / (gain.rises - 1) as f64;
        gain.is_still_rising = events_since - unproven <= f64::max(0.1, 2.0 * usual_pause) && time_since <= 0.5;
        let rose_for_long = events >= 0.5 && time >= 0.5 && live_at_end >= base + gain.bytes / 2;
        (is_spread && (gain.is_still_rising || rose_for_long)).then_some(gain)
    }

    fn kept<'a>(&self, site: &'a str, run: &Run, live_at_end: u64, before: u64) -> Option<Gain<'a>> {
        let stairs = self.proven(run.end.event);
        let is_old = |stair: &Stair| stair.first.event < before && run.shares(stair.first, run.end).0 >= 0.1;
        let gain = gain(site, 0, &stairs[..stairs.partition_point(is_old)])?;
        (live_at_end > 0).then_some(Gain { bytes: gain.bytes.min(live_at_end), ..gain })
    }
}

fn gain<'a>(site: &'a str, base: u64, stairs: &[Stair]) -> Option<Gain<'a>> {
    let (bottom, top) = (stairs.first()?, stairs.last()?);
    let rises = stairs.iter().map(|stair| stair.rises).sum();
    Some(Gain {
        site,
        bytes: top.level - base,
        rises,
        began: bottom.first,
        last_rose: top.last,
        is_still_rising: false,
    })
}

/// A site may load a model and leak afterwards. This returns the level that such a start reached, and the later stairs.
fn without_opening_burst(stairs: &[Stair]) -> (u64, &[Stair]) {
    let (Some(bottom), Some(top)) = (stairs.first(), stairs.last()) else { return (0, stairs) };
    let opening_end = bottom.first.event + (top.last.event - bottom.first.event) / 8;
    let (opening, rest) = stairs.split_at(stairs.partition_point(|stair| stair.first.event <= opening_end));
    let level = opening.last().map_or(0, |stair| stair.level);
    if level > top.level / 2 { (level, rest) } else { (0, stairs) }
}
