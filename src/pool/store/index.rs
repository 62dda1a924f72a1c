//! From a block's address to its place, with no lock.
//!
//! A radix tree covers the address space in windows of 1 MiB. At most one large block starts in a window; small
//! blocks use a table with a cell for each 512 bytes. A cell is zero unless its block is live, so one exchange both
//! frees a block and catches a double free. Tables are never unmapped, which makes any address safe to look up.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::heap::{HEAPS, HeapId};
use crate::base::lone::{self, Section};
use crate::base::sync::AtomicU64;
use crate::base::{ALIGNMENT, Addr, Size, rarely};
use crate::pool::order::progress::PoolId;
use crate::ranges::{CLASSES, Class, LARGEST_SMALL, NodeId};
use crate::source::map_zeroed;

const WINDOW: u64 = LARGEST_SMALL.0;
const STEP: u64 = ALIGNMENT.0;
const CELLS: usize = (WINDOW / STEP) as usize;
const FAN: usize = 1 << 14;
pub const MOST_POOLS: usize = 1 << 10;

// The fields of an `Entry`, from the low bits up.
const NODE_BITS: u32 = size_of::<NodeId>() as u32 * u8::BITS;
const HEAP_BITS: u32 = 5;
const HOME_BITS: u32 = 15;
const PLACE_SHIFT: u32 = NODE_BITS + HOME_BITS + 1;

const _: () = {
    assert!(HEAPS <= 1 << HEAP_BITS);
    assert!(MOST_POOLS << HEAP_BITS <= 1 << HOME_BITS);
    assert!(HOME_BITS + 1 == u16::BITS, "`is_plain_in` reads the home and `DETAILED` as one `u16`");
    assert!(CLASSES <= CELLS && CELLS.is_power_of_two() && (CELLS as u64) << PLACE_SHIFT <= Entry::LIVE);
    assert!((FAN * FAN) as u64 * WINDOW >= 1 << 48, "the tree covers every address that CUDA uses");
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
    cell: &'static AtomicU64,
    pub entry: Entry,
}

impl Listing {
    #[inline(always)]
    pub fn new(address: Addr, size: Size, home: Home, node: NodeId) -> Self {
        let window = &made(&ROOT[(address.0 / WINDOW) as usize / FAN])[(address.0 / WINDOW) as usize % FAN];
        let (cell, place) = if size <= LARGEST_SMALL {
            (&made(&window.small)[offset(address)], Class::of(size).index())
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
    pub fn publish(self) {
        self.cell.store(self.entry.0, Release);
    }

    pub fn publish_detailed(self) {
        self.cell.store(self.entry.0 | Entry::DETAILED, Release);
    }

    /// Ends the block's life. Of two threads that free it at once, one gets `None`.
    #[inline(always)]
    pub fn claim(self) -> Option<Self> {
        lone::join();
        self.cell.compare_exchange(self.entry.0, 0, AcqRel, Relaxed).is_ok().then_some(self)
    }

    /// Claims a block if it is plain and of `home`. The listing must have been found in this section.
    #[inline(always)]
    pub fn claim_in<const LONE: bool>(self, home: Home, _: &Section<LONE>) -> Option<Self> {
        if !self.entry.is_plain_in(home) {
            rarely();
            return None;
        }
        if LONE {
            self.cell.store(0, Relaxed);
            return Some(self);
        }
        self.claim()
    }

    /// `None` if the block has just been freed.
    pub fn mark_detailed(self) -> Option<Self> {
        lone::join();
        self.cell
            .compare_exchange(self.entry.0, self.entry.0 | Entry::DETAILED, AcqRel, Relaxed)
            .is_ok()
            .then_some(self)
    }
}

pub struct Window {
    large: AtomicU64,
    small: AtomicPtr<[AtomicU64; CELLS]>,
}

static ROOT: [AtomicPtr<[Window; FAN]>; FAN] = [const { AtomicPtr::new(std::ptr::null_mut()) }; FAN];

#[inline(always)]
fn offset(address: Addr) -> usize {
    (address.0 / STEP) as usize % CELLS
}

#[inline(always)]
fn existing<T>(table: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: a table is a mapping that is never unmapped, of atomics, for which zeros are a valid value.
    unsafe { table.load(Acquire).as_ref() }
}

#[inline(always)]
fn made<T>(table: &AtomicPtr<T>) -> &'static T {
    #[cold]
    fn make<T>(table: &AtomicPtr<T>) -> &'static T {
        let fresh = map_zeroed(Size(size_of::<T>() as u64)).expect("the host has memory for the address index").0;
        // One slow call is better than one for each page of a table that will be used all over.
        if size_of::<T>() == size_of::<[AtomicU64; CELLS]>() {
            // SAFETY: the mapping is this large, and nobody else has seen it.
            unsafe { (fresh as *mut T).write_bytes(0, 1) };
        }
        // A thread that loses this race wastes its table, which is rare enough not to matter.
        table.compare_exchange(std::ptr::null_mut(), fresh as *mut T, AcqRel, Acquire).unwrap_or_default();
        made(table)
    }
    existing(table).unwrap_or_else(|| make(table))
}

