//! The memory of spilled blocks. A *spill* is a reservation of its own, with device pages at its front and host pages
//! behind them. A large block has one to itself, small blocks share one, and it ends with its last block.

use std::collections::{BTreeMap, BTreeSet};

use super::stitches::Page;
use crate::base::{Addr, Size};
use crate::pool::order::scratch::Mark;
use crate::source::Source;

#[derive(Clone)]
pub struct Spill {
    pub start: Addr,
    pub size: Size,
    /// What its blocks stand in for, which decides who can reach them.
    pub source: Source,
    /// In the order of their addresses.
    pub pages: Vec<Page>,
    /// Where the host pages begin.
    pub border: Addr,
    pub is_shared: bool,
    /// Another process may have its pages mapped, so they cannot be exchanged.
    pub is_exported: bool,
}

impl Spill {
    pub fn end(&self) -> Addr {
        self.start + self.size
    }

    pub fn device_pages(&self) -> &[Page] {
        &self.pages[..self.pages.partition_point(|page| page.home < self.border)]
    }

    pub fn host_pages(&self) -> &[Page] {
        &self.pages[self.device_pages().len()..]
    }
}

struct Cut {
    size: Size,
    /// It is in the statistics.
    is_live: bool,
    /// Its capture has freed it, and may use it again behind this.
    mark: Option<Mark>,
}

#[derive(Default)]
pub struct Spills {
    spills: BTreeMap<Addr, Spill>,
    blocks: BTreeMap<Addr, Cut>,
    /// All that lies between the blocks of shared spills.
    gaps: BTreeSet<(Source, Size, Addr)>,
}

/// How many of these bytes lie behind `border`.
fn behind(border: Addr, start: Addr, size: Size) -> Size {
    start + size - border.clamp(start, start + size)
}

impl Spills {
    pub fn iter(&self) -> impl Iterator<Item = &Spill> {
        self.spills.values()
    }

    pub fn blocks(&self) -> impl Iterator<Item = (Addr, Size)> {
        self.blocks.iter().map(|(&start, cut)| (start, cut.size))
    }

    /// Whether a block has been freed, and waits for its work.
    pub fn has_freed_blocks(&self) -> bool {
        self.blocks.values().any(|cut| !cut.is_live)
    }

    pub fn around(&self, address: Addr) -> Option<&Spill> {
        self.spills.range(..=address).next_back().map(|(_, spill)| spill).filter(|spill| address < spill.end())
    }

    pub fn note_export(&mut self, address: Addr) {
        let start = self.around(address).map(|spill| spill.start);
        start.and_then(|start| self.spills.get_mut(&start)).into_iter().for_each(|spill| spill.is_exported = true);
    }

    /// Adds a spill, and cuts a block of `size` from its front.
    pub fn add(&mut self, spill: Spill, size: Size) {
        self.cut(spill.source, spill.start, size, if spill.is_shared { spill.size } else { size });
        self.spills.insert(spill.start, spill);
    }

    /// Cuts a block from the smallest gap that holds it.
    pub fn take(&mut self, source: Source, size: Size) -> Option<Addr> {
        let (_, room, start) = *self.gaps.range((source, size, Addr(0))..(source, Size::MAX, Addr(0))).next()?;
        self.gaps.remove(&(source, room, start));
        self.cut(source, start, size, room);
        Some(start)
    }

    fn cut(&mut self, source: Source, start: Addr, size: Size, room: Size) {
        self.blocks.insert(start, Cut { size, is_live: false, mark: None });
        self.gaps.extend((room > size).then(|| (source, room - size, start + size)));
    }

    /// Takes back a block on which no work is pending. If it was the last of its spill, that is removed and returned.
    pub fn put(&mut self, start: Addr) -> Option<Spill> {
        let end = start + self.blocks.remove(&start)?.size;
        let spill = self.around(start)?;
        let (source, all) = (spill.source, spill.start..spill.end());
        let from = self.blocks.range(all.start..start).next_back().map_or(all.start, |(&at, cut)| at + cut.size);
        let to = self.blocks.range(end..all.end).next().map_or(all.end, |(&at, _)| at);
        self.gaps.remove(&(source, start - from, from));
        self.gaps.remove(&(source, to - end, end));
        if all == (from..to) {
            return self.spills.remove(&from);
        }
        self.gaps.insert((source, to - from, from));
        None
    }

    /// How much of the block at `start` lies in host pages; nothing if no spilled block starts there.
    pub fn on_host(&self, start: Addr) -> Size {
        let found = self.blocks.get(&start).zip(self.around(start));
        found.map_or(Size::ZERO, |(cut, spill)| behind(spill.border, start, cut.size))
    }

    pub fn set_live(&mut self, start: Addr, is_live: bool) {
        self.blocks.get_mut(&start).into_iter().for_each(|cut| cut.is_live = is_live);
    }

    pub fn has_mark(&self, start: Addr) -> bool {
        self.blocks.get(&start).is_some_and(|cut| cut.mark.is_some())
    }

    pub fn replace_mark(&mut self, start: Addr, mark: Option<Mark>) -> Option<Mark> {
        std::mem::replace(&mut self.blocks.get_mut(&start)?.mark, mark)
    }

    /// Puts a device page in place of the first host pages of a spill. Returns each live block that gains by it, and
    /// how much.
    pub fn move_border(&mut self, start: Addr, page: Page) -> Vec<(Addr, Size)> {
        let spill = self.spills.get_mut(&start).expect("the mapper keeps a spill from ending");
        let (old, new) = (spill.border, page.home + page.size);
        let replaced = spill.device_pages().len()..spill.pages.partition_point(|page| page.home < new);
        spill.pages.splice(replaced, [page]);
        spill.border = new;
        let live = self.blocks.range(start..new).filter(|(_, cut)| cut.is_live);
        live.map(|(&at, cut)| (at, behind(old, at, cut.size) - behind(new, at, cut.size))).collect()
    }

    /// Panics unless pages fill each spill, and blocks and gaps each shared one.
    pub fn check(&self) {
        let mut gaps = BTreeSet::new();
        for spill in self.iter() {
            let next = |at: Addr, page: &Page| (page.home == at).then_some(at + page.size);
            assert!(spill.pages.iter().try_fold(spill.start, next) == Some(spill.end()), "a spill lacks pages");
            let mut at = spill.start;
            for (&start, cut) in self.blocks.range(spill.start..spill.end()) {
                assert!(at <= start && start + cut.size <= spill.end(), "the spilled block at {start} overlaps");
                gaps.extend((at < start).then(|| (spill.source, start - at, at)));
                at = start + cut.size;
            }
            gaps.extend((spill.is_shared && at < spill.end()).then(|| (spill.source, spill.end() - at, at)));
        }
        assert!(gaps == self.gaps, "the gaps of the spills are not listed as they are");
    }
}
