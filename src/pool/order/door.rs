//! Keeps the pool out of a device's contexts while one of them is being reset or destroyed.
//!
//! A thread's own context is the program's to keep alive. To use any other, the pool *visits*.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use crate::base::lone::ThreadId;
use crate::base::sync::{self, AtomicUsize};
use crate::base::{Device, MOST_DEVICES, PerProcess};

const SHUT: usize = usize::MAX;
const NAP: Duration = Duration::from_micros(50);
/// For how many naps a visitor lets a thread that wants to shut go first. It cannot do so for good: a visitor may be
/// waiting for a lock that this one holds.
const COURTESY: u32 = 200;

#[derive(Default)]
pub struct Door {
    /// How many visits there are, or `SHUT`.
    visits: AtomicUsize,
    waiting_to_shut: AtomicUsize,
    /// The thread that has shut it. A profiler's callback may call the pool there, and must not wait for itself.
    keeper: AtomicUsize,
}

struct Doors([Door; MOST_DEVICES]);

impl Default for Doors {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Door::default()))
    }
}

thread_local!(static OWN_VISITS: Cell<u32> = const { Cell::new(0) });

pub struct Visit(&'static Door);
pub struct Shut(&'static Door);

impl Door {
    /// `None` for a device that cannot be pooled.
    pub fn of(device: Device) -> Option<&'static Self> {
        static DOORS: PerProcess<Doors> = PerProcess::new();
        DOORS.get().0.get(device.0 as usize)
    }

    pub fn is_kept_by_this_thread(&self) -> bool {
        self.keeper.load(Relaxed) == ThreadId::current().number()
    }

    /// `None` while the door is shut.
    pub fn try_visit(&'static self) -> Option<Visit> {
        self.visits.fetch_update(AcqRel, Acquire, |visits| visits.checked_add(1)).ok()?;
        OWN_VISITS.set(OWN_VISITS.get() + 1);
        Some(Visit(self))
    }

    /// Waits while the door is shut. `None` if this thread has shut it.
    pub fn visit(&'static self) -> Option<Visit> {
        let mut naps = 0;
        while !self.is_kept_by_this_thread() {
            let may_try = naps >= COURTESY || OWN_VISITS.get() != 0 || self.waiting_to_shut.load(Relaxed) == 0;
            if let Some(visit) = may_try.then(|| self.try_visit()).flatten() {
                return Some(visit);
            }
            sync::sleep(NAP);
            naps = naps.saturating_add(1);
        }
        None
    }

    /// Waits until nobody is visiting. `None` if this thread has shut it already, or is itself visiting, as in a deleter.
    pub fn shut(&'static self) -> Option<Shut> {
        if self.is_kept_by_this_thread() || OWN_VISITS.get() != 0 {
            return None;
        }
        self.waiting_to_shut.fetch_add(1, Relaxed);
        while self.visits.compare_exchange(0, SHUT, AcqRel, Relaxed).is_err() {
            sync::sleep(NAP);
        }
        self.waiting_to_shut.fetch_sub(1, Relaxed);
        self.keeper.store(ThreadId::current().number(), Relaxed);
        Some(Shut(self))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        OWN_VISITS.set(OWN_VISITS.get() - 1);
        self.0.visits.fetch_sub(1, Release);
    }
}

impl Drop for Shut {
    fn drop(&mut self) {
        self.0.keeper.store(0, Relaxed);
        self.0.visits.store(0, Release);
    }
}
