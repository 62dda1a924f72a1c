//! Spans of addresses, cut into ranges that are either taken or free in some lane.

use super::alignment::Alignment;
use super::bins::Bins;
use super::cover::{Merging, News};
use super::effort::Effort;
use super::journal::Journal;
use super::node::{Core, Lane, Node, NodeId, Tick};
use super::nodes::{Nodes, Table};
use crate::base::{Addr, Size};

#[derive(Default)]
pub struct Ranges {
    /// The ranges of a span are linked by address, with no gap between them.
    nodes: Nodes,
    /// Each free range is in exactly one list: that of its lane and size.
    lanes: Vec<Bins>,
    /// The uncovered bytes of all lanes, and how many there may be.
    uncovered: Size,
    most_uncovered: Size,
    news: News,
    journal: Journal,
}

/// A lane may have this many uncovered bytes for each one that it leaves to lanes yet to come.
const TAKEN_PER_LEFT: u64 = 7;

/// A lane whose memory others want keeps far less: for it, uncovered bytes are not a risk but a cost.
const WANTED_LANES_PER_BOUND: u64 = 64;
const WANTED_LANES_PER_SMALL_BOUND: u64 = 16;
const LEAST_IF_WANTED: Size = Size::mib(8);
/// How many ranges a search for the largest looks at.
const LOOKED_AT: usize = 64;

impl std::ops::Index<NodeId> for Ranges {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

/// Calls that take constant time.
impl Ranges {
    /// Adds a span as one taken range. It never merges with another span.
    pub fn add_span(&mut self, start: Addr, size: Size, least: Size) -> NodeId {
        let id = self.nodes.roomy_table().add();
        self.nodes[id] = Node::taken(start, size, least);
        id
    }

    /// Forgets a taken range that is a whole span.
    pub fn remove_span(&mut self, id: NodeId) {
        debug_assert!(self.is_whole_span(id) && self[id].lane == Lane::TAKEN);
        self.nodes.table().remove(id);
    }

    /// Lets requests of any size use a taken range, once it is freed.
    pub fn admit_any_size(&mut self, id: NodeId) {
        let Node { before, after, .. } = self[id];
        [before, id, after].into_iter().for_each(|id| self.nodes[id].least = Size::ZERO);
    }

    /// Keeps requests below `least` out of the span that begins with `first`.
    pub fn admit_from(&mut self, first: NodeId, least: Size) {
        let mut id = first;
        while id != NodeId::NONE {
            self.nodes[id].least = least;
            id = self[id].after;
        }
    }

    pub fn is_whole_span(&self, id: NodeId) -> bool {
        self[id].before == NodeId::NONE && self[id].after == NodeId::NONE
    }

    pub fn has_any(&self, lane: Lane) -> bool {
        self.lanes.get(lane.0 as usize).is_some_and(|bins| !bins.is_empty())
    }

    /// Takes `size` from what `lane` has freed, or else from clean memory.
    pub fn take(&mut self, lane: Lane, size: Size, alignment: Alignment, effort: Effort) -> Option<NodeId> {
        let lane = if self.is_wanted(lane) { self.tightest(lane, size, alignment, effort)?.0 } else { lane };
        lane.and_clean().find_map(|lane| self.take_from(lane, size, alignment, effort)).map(|(id, _)| id)
    }

    /// Whether other lanes lately wanted what this one freed. It then shares the heap, and must not cut up its own large
    /// ranges while clean gaps would do.
    #[inline(always)]
    pub fn is_wanted(&self, lane: Lane) -> bool {
        self.merging(lane) == Merging::UncoveredOnly
    }

    /// Which of `lane` and the clean one has the smaller range that holds `size`, and that range's size.
    pub fn tightest(&self, lane: Lane, size: Size, alignment: Alignment, effort: Effort) -> Option<(Lane, Size)> {
        let fit = |lane: Lane| self.lanes.get(lane.0 as usize)?.find(&self.nodes, size, alignment, effort);
        lane.and_clean().filter_map(|lane| Some((lane, self[fit(lane)?].size))).min_by_key(|&(_, size)| size)
    }

