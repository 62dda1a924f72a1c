//! From a block's address to its place, with no lock.
//!
//! A cell's entry is zero unless its block is live, so one exchange both frees a block and catches a double free.

use std::num::NonZero;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::cells::{CELLS_PER_WINDOW as CELLS, Cell, WINDOW, Window, offset};
use super::heap::{HEAPS, HeapId};
use crate::base::lone::Section;
use crate::base::rank::{self, Rank};
use crate::base::{ALIGNMENT, Addr, MAX_SIZE, Size, SpinGuard, rarely};
use crate::pool::order::progress::PoolId;
use crate::ranges::{CLASSES, Class, LARGEST_SMALL, NodeId};

pub const MOST_POOLS: usize = 1 << 10;

// The fields of an `Entry`, from the low bits up.
const NODE_BITS: u32 = size_of::<NodeId>() as u32 * u8::BITS;
const HEAP_BITS: u32 = 5;
const HOME_BITS: u32 = 15;
const PLACE_SHIFT: u32 = NODE_BITS + HOME_BITS + 1;

/// A number that an interposer keeps with a block.
pub type Mark = NonZero<u16>;
/// A plain block's mark stands above its requested size, so that the next owner's size clears it.
const MARK_SHIFT: u32 = u64::BITS - u16::BITS;

const _: () = {
    assert!(MAX_SIZE.0 >> MARK_SHIFT == 0);
    assert!(HEAPS <= 1 << HEAP_BITS);
    assert!(MOST_POOLS << HEAP_BITS <= 1 << HOME_BITS);
    assert!(HOME_BITS + 1 == u16::BITS, "`is_plain_in` reads the home and `DETAILED` as one `u16`");
    assert!(CLASSES <= CELLS && CELLS.is_power_of_two() && (CELLS as u64) << PLACE_SHIFT <= Entry::LIVE);
};

/// A pool and one of its heaps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Home(u16);

impl Home {
    #[inline(always)]
    pub fn new(pool: PoolId, heap: HeapId) -> Self {
        Self(pool.0 << HEAP_BITS | u16::from(heap.0))
    }

    pub fn pool(self) -> PoolId {
        PoolId(self.0 >> HEAP_BITS)
    }

    #[inline(always)]
    pub fn heap(self) -> HeapId {
        HeapId(self.0 as u8 % (1 << HEAP_BITS))
    }
}

/// From the low bits up: node, home, `DETAILED`, a small block's class or a large one's offset in its window, `LIVE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry(u64);

impl Entry {
    const LIVE: u64 = 1 << 63;
    /// The block has details, so only the general path can free it.
    const DETAILED: u64 = 1 << (NODE_BITS + HOME_BITS);

    #[inline(always)]
    pub fn node(self) -> NodeId {
        NodeId(self.0 as u32)
    }

    #[inline(always)]
    pub fn home(self) -> Home {
        Home((self.0 >> NODE_BITS) as u16 % (1 << HOME_BITS))
    }

    /// Whether it has no details and this home, in one comparison.
    #[inline(always)]
    pub fn is_plain_in(self, home: Home) -> bool {
        (self.0 >> NODE_BITS) as u16 == home.0
    }

    #[inline(always)]
    fn class_or_offset(self) -> usize {
        (self.0 >> PLACE_SHIFT) as usize % CELLS
    }

    /// Only for a small block.
    #[inline(always)]
    pub fn class(self) -> Class {
        Class::at(self.class_or_offset())
    }

    #[inline(always)]
    pub fn is_detailed(self) -> bool {
        self.0 & Self::DETAILED != 0
    }
}

/// A block's cell, and what stands there while the block is live.
#[derive(Clone, Copy)]
pub struct Listing {
    cell: &'static Cell,
    pub entry: Entry,
}

impl Listing {
    #[inline(always)]
    pub fn new(address: Addr, size: Size, home: Home, node: NodeId) -> Self {
        let window = Window::make(address);
        let (cell, place) = if size <= LARGEST_SMALL {
            (window.make_small(address), Class::of(size).index())
        } else {
            (&window.large, offset(address))
        };
        Self {
            cell,
            entry: Entry(
                Entry::LIVE | (place as u64) << PLACE_SHIFT | u64::from(home.0) << NODE_BITS | u64::from(node.0),
            ),
        }
    }

