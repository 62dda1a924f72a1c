//! Arenas: the scratch memory of one graph, or of several that never run at once. One lasts as long as any of its graphs.

use std::collections::HashMap;
use std::sync::Arc;

use super::block::Need;
use super::heap::HeapId;
use super::heaps::Heaps;
use super::spare::{Ground, Piece, Spare};
use super::tally::Tally;
use crate::base::{Kind, Result, Size, invalid};
use crate::pool::order::scratch::{Branch, Mark};
use crate::source::Source;

/// An arena's first small blocks keep to the heap for small blocks, so that one which stays live cuts up no large
/// range. Past this many bytes they share the large ranges, so that many of them can merge into one large block.
const SMALL_APART: Size = Size::mib(4);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ArenaId {
    /// That of the capture with this id alone.
    Own(u64),
    Shared(u64),
}

/// Whose scratch memory a call uses.
#[derive(Clone, Copy)]
pub struct Site {
    pub arena: ArenaId,
    pub capture: u64,
    /// `None` for what this capture must not use again, though the arena's later ones may.
    pub branch: Option<Branch>,
}

/// What one branch has freed.
#[derive(Default)]
struct Freed {
    spare: Spare,
    mark: Option<Arc<Mark>>,
}

#[derive(Default)]
struct Arena {
    /// What has been freed since the newest capture joined, by capture and branch.
    freed: HashMap<(u64, Option<Branch>), Freed>,
    /// What other graphs use as scratch. The newest capture has no work there, so any of its branches may have it. An
    /// older one that is still going on may not: some of it could be what its own parallel branches have freed.
    common: Spare,
    newest: u64,
    graphs: usize,
    small_size: Size,
}

/// The arenas of one capture.
struct Joined {
    current: ArenaId,
    all: Vec<ArenaId>,
}

/// The scratch memory that a site may use.
pub struct Usable<'a> {
    /// Only behind `mark`.
    pub own: &'a mut Spare,
    pub mark: &'a mut Option<Arc<Mark>>,
    pub common: Option<&'a mut Spare>,
    /// How much the arena has taken from the heaps for small blocks.
    pub small_size: &'a mut Size,
    pub ground: Ground<'a>,
}

impl Usable<'_> {
    pub fn keeps_small_apart(&self) -> bool {
        *self.small_size < SMALL_APART
    }

    /// A piece that fits `need`, and the mark that its user must wait for.
    pub fn take(&mut self, need: &Need) -> Option<(Piece, Option<Arc<Mark>>)> {
        let large = need.heap().filter(|heap| !heap.is_large() && !self.keeps_small_apart()).map(HeapId::large);
        std::iter::once(need.heap()).chain(large.map(Some)).find_map(|heap| {
            let mut take = |spare: &mut Spare| match heap {
                Some(heap) => spare.take_range(&mut self.ground, heap, need.size),
                None => spare.take_whole(&mut self.ground, need.source, need.size),
            };
            let own = take(self.own).map(|piece| (piece, self.mark.clone()));
            own.or_else(|| Some((take(self.common.as_mut()?)?, None)))
        })
    }
}

#[derive(Default)]
pub struct Arenas {
    arenas: HashMap<ArenaId, Arena>,
    by_capture: HashMap<u64, Joined>,
    tally: Tally,
}

impl Arenas {
    pub fn size(&self, kind: Kind) -> Size {
        self.tally.of(kind)
    }

    pub fn has(&self, arena: ArenaId) -> bool {
        self.arenas.contains_key(&arena)
    }

    pub fn captures_in(&self, arena: ArenaId) -> impl Iterator<Item = u64> {
        self.by_capture.iter().filter(move |(_, joined)| joined.all.contains(&arena)).map(|(&capture, _)| capture)
    }

    /// The arena in which a capture allocates now.
    pub fn current(&mut self, heaps: &mut Heaps, capture: u64) -> ArenaId {
        let known = self.by_capture.get(&capture).map(|joined| joined.current);
        known.unwrap_or_else(|| self.enter(heaps, capture, ArenaId::Own(capture)))
    }

    /// Has a capture allocate in `id` from now on.
    pub fn choose(&mut self, heaps: &mut Heaps, capture: u64, id: ArenaId) -> Result<()> {
        let is_another = |other: &ArenaId| matches!((other, id), (ArenaId::Shared(a), ArenaId::Shared(b)) if *a != b);
        if self.by_capture.get(&capture).is_some_and(|joined| joined.all.iter().any(is_another)) {
            return Err(invalid("this capture has already used another arena"));
        }
        self.enter(heaps, capture, id);
        Ok(())
    }

