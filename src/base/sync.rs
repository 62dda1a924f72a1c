//! The atomics and sleeping locks that threads race on. In unit tests a scheduler can switch tasks at each operation.

use std::marker::PhantomData;
#[cfg(not(test))]
pub use std::{
    sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize},
    thread::sleep,
};

#[cfg(not(test))]
use rustix_futex_sync::RawMutex;
use rustix_futex_sync::RawRwLock;
use rustix_futex_sync::lock_api::{self, GuardNoSend};

use super::rank::{self, Rank};
#[cfg(test)]
use super::scheduled::RawMutex;
#[cfg(test)]
pub use super::scheduled::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize, sleep};

/// For what a thread of the driver's touches, which no test's scheduler can switch away from, and for hints that affect
/// only timing. They have no rank.
pub mod unscheduled {
    pub use std::sync::atomic::{AtomicBool, AtomicUsize};
    pub use std::sync::{Mutex, MutexGuard};
}

pub type Mutex<T, R> = lock_api::Mutex<Ranked<RawMutex, R>, T>;
pub type MutexGuard<'a, T, R> = lock_api::MutexGuard<'a, Ranked<RawMutex, R>, T>;
pub type RwLock<T, R> = lock_api::RwLock<Ranked<RawRwLock, R>, T>;

/// A raw lock that keeps the rules of [`rank`].
pub struct Ranked<L, R>(L, PhantomData<fn() -> R>);

impl<L, R: Rank> Ranked<L, R> {
    fn take(&self, lock: impl FnOnce(&L)) {
        rank::assert_may_take::<R>();
        lock(&self.0);
        rank::note_taken::<R>();
    }

    /// A try never waits, so it may come in any order.
    fn try_take(&self, try_lock: impl FnOnce(&L) -> bool) -> bool {
        try_lock(&self.0).then(rank::note_taken::<R>).is_some()
    }
}

// SAFETY: only the inner lock grants and ends access.
unsafe impl<L: lock_api::RawMutex, R: Rank> lock_api::RawMutex for Ranked<L, R> {
    const INIT: Self = Self(L::INIT, PhantomData);
    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        self.take(L::lock);
    }

    fn try_lock(&self) -> bool {
        self.try_take(L::try_lock)
    }

    unsafe fn unlock(&self) {
        rank::note_unlocked::<R>();
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock() }
    }
}

// SAFETY: as above.
unsafe impl<L: lock_api::RawRwLock, R: Rank> lock_api::RawRwLock for Ranked<L, R> {
    const INIT: Self = Self(L::INIT, PhantomData);
    type GuardMarker = GuardNoSend;

    fn lock_shared(&self) {
        self.take(L::lock_shared);
    }

    fn try_lock_shared(&self) -> bool {
        self.try_take(L::try_lock_shared)
    }

    unsafe fn unlock_shared(&self) {
        rank::note_unlocked::<R>();
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock_shared() }
    }

    fn lock_exclusive(&self) {
        self.take(L::lock_exclusive);
    }

    fn try_lock_exclusive(&self) -> bool {
        self.try_take(L::try_lock_exclusive)
    }

    unsafe fn unlock_exclusive(&self) {
        rank::note_unlocked::<R>();
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock_exclusive() }
    }
}