    #[inline(always)]
    pub fn publish(self, requested: Size) {
        self.cell.requested.store(requested.0, Relaxed);
        self.cell.entry.store(self.entry.0, Release);
    }

    /// Only for a block that was published as plain.
    #[inline(always)]
    pub fn requested(self) -> Size {
        Size(self.cell.requested.load(Relaxed) % (1 << MARK_SHIFT))
    }

    /// Likewise.
    #[inline(always)]
    pub fn mark(self) -> Option<Mark> {
        Mark::new((self.cell.requested.load(Relaxed) >> MARK_SHIFT) as u16)
    }

    /// For a plain block that its caller has not got yet.
    #[inline(always)]
    pub fn publish_mark(self, requested: Size, mark: Mark) {
        self.cell.requested.store(requested.0 | u64::from(mark.get()) << MARK_SHIFT, Relaxed);
    }

    pub fn publish_detailed(self) {
        self.cell.entry.store(self.entry.0 | Entry::DETAILED, Release);
    }

    /// Ends the block's life. Of two threads that free it at once, one gets `None`.
    ///
    /// The lock, which keeps lone sections out, is a pool's or a thread cache's; for a block with details any will do.
    #[inline(always)]
    pub fn claim<T, R: Rank>(self, _: &SpinGuard<T, R>) -> Option<Self> {
        self.cell.entry.compare_exchange(self.entry.0, 0, AcqRel, Relaxed).is_ok().then_some(self)
    }

    /// Claims a block if it is plain and of `home`. The listing must have been found in this section.
    #[inline(always)]
    pub fn claim_in<const LONE: bool, T, R: Rank>(
        self,
        home: Home,
        _: &Section<LONE>,
        lock: &SpinGuard<T, R>,
    ) -> Option<Self> {
        if !self.entry.is_plain_in(home) {
            rarely();
            return None;
        }
        if LONE {
            self.cell.entry.store(0, Relaxed);
            return Some(self);
        }
        self.claim(lock)
    }

    /// `None` if the block has just been freed. The lock is its pool's.
    pub fn mark_detailed<T>(self, _: &SpinGuard<T, rank::State>) -> Option<Self> {
        self.cell
            .entry
            .compare_exchange(self.entry.0, self.entry.0 | Entry::DETAILED, AcqRel, Relaxed)
            .is_ok()
            .then_some(self)
    }
}

#[inline(always)]
fn live(cell: &'static Cell) -> Option<Listing> {
    let entry = cell.entry.load(Acquire);
    (entry != 0).then_some(Listing { cell, entry: Entry(entry) })
}

/// The live small block that starts at `address`, which lies in `window`.
#[inline(always)]
pub fn small(window: &Window, address: Addr) -> Option<Listing> {
    live(window.small(address)?)
}

/// Likewise for a large one.
#[inline(always)]
pub fn large(window: &'static Window, address: Addr) -> Option<Listing> {
    live(&window.large).filter(|large| large.entry.class_or_offset() == offset(address))
}

/// The live block that starts at `address`.
pub fn find(address: Addr) -> Option<Listing> {
    let window = Window::of(address)?;
    small(window, address).or_else(|| large(window, address))
}

/// The nearest live block that starts at or below `address`, and not below `floor`.
pub fn at_or_below(address: Addr, floor: Addr) -> Option<(Addr, Listing)> {
    let in_window = |number: u64| {
        let (base, window) = (Addr(number * WINDOW), Window::of(Addr(number * WINDOW))?);
        let large = live(&window.large).map(|it| (base + ALIGNMENT * it.entry.class_or_offset() as u64, it));
        // A small block reaches no further than the next window.
        let last = if window.has_had_small() && number + 1 >= address.0 / WINDOW { CELLS as u64 } else { 0 };
        let mut starts = (0..last).rev().map(|cell| base + ALIGNMENT * cell).filter(|&start| start <= address);
        let small = starts.find_map(|start| Some((start, small(window, start)?)));
        large.filter(|it| it.0 <= address).into_iter().chain(small).max_by_key(|it| it.0)
    };
    (floor.0 / WINDOW..=address.0 / WINDOW).rev().find_map(in_window).filter(|it| it.0 >= floor)
}
