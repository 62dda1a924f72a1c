//! A lock for short sections that never call the driver.
//!
//! Releasing it is a plain store, where a parking lock needs a second atomic exchange.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::solo::{self, Section};
use super::sync::AtomicBool;

#[derive(Default)]
pub struct SpinLock<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and only one guard exists at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub struct SpinGuard<'a, T> {
    lock: &'a SpinLock<T>,
    /// Whether another thread held the lock when this one asked.
    pub waited: bool,
}

impl<T> SpinLock<T> {
    pub fn new(value: T) -> Self {
        Self { locked: false.into(), value: value.into() }
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        solo::join();
        let waited = self.locked.swap(true, Acquire);
        if waited {
            self.wait();
        }
        SpinGuard { lock: self, waited }
    }

    /// In a solo section there is nobody to lock out.
    ///
    /// # Safety
    /// This thread must not take this lock again while it has the guard.
    #[inline(always)]
    pub unsafe fn lock_in<'a, const SOLO: bool>(&'a self, _: &'a Section<SOLO>) -> SpinGuard<'a, T> {
        if SOLO { SpinGuard { lock: self, waited: false } } else { self.lock() }
    }

    /// Ends in sleeping, so that a holder of lower priority gets to run.
    #[cold]
    fn wait(&self) {
        let mut round = 0u32;
        while self.locked.load(Relaxed) || self.locked.swap(true, Acquire) {
            #[cfg(test)]
            super::scheduled::give(super::scheduled::Turn::Needed);
            round = round.saturating_add(1);
            match round {
                ..64 => (0..round.min(8)).for_each(|_| std::hint::spin_loop()),
                64..256 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is itself borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.locked.store(false, Release);
    }
}
