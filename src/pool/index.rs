//! From a block's address to its place, with no lock.
//!
//! A radix tree covers the address space in windows of 1 MiB. At most one large block starts in a window; small
//! blocks use a table with a cell for each 512 bytes. A cell is zero unless its block is live, so one exchange both
//! frees a block and catches a double free. Tables are never unmapped, which makes any address safe to look up.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::heap::HeapId;
use crate::base::solo::{self, Section};
use crate::base::sync::AtomicU64;
use crate::base::{ALIGNMENT, Address, Bytes, rarely};
use crate::ranges::{Class, LARGEST_SMALL, NodeId};
use crate::source::map_zeroed;

const WINDOW: Bytes = LARGEST_SMALL;
const CELLS: usize = (WINDOW / ALIGNMENT) as usize;
const FAN: usize = 1 << 14;
pub const MOST_POOLS: usize = 1 << 10;

/// A pool and one of its heaps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Home(u16);

impl Home {
    #[inline(always)]
    pub fn new(pool: u16, heap: HeapId) -> Self {
        Self(pool << 5 | u16::from(heap.0))
    }

    pub fn pool(self) -> u16 {
        self.0 >> 5
    }

    #[inline(always)]
    pub fn heap(self) -> HeapId {
        HeapId(self.0 as u8 & 31)
    }
}

/// From the low bits up: node (32), home (15), `RECORDED`, a small block's class or a large one's offset (11), `LIVE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry(u64);

impl Entry {
    const LIVE: u64 = 1 << 63;
    /// The block has a record, which only the general path knows how to end.
    const RECORDED: u64 = 1 << 47;

    #[inline(always)]
    pub fn node(self) -> NodeId {
        NodeId(self.0 as u32)
    }

    #[inline(always)]
    pub fn home(self) -> Home {
        Home((self.0 >> 32) as u16 & 0x7fff)
    }

    /// Whether it has no record and this home, in one comparison.
    #[inline(always)]
    pub fn is_plain_in(self, home: Home) -> bool {
        (self.0 >> 32) as u16 == home.0
    }

    #[inline(always)]
    fn detail(self) -> usize {
        (self.0 >> 48) as usize % CELLS
    }

    /// Only for a small block.
    #[inline(always)]
    pub fn class(self) -> Class {
        Class::at(self.detail())
    }

    #[inline(always)]
    pub fn is_recorded(self) -> bool {
        self.0 & Self::RECORDED != 0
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
    pub fn new(address: Address, size: Bytes, home: Home, node: NodeId) -> Self {
        let window = &made(&ROOT[(address / WINDOW) as usize / FAN])[(address / WINDOW) as usize % FAN];
        let (cell, detail) = match size {
            ..=LARGEST_SMALL => (&made(&window.small)[offset(address)], Class::of(size).index()),
            _ => (&window.large, offset(address)),
        };
        Self { cell, entry: Entry(Entry::LIVE | (detail as u64) << 48 | u64::from(home.0) << 32 | u64::from(node.0)) }
    }

    #[inline(always)]
    pub fn publish(self) {
        self.cell.store(self.entry.0, Release);
    }

    pub fn publish_recorded(self) {
        self.cell.store(self.entry.0 | Entry::RECORDED, Release);
    }

    /// Ends the block's life. Of two threads that free it at once, one gets `false`.
    #[inline(always)]
    pub fn claim(self) -> bool {
        solo::join();
        self.cell.compare_exchange(self.entry.0, 0, AcqRel, Relaxed).is_ok()
    }

    /// Claims a block if it is plain and of `home`. The listing must have been found in this section.
    #[inline(always)]
    pub fn claim_in<const SOLO: bool>(self, home: Home, _: &Section<SOLO>) -> Option<Self> {
        if !self.entry.is_plain_in(home) {
            rarely();
            return None;
        }
        if SOLO {
            self.cell.store(0, Relaxed);
        }
        (SOLO || self.claim()).then_some(self)
    }

    /// Fails if the block has just been freed.
    pub fn mark_recorded(self) -> bool {
        solo::join();
        self.cell.compare_exchange(self.entry.0, self.entry.0 | Entry::RECORDED, AcqRel, Relaxed).is_ok()
    }
}

pub struct Window {
    large: AtomicU64,
    small: AtomicPtr<[AtomicU64; CELLS]>,
}

static ROOT: [AtomicPtr<[Window; FAN]>; FAN] = [const { AtomicPtr::new(std::ptr::null_mut()) }; FAN];

#[inline(always)]
fn offset(address: Address) -> usize {
    (address / ALIGNMENT) as usize % CELLS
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
        let fresh = map_zeroed(size_of::<T>() as Bytes).expect("the host has memory for the address index");
        // One slow call is better than one for each page of a table that will be used all over.
        if size_of::<T>() == size_of::<[AtomicU64; CELLS]>() {
            // SAFETY: the mapping is this large, and nobody else has seen it.
            unsafe { (fresh as *mut T).write_bytes(0, 1) };
        }
        // A thread that loses this race wastes its table, which is rare enough not to matter.
        let _ = table.compare_exchange(std::ptr::null_mut(), fresh as *mut T, AcqRel, Acquire);
        made(table)
    }
    existing(table).unwrap_or_else(|| make(table))
}

