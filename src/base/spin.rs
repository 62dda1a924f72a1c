//! A lock for short sections that never call the driver.
//!
//! Unlocking it is a plain store, where a parking lock needs a second atomic exchange.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use super::backoff;
use super::lone::{self, Section};
use super::rank::{self, Rank};
use super::sync::{self, AtomicBool};

pub struct SpinLock<T, R: Rank> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
    rank: PhantomData<fn() -> R>,
    /// A lone thread's guard does not show in `locked`, so tests look here for two guards at once.
    #[cfg(test)]
    has_guard: std::sync::atomic::AtomicBool,
}

// SAFETY: the value is reached only through a guard, and only one guard exists at a time.
unsafe impl<T: Send, R: Rank> Sync for SpinLock<T, R> {}

pub struct SpinGuard<'a, T, R: Rank> {
    lock: &'a SpinLock<T, R>,
    was_contended: bool,
    /// A lone section leaves the flag alone: a thread that is ending the mode may have set it.
    is_locked: bool,
    /// The ranks that a thread holds are counted in that thread, so a guard cannot be sent to another.
    thread: PhantomData<*const ()>,
}

impl<T: Default, R: Rank> Default for SpinLock<T, R> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T, R: Rank> SpinLock<T, R> {
    pub fn new(value: T) -> Self {
        const { assert!(!R::LEVEL.is_slow()) };
        Self {
            locked: false.into(),
            value: value.into(),
            rank: PhantomData,
            #[cfg(test)]
            has_guard: false.into(),
        }
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn lock(&self) -> SpinGuard<'_, T, R> {
        rank::assert_may_take::<R>();
        let was_contended = self.locked.swap(true, SeqCst);
        if was_contended {
            self.collide();
        }
        lone::join();
        self.guard(true, was_contended)
    }

    /// In a lone thread's section there is nobody to lock out.
    ///
    /// # Safety
    /// This thread must not take this lock again while it has the guard.
    #[inline(always)]
    pub unsafe fn lock_in<'a, const LONE: bool>(&'a self, _: &'a Section<LONE>) -> SpinGuard<'a, T, R> {
        rank::assert_may_take::<R>();
        if LONE { self.guard(false, false) } else { self.lock() }
    }

    #[inline(always)]
    fn guard(&self, is_locked: bool, was_contended: bool) -> SpinGuard<'_, T, R> {
        rank::note_taken::<R>();
        #[cfg(test)]
        assert!(!self.has_guard.swap(true, Relaxed), "two threads are inside one lock");
        SpinGuard { lock: self, was_contended, is_locked, thread: PhantomData }
    }

    #[cold]
    #[inline(never)]
    fn collide(&self) {
        backoff::after_collision(|| self.wait());
    }

    /// Spins, then yields, then sleeps, so that a holder of lower priority gets to run.
    fn wait(&self) {
        let mut round = 0u32;
        while self.locked.load(Relaxed) || self.locked.swap(true, SeqCst) {
            round = round.saturating_add(1);
            match round {
                ..64 if !cfg!(test) => (0..round.min(8)).for_each(|_| std::hint::spin_loop()),
                64..256 if !cfg!(test) => std::thread::yield_now(),
                _ => sync::sleep(Duration::from_micros(50)),
            }
        }
    }
}

impl<T, R: Rank> SpinGuard<'_, T, R> {
    /// Whether another thread held the lock when this one asked for it.
    #[inline(always)]
    pub fn was_contended(&self) -> bool {
        self.was_contended
    }
}

impl<T, R: Rank> Deref for SpinGuard<'_, T, R> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T, R: Rank> DerefMut for SpinGuard<'_, T, R> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is itself borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T, R: Rank> Drop for SpinGuard<'_, T, R> {
    #[inline(always)]
    fn drop(&mut self) {
        rank::note_unlocked::<R>();
        #[cfg(test)]
        self.lock.has_guard.store(false, Relaxed);
        if self.is_locked {
            self.lock.locked.store(false, Release);
        }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::base::sync::Mutex;

    fn lock<R: Rank>() -> SpinLock<(), R> {
        SpinLock::default()
    }

    #[test]
    fn locks_may_be_taken_in_order_and_left_in_any() {
        let (mapping, state, leaf) =
            (Mutex::<(), rank::Mapping>::default(), lock::<rank::State>(), lock::<rank::Leaf>());
        let guards = (mapping.lock(), state.lock(), leaf.lock());
        drop((guards.1, guards.2));
        rank::assert_may_call_driver();
        drop(guards.0);
        rank::call_user(|| ());
    }

    #[test]
    #[should_panic = "a Details lock is taken under State"]
    fn a_lock_out_of_order_is_caught() {
        drop((lock::<rank::State>().lock(), lock::<rank::Details>().lock()));
    }

    #[test]
    #[should_panic = "a State lock is taken under State"]
    fn two_locks_of_one_rank_are_caught() {
        drop((lock::<rank::State>().lock(), lock::<rank::State>().lock()));
    }

    #[test]
    #[should_panic = "the driver is called under a Leaf lock"]
    fn a_driver_call_under_a_spin_lock_is_caught() {
        drop((lock::<rank::Leaf>().lock(), rank::assert_may_call_driver()));
    }

    #[test]
    #[should_panic = "a user's callback runs under a Binding lock"]
    fn a_callback_under_any_lock_is_caught() {
        drop((Mutex::<(), rank::Binding>::default().lock(), rank::call_user(|| ())));
    }
}