    /// Takes `size` from a free range of `lane` that holds it with little to spare, and gives its address too.
    #[inline(always)]
    pub fn take_from(
        &mut self,
        lane: Lane,
        size: Size,
        alignment: Alignment,
        effort: Effort,
    ) -> Option<(NodeId, Addr)> {
        let bins = self.lanes.get_mut(lane.0 as usize)?;
        let mut nodes = self.nodes.roomy_table();
        let free = bins.find(&nodes, size, alignment, effort)?;
        let start = nodes[free].start;
        if alignment.padding(start) != Size::ZERO {
            let start = start + alignment.padding(start);
            return Some((self.take_part(free, start, size), start));
        }
        Some((self.journal.note(split(&mut nodes, bins, &mut self.uncovered, free, size)), start))
    }

    /// Takes the first `size` bytes of a free range. The rest keeps its node, lane and tick.
    pub fn take_front(&mut self, id: NodeId, size: Size) -> NodeId {
        let bins = &mut self.lanes[self.nodes[id].lane.0 as usize];
        self.journal.note(split(&mut self.nodes.roomy_table(), bins, &mut self.uncovered, id, size))
    }

    pub fn take_whole(&mut self, id: NodeId) -> NodeId {
        self.take_front(id, self[id].size)
    }

    /// Takes any part of a free range.
    pub fn take_part(&mut self, id: NodeId, start: Addr, size: Size) -> NodeId {
        let free = self[id];
        let front = (start > free.start).then(|| self.take_front(id, start - free.start));
        let part = self.take_front(id, size);
        if let Some(front) = front {
            self.put(front, free.lane, free.tick);
        }
        part
    }

    /// Frees a taken range into `lane`, and returns the range that it merged into.
    pub fn put(&mut self, id: NodeId, lane: Lane, tick: Tick) -> NodeId {
        self.put_joining(id, lane, tick, Merging::Always)
    }

    /// Likewise for a block that a caller has just freed, so that `tick` is the latest.
    #[inline(always)]
    pub fn put_freed(&mut self, id: NodeId, lane: Lane, tick: Tick) {
        if !self.put_keeping_cover(id, lane, tick) {
            self.put_joining(id, lane, tick, self.merging(lane));
        }
    }

    /// Likewise, unless that would uncover so much else that an event were due. Of two covered neighbours, only one stays
    /// a core; and a stream that is dead or silent records nothing, so the other would be lost to all. `false` means that
    /// nothing was done.
    #[inline(always)]
    pub fn put_keeping_cover(&mut self, id: NodeId, lane: Lane, tick: Tick) -> bool {
        let Some(bins) = self.lanes.get_mut(lane.0 as usize) else {
            self.put(id, lane, tick);
            return true;
        };
        let mut nodes = self.nodes.table();
        let Node { before, after, size, .. } = nodes[id];
        let (below, above) = (&nodes[before], &nodes[after]);
        let joins = [below.lane == lane, above.lane == lane];
        if lane != Lane::CLEAN {
            let covered = bins.cover.tick;
            let changes_a_core = (joins[0] && (below.tick <= covered || (joins[1] && below.core != Core::NONE)))
                || (joins[1] && above.tick <= covered);
            if changes_a_core {
                return self.put_beside_core(id, lane, tick);
            }
            bins.cover.uncovered += size;
            self.uncovered += size;
        }
        self.journal.note(merge(&mut nodes, bins, id, lane, tick, joins));
        true
    }

    /// `put_freed` where no event may follow. If merging would uncover too much, the range stays apart.
    #[inline(always)]
    pub fn put_unrecorded(&mut self, id: NodeId, lane: Lane, tick: Tick) {
        if !self.put_keeping_cover(id, lane, tick) {
            self.put_apart(id, lane, tick);
        }
    }