#[inline(always)]
fn window(address: Address) -> Option<&'static Window> {
    let number = (address / WINDOW) as usize;
    Some(&existing(ROOT.get(number / FAN)?)?[number % FAN])
}

#[inline(always)]
fn live(cell: &'static AtomicU64) -> Option<Listing> {
    let entry = cell.load(Acquire);
    (entry != 0).then_some(Listing { cell, entry: Entry(entry) })
}

/// The window of `address`, if a block may start there.
#[inline(always)]
pub fn window_of_block(address: Address) -> Option<&'static Window> {
    const POSSIBLE_BITS: Address = (FAN * FAN) as Address * WINDOW - ALIGNMENT;
    window(Some(address).filter(|address| address & !POSSIBLE_BITS == 0)?)
}

impl Window {
    /// The live small block that starts at `address`, which lies in this window.
    #[inline(always)]
    pub fn small(&self, address: Address) -> Option<Listing> {
        live(&existing(&self.small)?[offset(address)])
    }

    /// Likewise for a large one.
    #[inline(always)]
    pub fn large(&'static self, address: Address) -> Option<Listing> {
        live(&self.large).filter(|large| large.entry.detail() == offset(address))
    }
}

/// The live block that starts at `address`.
pub fn find(address: Address) -> Option<Listing> {
    let window = window_of_block(address)?;
    window.small(address).or_else(|| window.large(address))
}

/// Gives back the host memory of the tables for addresses that the pool is about to give up. They read as zeros, which
/// is all that they hold.
pub fn vacate(start: Address, size: Bytes) {
    let windows = (start.div_ceil(WINDOW)..(start + size) / WINDOW).filter_map(|number| window(number * WINDOW));
    for table in windows.filter_map(|window| existing(&window.small)) {
        // SAFETY: the table is a mapping of its own, and no block in its window is live or can become so.
        unsafe { libc::madvise(table.as_ptr().cast_mut().cast(), size_of_val(table), libc::MADV_DONTNEED) };
    }
}

/// The nearest live block that starts at or below `address`, and not below `floor`.
pub fn at_or_below(address: Address, floor: Address) -> Option<(Address, Entry)> {
    let small_floor = floor.max(address.saturating_sub(LARGEST_SMALL));
    let steps = |floor: Address, step: Bytes| (floor / step..=address / step).rev().map(move |number| number * step);
    let near = steps(small_floor, ALIGNMENT).find_map(|start| Some((start, find(start)?.entry)));
    near.or_else(|| {
        steps(floor, WINDOW).find_map(|base| {
            let entry = live(&window(base)?.large)?.entry;
            let start = base + entry.detail() as Address * ALIGNMENT;
            (floor..=address).contains(&start).then_some((start, entry))
        })
    })
}
