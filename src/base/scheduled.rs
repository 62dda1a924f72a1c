//! For unit tests: real atomics and locks that offer a scheduler a turn before each operation.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::{self, Ordering};
use std::time::Duration;

use parking_lot::lock_api::{self, GuardNoSend};

#[derive(Clone, Copy)]
pub enum Turn {
    /// The task could go on.
    Offered,
    /// The task cannot go on until another has run.
    Needed,
}

thread_local! {
    pub static SCHEDULER: Cell<Option<fn(Turn)>> = const { Cell::new(None) };
    /// Tells apart the tasks that share this thread. It is added to the thread's id.
    pub static TASK: Cell<usize> = const { Cell::new(0) };
}

pub fn give(turn: Turn) {
    if let Some(scheduler) = SCHEDULER.get().filter(|_| !std::thread::panicking()) {
        scheduler(turn);
    }
}

/// The library sleeps only to let another thread get on, so a task gives up its turn.
pub fn sleep(duration: Duration) {
    if SCHEDULER.get().is_some() { give(Turn::Needed) } else { std::thread::sleep(duration) }
}

macro_rules! atomics {
    ($($name:ident($value:ty)),*) => {$(
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name(atomic::$name);

        impl $name {
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            /// `deref` runs before the argument is computed. In `x.store(x.load() + 1)` the switch must come after it.
            #[allow(dead_code)]
            pub fn store(&self, value: $value, order: Ordering) {
                self.deref().store(value, order);
            }
        }

        impl From<$value> for $name {
            fn from(value: $value) -> Self {
                Self::new(value)
            }
        }

        impl Deref for $name {
            type Target = atomic::$name;

            fn deref(&self) -> &Self::Target {
                give(Turn::Offered);
                &self.0
            }
        }
    )*};
}

atomics!(AtomicBool(bool), AtomicI64(i64), AtomicU32(u32), AtomicU64(u64), AtomicUsize(usize));

/// Scheduled tasks share one thread, so a lock must not put that to sleep.
pub struct RawMutex(parking_lot::RawMutex);

// SAFETY: only the inner lock grants and ends access.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(parking_lot::RawMutex::INIT);
    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        if SCHEDULER.get().is_none() {
            return self.0.lock();
        }
        while !self.try_lock() {
            give(Turn::Needed);
        }
    }

    fn try_lock(&self) -> bool {
        give(Turn::Offered);
        self.0.try_lock()
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock() }
    }
}