    #[inline(never)]
    fn put_beside_core(&mut self, id: NodeId, lane: Lane, tick: Tick) -> bool {
        let (freed, cover) = (&self[id], &self.lanes[lane.0 as usize].cover);
        let joined = [freed.before, freed.after]
            .map(|id| &self[id])
            .into_iter()
            .filter(|it| cover.joins(it, lane, cover.merging));
        let covered: Size = joined.clone().map(|it| it.size - cover.share(it)).sum();
        let lost = covered - joined.map(|it| cover.core_of(it).size()).max().unwrap_or_default();
        let may_join = lost == Size::ZERO || !self.would_need_cover(lane, freed.size + lost);
        may_join.then(|| self.put_joining(id, lane, tick, self.merging(lane))).is_some()
    }

    #[inline(always)]
    fn merging(&self, lane: Lane) -> Merging {
        self.lanes.get(lane.0 as usize).map_or(Merging::Always, |bins| bins.cover.merging)
    }

    #[inline(never)]
    fn put_joining(&mut self, id: NodeId, lane: Lane, tick: Tick, merging: Merging) -> NodeId {
        self.open_lane(lane, tick);
        let (nodes, bins) = (&mut self.nodes.table(), &mut self.lanes[lane.0 as usize]);
        let (freed, cover) = (nodes[id], &bins.cover);
        let (mut core, mut counted) = (cover.core_of(&Node { tick, core: Core::NONE, ..freed }), Size::ZERO);
        let joins = [freed.before, freed.after].map(|neighbour| {
            let neighbour = &nodes[neighbour];
            let joins = cover.joins(neighbour, lane, merging);
            if joins {
                core = std::cmp::max_by_key(core, cover.core_of(neighbour), |core| core.size());
                counted += cover.share(neighbour);
            }
            joins
        });
        let kept = merge(nodes, bins, id, lane, tick, joins);
        nodes[kept].core = core;
        let added = bins.cover.share(&nodes[kept]) - counted;
        bins.cover.uncovered += added;
        self.uncovered += added;
        self.journal.note(kept)
    }

    /// Readies a lane for a range of this tick.
    #[inline(always)]
    fn open_lane(&mut self, lane: Lane, tick: Tick) {
        if self.lanes.len() <= lane.0 as usize {
            self.lanes.extend((self.lanes.len() as u32..=lane.0).map(|number| Bins::of(Lane(number))));
        }
        let cover = &mut self.lanes[lane.0 as usize].cover;
        cover.oldest = cover.oldest.min(tick);
    }

    /// Frees without merging, so that older neighbours keep their earlier ticks.
    #[inline(never)]
    pub fn put_apart(&mut self, id: NodeId, lane: Lane, tick: Tick) -> NodeId {
        self.open_lane(lane, tick);
        let (node, bins) = (&mut self.nodes[id], &mut self.lanes[lane.0 as usize]);
        (node.lane, node.tick, node.core) = (lane, tick, Core::NONE);
        bins.cover.uncovered += bins.cover.share(node);
        self.uncovered += bins.cover.share(node);
        bins.link(&mut self.nodes.table(), id);
        self.journal.note(id)
    }
}

/// The bound on uncovered bytes, which all lanes share.
impl Ranges {
    pub fn set_most_uncovered(&mut self, size: Size) {
        self.most_uncovered = size;
    }

    pub fn uncovered(&self, lane: Lane) -> Size {
        self.lanes.get(lane.0 as usize).map_or(Size::ZERO, |bins| bins.cover.uncovered)
    }

    /// How many uncovered bytes `lane` may have: most of what the other lanes leave.
    pub fn share_of_bound(&self, lane: Lane) -> Size {
        let left = self.most_uncovered.saturating_sub(self.uncovered - self.uncovered(lane));
        left / (TAKEN_PER_LEFT + 1) * TAKEN_PER_LEFT
    }

    /// Whether `lane` has more than its share.
    pub fn needs_cover(&self, lane: Lane) -> bool {
        self.uncovered(lane) != Size::ZERO && self.would_need_cover(lane, Size::ZERO)
    }

    /// Whether a free of `size` would take `lane` past its share.
    #[inline(always)]
    pub fn would_need_cover(&self, lane: Lane, size: Size) -> bool {
        let Some(Bins { cover, .. }) = self.lanes.get(lane.0 as usize) else { return lane != Lane::CLEAN };
        let (own, all) = (cover.uncovered + size, self.uncovered + size);
        (own > cover.most || own + all * TAKEN_PER_LEFT > self.most_uncovered * TAKEN_PER_LEFT) && lane != Lane::CLEAN
    }