    fn enter(&mut self, heaps: &mut Heaps, capture: u64, id: ArenaId) -> ArenaId {
        let joined = self.by_capture.entry(capture).or_insert(Joined { current: id, all: Vec::new() });
        joined.current = id;
        if !joined.all.contains(&id) {
            joined.all.push(id);
            let (arena, ground) = (self.arenas.entry(id).or_default(), &mut Ground { heaps, tally: &mut self.tally });
            (arena.newest, arena.graphs) = (capture, arena.graphs + 1);
            for mut freed in std::mem::take(&mut arena.freed).into_values() {
                freed.spare.take_all(ground).into_iter().for_each(|piece| arena.common.add(ground, piece));
            }
        }
        id
    }

    /// `None` if the arena has ended.
    pub fn usable<'a>(&'a mut self, heaps: &'a mut Heaps, site: Site) -> Option<Usable<'a>> {
        let Arena { freed, common, newest, small_size, .. } = self.arenas.get_mut(&site.arena)?;
        let Freed { spare: own, mark } = freed.entry((site.capture, site.branch)).or_default();
        let common = (*newest == site.capture).then_some(common);
        Some(Usable { own, mark, common, small_size, ground: Ground { heaps, tally: &mut self.tally } })
    }

    /// Takes out what the other branches of a site's capture have freed, each with its mark.
    pub fn take_from_siblings(&mut self, heaps: &mut Heaps, site: Site) -> Vec<(Vec<Piece>, Option<Arc<Mark>>)> {
        let ground = &mut Ground { heaps, tally: &mut self.tally };
        let is_sibling = |(capture, branch): (u64, Option<Branch>)| {
            capture == site.capture && branch.is_some() && branch != site.branch
        };
        let all = self.arenas.get_mut(&site.arena).into_iter().flat_map(|arena| &mut arena.freed);
        let taken =
            all.filter(|(key, _)| is_sibling(**key)).map(|(_, it)| (it.spare.take_all(ground), it.mark.clone()));
        taken.filter(|(pieces, _)| !pieces.is_empty()).collect()
    }

    /// Takes back what nothing but the scratch work of the arena's graphs uses any more. The arena must not have ended.
    pub fn add_common(&mut self, heaps: &mut Heaps, id: ArenaId, piece: Piece) {
        let arena = self.arenas.get_mut(&id).expect("the arena has not ended");
        arena.common.add(&mut Ground { heaps, tally: &mut self.tally }, piece);
    }

    /// Forgets a graph that is gone, and returns the memory of the arenas that end with it.
    pub fn end_graph(&mut self, heaps: &mut Heaps, capture: u64) -> Vec<Piece> {
        let (ground, mut pieces) = (&mut Ground { heaps, tally: &mut self.tally }, Vec::new());
        for id in self.by_capture.remove(&capture).into_iter().flat_map(|joined| joined.all) {
            let arena = self.arenas.get_mut(&id).expect("an arena lasts as long as its graphs");
            arena.graphs -= 1;
            if arena.graphs == 0 {
                arena.spares_mut().for_each(|spare| pieces.extend(spare.take_all(ground)));
                self.arenas.remove(&id);
            }
        }
        pieces
    }

    /// Forgets what a reset has taken.
    pub fn remove_lost(&mut self, heaps: &mut Heaps) {
        let ground = &mut Ground { heaps, tally: &mut self.tally };
        for spare in self.arenas.values_mut().flat_map(Arena::spares_mut) {
            let pages = spare.take_all(ground).into_iter().filter(|piece| piece.source() == Source::Pages);
            pages.for_each(|piece| spare.add(ground, piece));
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = (ArenaId, Piece)> {
        self.arenas.iter().flat_map(|(&id, arena)| arena.spares().flat_map(Spare::pieces).map(move |it| (id, it)))
    }

    /// Panics unless the lists are sound, and the counts agree with them.
    pub fn check(&self, heaps: &Heaps) {
        self.arenas.values().flat_map(Arena::spares).for_each(|spare| spare.check(heaps));
        let mut listed = Tally::default();
        self.pieces().for_each(|(_, piece)| listed.add(piece.source().kind(), piece.start_and_size(heaps).1));
        assert!(Kind::ALL.into_iter().all(|kind| listed.of(kind) == self.size(kind)), "scratch is miscounted");
        let mut graphs = HashMap::<_, usize>::new();
        self.by_capture.values().flat_map(|joined| &joined.all).for_each(|&id| *graphs.entry(id).or_default() += 1);
        let counted = self.arenas.iter().map(|(&id, arena)| (id, arena.graphs));
        assert!(graphs == counted.collect(), "the graphs of an arena are miscounted");
    }
}

impl Arena {
    fn spares(&self) -> impl Iterator<Item = &Spare> {
        self.freed.values().map(|freed| &freed.spare).chain([&self.common])
    }

    fn spares_mut(&mut self) -> impl Iterator<Item = &mut Spare> {
        self.freed.values_mut().map(|freed| &mut freed.spare).chain([&mut self.common])
    }
}
