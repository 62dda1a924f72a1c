//! Finds a memory pool's ledger with no lock: by its handle, by a block's mark, or as a device's current one.

use std::num::NonZero;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use super::ledger::{Ledger, Terms};
use crate::cuda::{Device, MemoryPool};
use crate::fork;

/// The driver serves any memory pool past these.
const MOST: usize = 1 << 12;

/// By mark, so the first is unused.
static LEDGERS: [Ledger; MOST] = [const { Ledger::unused() }; _];
/// The handle of each open ledger, apart from the figures, which change all the time.
static HANDLES: [AtomicUsize; MOST] = [const { AtomicUsize::new(0) }; _];
static HIGHEST_MARK: AtomicU16 = AtomicU16::new(0);
/// The mark of each device's current memory pool, or 0 until the driver has been asked.
static CURRENT: [AtomicU16; 64] = [const { AtomicU16::new(0) }; _];

/// Names a ledger, and is kept with each of its blocks.
#[derive(Clone, Copy)]
pub struct Mark(NonZero<u16>);

impl Mark {
    #[inline]
    pub fn new(number: u16) -> Option<Self> {
        NonZero::new(number).map(Self)
    }

    #[inline]
    pub fn number(self) -> u16 {
        self.0.get()
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.number()) % MOST
    }
}

impl Deref for Mark {
    type Target = Ledger;

    #[inline]
    fn deref(&self) -> &Ledger {
        &LEDGERS[self.index()]
    }
}

/// Orders all changes to the tables. `change` is given the number of times that a current memory pool may have changed.
fn exclusively<T>(change: impl FnOnce(&mut u64) -> T) -> T {
    static CHANGES: Mutex<u64> = Mutex::new(0);
    fork::while_none_starts(|| change(&mut CHANGES.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// Some may be vacant.
#[inline]
pub fn all() -> impl Iterator<Item = Mark> {
    (1..HIGHEST_MARK.load(Acquire) + 1).filter_map(Mark::new)
}

#[inline]
pub fn find(handle: MemoryPool) -> Option<Mark> {
    all().find(|mark| HANDLES[mark.index()].load(Acquire) == handle.0 && handle.0 != 0)
}

/// Gives a memory pool a ledger, unless it has one.
pub fn open(terms: Terms) -> Option<Mark> {
    exclusively(|_| {
        find(terms.handle).or_else(|| {
            let mark = (1..MOST as u16).filter_map(Mark::new).find(|mark| mark.is_vacant())?;
            mark.start(terms);
            list(mark);
            HIGHEST_MARK.fetch_max(mark.number(), Release);
            Some(mark)
        })
    })
}

pub fn list(mark: Mark) {
    mark.set_open(true);
    HANDLES[mark.index()].store(mark.handle().0, Release);
}

/// Comes before the driver destroys the memory pool, since it may then give the handle to another.
pub fn unlist(mark: Mark) {
    HANDLES[mark.index()].store(0, Release);
    forget_current();
    mark.set_open(false);
}

#[inline]
pub fn known_current(device: Device) -> Option<Mark> {
    Mark::new(CURRENT.get(device as usize)?.load(Acquire))
}

/// `ask` finds it out from the driver, if it is not known.
pub fn current(device: Device, ask: impl FnOnce() -> Option<Mark>) -> Option<Mark> {
    known_current(device).or_else(|| {
        let before = exclusively(|changes| *changes);
        let (mark, current) = (ask()?, CURRENT.get(device as usize)?);
        exclusively(|changes| (*changes == before).then(|| current.store(mark.number(), Release)));
        Some(mark)
    })
}

/// Comes after each call that may change a device's current memory pool.
pub fn forget_current() {
    exclusively(|changes| {
        *changes += 1;
        CURRENT.iter().for_each(|current| current.store(0, Relaxed));
    });
}