    /// Notes that an event stands behind all of `lane`. No range is later than `now`.
    pub fn cover(&mut self, lane: Lane, now: Tick, merging: Merging) {
        let Some(Bins { cover, .. }) = self.lanes.get_mut(lane.0 as usize) else { return };
        self.uncovered -= std::mem::take(&mut cover.uncovered);
        let least = LEAST_IF_WANTED.min(self.most_uncovered / WANTED_LANES_PER_SMALL_BOUND);
        let most_if_wanted = (self.most_uncovered / WANTED_LANES_PER_BOUND).max(least);
        cover.most = if merging == Merging::Always { Size::MAX } else { most_if_wanted };
        (cover.tick, cover.merging) = (now, merging);
        self.news.add(lane);
    }

    /// Whether another lane has been covered since `clear_news`.
    pub fn has_news_for(&self, lane: Lane) -> bool {
        self.news.has_any_beside(lane)
    }

    pub fn clear_news(&mut self) {
        self.news = News::None;
    }

    /// Notes that the event could not be recorded after all.
    pub fn uncover(&mut self, lane: Lane) {
        self.free_in(lane).collect::<Vec<_>>().into_iter().for_each(|id| self.nodes[id].core = Core::NONE);
        let all = self.free_in(lane).filter(|&id| self[id].tick > Tick::START).map(|id| self[id].size).sum();
        let Some(Bins { cover, .. }) = self.lanes.get_mut(lane.0 as usize) else { return };
        self.uncovered += all - cover.uncovered;
        (cover.tick, cover.uncovered) = (Tick::START, all);
    }
}

/// Walks over many ranges. Only calls that missed the cache pay for these.
impl Ranges {
    /// The free ranges of a lane, roughly from the largest down.
    pub fn free_in(&self, lane: Lane) -> impl Iterator<Item = NodeId> {
        let bins = self.lanes.get(lane.0 as usize);
        let step = move |id| bins?.walk(&self.nodes, id);
        std::iter::successors(step(None), move |&id| step(Some(id)))
    }

    /// Makes clean what `lane` freed up to `finished`.
    pub fn settle(&mut self, lane: Lane, finished: Tick) {
        if self.lanes.get(lane.0 as usize).is_some_and(|bins| bins.cover.oldest <= finished) {
            self.transfer(lane, Lane::CLEAN, finished);
            self.settle_cores(lane, finished);
            self.lanes[lane.0 as usize].cover.oldest = Tick(finished.0.saturating_add(1));
        }
    }

    fn settle_cores(&mut self, lane: Lane, finished: Tick) {
        let covered = self.lanes[lane.0 as usize].cover.tick;
        let cored = self.free_in(lane).take_while(|_| covered <= finished).filter(|&id| self[id].core != Core::NONE);
        for id in cored.collect::<Vec<_>>() {
            let core = self.take_part(id, self[id].core.start(), self[id].core.size());
            self.put(core, Lane::CLEAN, covered);
        }
    }

    /// Gives all clean memory to `lane`, where it merges with what that lane frees.
    pub fn absorb_clean(&mut self, lane: Lane) {
        self.transfer(Lane::CLEAN, lane, Tick::END);
    }

    fn transfer(&mut self, from: Lane, to: Lane, until: Tick) {
        let ready: Vec<_> = self.free_in(from).filter(|&id| self[id].tick <= until).collect();
        for id in ready {
            self.take_whole(id);
            self.put(id, to, self[id].tick);
        }
    }

    /// Joins the largest runs of neighbours that `lane` may use into single ranges of that lane.
    pub fn fuse(&mut self, lane: Lane, effort: Effort) {
        // Clean ranges have merged with each other already.
        if lane == Lane::CLEAN || !self.has_any(lane) {
            return;
        }
        let largest = |lane| self.free_in(lane).take(effort.reach());
        let seeds: Vec<_> = largest(lane).chain(largest(Lane::CLEAN)).filter(|&id| self.can_fuse(id, lane)).collect();
        seeds.into_iter().for_each(|id| self.fuse_run(id, lane));
    }