#[inline(always)]
fn window(address: Addr) -> Option<&'static Window> {
    let number = (address.0 / WINDOW) as usize;
    Some(&existing(ROOT.get(number / FAN)?)?[number % FAN])
}

#[inline(always)]
fn live(cell: &'static AtomicU64) -> Option<Listing> {
    let entry = cell.load(Acquire);
    (entry != 0).then_some(Listing { cell, entry: Entry(entry) })
}

/// The window of `address`, if a block may start there.
#[inline(always)]
pub fn window_of_block(address: Addr) -> Option<&'static Window> {
    const POSSIBLE_BITS: u64 = (FAN * FAN) as u64 * WINDOW - STEP;
    window(Some(address).filter(|address| address.0 & !POSSIBLE_BITS == 0)?)
}

impl Window {
    /// The live small block that starts at `address`, which lies in this window.
    #[inline(always)]
    pub fn small(&self, address: Addr) -> Option<Listing> {
        live(&existing(&self.small)?[offset(address)])
    }

    /// Likewise for a large one.
    #[inline(always)]
    pub fn large(&'static self, address: Addr) -> Option<Listing> {
        live(&self.large).filter(|large| large.entry.class_or_offset() == offset(address))
    }
}

/// The live block that starts at `address`.
pub fn find(address: Addr) -> Option<Listing> {
    let window = window_of_block(address)?;
    window.small(address).or_else(|| window.large(address))
}

/// Gives back the host memory of the tables for addresses that the pool is about to give up. They read as zeros, which
/// is all that they hold.
pub fn vacate(start: Addr, size: Size) {
    let windows =
        (start.0.div_ceil(WINDOW)..(start + size).0 / WINDOW).filter_map(|number| window(Addr(number * WINDOW)));
    for table in windows.filter_map(|window| existing(&window.small)) {
        // SAFETY: the table is a mapping of its own, and no block in its window is live or can become so.
        unsafe { libc::madvise(table.as_ptr().cast_mut().cast(), size_of_val(table), libc::MADV_DONTNEED) };
    }
}

/// The nearest live block that starts at or below `address`, and not below `floor`.
pub fn at_or_below(address: Addr, floor: Addr) -> Option<(Addr, Entry)> {
    let small_floor = floor.max(address.saturating_sub(LARGEST_SMALL));
    let steps =
        |floor: Addr, step: u64| (floor.0 / step..=address.0 / step).rev().map(move |number| Addr(number * step));
    let near = steps(small_floor, STEP).find_map(|start| Some((start, find(start)?.entry)));
    near.or_else(|| {
        steps(floor, WINDOW).find_map(|base| {
            let entry = live(&window(base)?.large)?.entry;
            let start = base + ALIGNMENT * entry.class_or_offset() as u64;
            (floor..=address).contains(&start).then_some((start, entry))
        })
    })
}
