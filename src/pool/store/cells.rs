//! A cell for each address at which a block may start, found with no lock.
//!
//! A radix tree covers the address space in windows of 1 MiB. At most one large block starts in a window. Small blocks
//! have a cell for each 512 bytes, in leaves that exist only where one has started, so the host memory for a block is
//! bounded whatever its size. No table is ever freed, which makes any address safe to look up.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::base::sync::{AtomicU64, Mutex};
use crate::base::{ALIGNMENT, Addr, PerProcess, Size, rank};
use crate::ranges::LARGEST_SMALL;
use crate::source::map_zeroed;

pub const WINDOW: u64 = LARGEST_SMALL.0;
pub const CELLS_PER_WINDOW: usize = (WINDOW / ALIGNMENT.0) as usize;
const CELLS_PER_LEAF: usize = 16;
const FAN: usize = 1 << 14;

const _: () = assert!((FAN * FAN) as u64 * WINDOW >= 1 << 48, "the tree covers every address that CUDA uses");

#[derive(Default)]
#[repr(align(16))]
pub struct Cell {
    /// Zero unless a block is live here.
    pub entry: AtomicU64,
    /// The size that the live block's caller asked for, and above that its mark.
    pub requested: AtomicU64,
}

type Leaf = [Cell; CELLS_PER_LEAF];
type Leaves = [AtomicPtr<Leaf>; CELLS_PER_WINDOW / CELLS_PER_LEAF];

pub struct Window {
    pub large: Cell,
    small: AtomicPtr<Leaves>,
}

static ROOT: [AtomicPtr<[Window; FAN]>; FAN] = [const { AtomicPtr::new(null_mut()) }; FAN];
/// Leaves of addresses that the pool has given up. The lock is no spin lock, since a lone thread's section takes it.
static SPARE_LEAVES: PerProcess<Mutex<Vec<&'static Leaf>, rank::Leaf>> = PerProcess::new();

/// Which of its window's cells an address has.
#[inline(always)]
pub fn offset(address: Addr) -> usize {
    (address.0 / ALIGNMENT.0) as usize % CELLS_PER_WINDOW
}

#[inline(always)]
fn existing<T>(link: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: a link is null or leads to a table of atomics that is never freed.
    unsafe { link.load(Acquire).as_ref() }
}

#[inline(always)]
fn made<T>(link: &AtomicPtr<T>, make: fn() -> &'static T) -> &'static T {
    #[cold]
    #[inline(never)]
    fn install<T>(link: &AtomicPtr<T>, make: fn() -> &'static T) -> &'static T {
        // A thread that loses this race wastes its table, which is rare enough not to matter.
        link.compare_exchange(null_mut(), std::ptr::from_ref(make()).cast_mut(), AcqRel, Acquire).unwrap_or_default();
        made(link, make)
    }
    existing(link).unwrap_or_else(|| install(link, make))
}

fn new_windows() -> &'static [Window; FAN] {
    let start = map_zeroed(Size(size_of::<[Window; FAN]>() as u64)).expect("the host has memory for the address index");
    // SAFETY: the mapping is never unmapped, and zeros are a valid value for atomics.
    unsafe { &*(start.0 as *const [Window; FAN]) }
}

fn new_leaves() -> &'static Leaves {
    Box::leak(Box::new([const { AtomicPtr::new(null_mut()) }; _]))
}

fn new_leaf() -> &'static Leaf {
    SPARE_LEAVES.get().lock().pop().unwrap_or_else(|| Box::leak(Box::default()))
}

impl Window {
    /// `None` if no block has ever been near `address`, or none could start there.
    #[inline(always)]
    pub fn of(address: Addr) -> Option<&'static Self> {
        const POSSIBLE_BITS: u64 = (FAN * FAN) as u64 * WINDOW - ALIGNMENT.0;
        let number = (Some(address.0).filter(|address| address & !POSSIBLE_BITS == 0)? / WINDOW) as usize;
        Some(&existing(&ROOT[number / FAN])?[number % FAN])
    }

    #[inline(always)]
    pub fn make(address: Addr) -> &'static Self {
        let number = (address.0 / WINDOW) as usize;
        &made(&ROOT[number / FAN], new_windows)[number % FAN]
    }

    pub fn has_had_small(&self) -> bool {
        existing(&self.small).is_some()
    }

    /// The cell for a small block at `address`, which lies in this window.
    #[inline(always)]
    pub fn small(&self, address: Addr) -> Option<&'static Cell> {
        let leaf = existing(&existing(&self.small)?[offset(address) / CELLS_PER_LEAF])?;
        Some(&leaf[offset(address) % CELLS_PER_LEAF])
    }

    #[inline(always)]
    pub fn make_small(&self, address: Addr) -> &'static Cell {
        let leaf = made(&made(&self.small, new_leaves)[offset(address) / CELLS_PER_LEAF], new_leaf);
        &leaf[offset(address) % CELLS_PER_LEAF]
    }
}

/// Takes the leaves of addresses that the pool is about to give up, for use elsewhere. No block may be live there.
pub fn vacate(start: Addr, size: Size) {
    let numbers = start.0.div_ceil(WINDOW)..(start + size).0 / WINDOW;
    let links = numbers.filter_map(|number| existing(&Window::of(Addr(number * WINDOW))?.small)).flatten();
    let leaves = links.filter_map(|link| existing(&AtomicPtr::new(link.swap(null_mut(), AcqRel))));
    SPARE_LEAVES.get().lock().extend(leaves);
}