    /// A range that an earlier run has swallowed is in no lane, so it cannot.
    fn can_fuse(&self, id: NodeId, lane: Lane) -> bool {
        let usable = |id: NodeId| self[id].lane == lane || self[id].lane == Lane::CLEAN;
        usable(id) && (usable(self[id].before) || usable(self[id].after))
    }

    /// Joins the run around one range.
    pub fn fuse_run(&mut self, mut id: NodeId, lane: Lane) {
        while self.can_fuse(id, lane) {
            for part in [self[id].before, self[id].after, id] {
                if self[part].lane == Lane::CLEAN {
                    self.take_whole(part);
                    self.put_apart(part, lane, self[part].tick);
                }
            }
            self.take_whole(id);
            id = self.put(id, lane, self[id].tick);
        }
    }

    /// Each stretch of idle memory, whatever its lanes.
    pub fn idle_runs(&self) -> impl Iterator<Item = (Addr, Size)> {
        let idle = (Lane::CLEAN.0..self.lanes.len() as u32).flat_map(|lane| self.free_in(Lane(lane)));
        idle.map(|id| &self[id]).filter(|node| !self[node.before].lane.is_idle()).map(|first| {
            let run =
                std::iter::successors(Some(first), |node| Some(&self[node.after]).filter(|next| next.lane.is_idle()));
            (first.start, run.map(|node| node.size).sum())
        })
    }

    /// The largest stretch of idle memory around any of the largest ranges of each lane.
    pub fn largest_idle_run(&self) -> Size {
        let run = |id: NodeId| {
            let side = |step: fn(&Node) -> NodeId| {
                let nodes = std::iter::successors(Some(&self[id]), move |node| Some(&self[step(node)]));
                nodes.take(LOOKED_AT).take_while(|node| node.lane.is_idle()).map(|node| node.size).sum::<Size>()
            };
            side(|node| node.before) + side(|node| node.after) - self[id].size
        };
        self.largest_idle().map(run).max().unwrap_or_default()
    }

    /// The largest few ranges of each lane of idle memory.
    pub fn largest_idle(&self) -> impl Iterator<Item = NodeId> {
        (Lane::CLEAN.0..self.lanes.len() as u32).flat_map(|lane| self.free_in(Lane(lane)).take(LOOKED_AT))
    }

    /// The ranges that now hold the bytes which were taken or freed since the last call. The first call, and one after very
    /// many changes, gives `None`.
    pub fn changes(&mut self) -> Option<Vec<NodeId>> {
        let mut changed = self.journal.restart(self.nodes.count())?;
        changed.retain(|&id| self[id].lane != Lane::UNUSED);
        Some(changed)
    }

    /// The idle ranges, but for clean ones below `least`. Those have merged with their clean neighbours.
    pub fn idle_from(&self, least: Size) -> impl Iterator<Item = NodeId> {
        let pending = (Lane::CLEAN.0 + 1..self.lanes.len() as u32).flat_map(|lane| self.free_in(Lane(lane)));
        // The walk is only roughly by size.
        self.free_in(Lane::CLEAN).take_while(move |&id| self[id].size >= least - least / 16).chain(pending)
    }

    /// Each range, free or taken.
    pub fn all(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.used().map(|(id, _)| id)
    }

    pub fn taken(&self) -> impl Iterator<Item = &Node> {
        self.nodes.used().map(|(_, node)| node).filter(|node| node.lane == Lane::TAKEN)
    }

    /// Panics unless what the comments on the fields say is true.
    pub fn check(&self) {
        for (id, node) in self.nodes.used() {
            let (before, after) = (&self[node.before], &self[node.after]);
            assert!(node.size > Size::ZERO, "an empty range at {}", node.start);
            assert!(node.before == NodeId::NONE || (before.after, before.end()) == (id, node.start), "{node:?}");
            assert!(node.after == NodeId::NONE || (after.before, after.start) == (id, node.end()), "{node:?}");
        }
        let lanes = (0..).map(Lane).zip(&self.lanes);
        for (lane, Bins { cover, .. }) in lanes.clone() {
            assert_eq!(self.free_in(lane).map(|id| cover.share(&self[id])).sum::<Size>(), cover.uncovered);
            assert!(self.free_in(lane).all(|id| self[id].tick >= cover.oldest), "{lane:?} has an older range");
        }
        assert_eq!(self.lanes.iter().map(|bins| bins.cover.uncovered).sum::<Size>(), self.uncovered);
        let listed: usize = lanes.map(|(lane, bins)| bins.check(&self.nodes, lane)).sum();
        assert_eq!(listed + self.taken().count(), self.nodes.used().count(), "a free range is in no list");
    }
}

/// Takes the first `size` bytes of a free range in `bins`.
#[inline(always)]
fn split(nodes: &mut Table, bins: &mut Bins, uncovered: &mut Size, free: NodeId, size: Size) -> NodeId {
    debug_assert!(nodes[free].lane != Lane::TAKEN && (Size(1)..=nodes[free].size).contains(&size));
    let rest = &mut nodes[free];
    if rest.tick > bins.cover.tick {
        let mut taken = size;
        if rest.core.start() < rest.start + size {
            let core = rest.core;
            rest.core = core.from(rest.start + size);
            // The edge of a core that is cut counts as uncovered, so this may be below zero.
            taken = Size(size.0.wrapping_sub((core.size() - rest.core.size()).0));
        }
        bins.cover.uncovered.0 = bins.cover.uncovered.0.wrapping_sub(taken.0);
        uncovered.0 = uncovered.0.wrapping_sub(taken.0);
    }
    if nodes[free].size == size {
        nodes[free].lane = Lane::TAKEN;
        bins.unlink(nodes, free);
        return free;
    }
    let taken = nodes.add();
    let rest = &mut nodes[free];
    let Node { start, before, tick, least, .. } = *rest;
    (rest.start, rest.size, rest.before) = (start + size, rest.size - size, taken);
    let node = &mut nodes[taken];
    (node.start, node.size, node.tick, node.least) = (start, size, tick, least);
    (node.lane, node.before, node.after) = (Lane::TAKEN, before, free);
    nodes[before].after = taken;
    bins.relink(nodes, free);
    taken
}

/// Frees a taken range into `lane`, whose bins these are, together with the neighbours that it joins. The merged range has
/// the core of the upper one, or else of the lower.
#[inline(always)]
fn merge(nodes: &mut Table, bins: &mut Bins, freed: NodeId, lane: Lane, tick: Tick, joins: [bool; 2]) -> NodeId {
    debug_assert!(nodes[freed].lane == Lane::TAKEN);
    let (Node { before, after, .. }, [joins_before, joins_after]) = (nodes[freed], joins);
    let kept = if joins_after {
        let mut tick = tick;
        if joins_before {
            bins.unlink(nodes, before);
            tick = tick.max(nodes[before].tick);
            absorb_before(nodes, freed, before, tick);
        }
        absorb_before(nodes, after, freed, tick);
        after
    } else if joins_before {
        let size = nodes[freed].size;
        let kept = &mut nodes[before];
        (kept.size, kept.tick, kept.after) = (kept.size + size, kept.tick.max(tick), after);
        nodes[after].before = before;
        nodes.remove(freed);
        before
    } else {
        let node = &mut nodes[freed];
        (node.lane, node.tick, node.core) = (lane, tick, Core::NONE);
        bins.link(nodes, freed);
        return freed;
    };
    bins.relink(nodes, kept);
    kept
}

/// Extends `kept` downwards over `gone`, which is in no list and was freed at `tick`.
#[inline(always)]
fn absorb_before(nodes: &mut Table, kept: NodeId, gone: NodeId, tick: Tick) {
    let Node { start, size, before, .. } = nodes[gone];
    let node = &mut nodes[kept];
    (node.start, node.size, node.tick, node.before) = (start, node.size + size, node.tick.max(tick), before);
    nodes[before].after = kept;
    nodes.remove(gone);
}
