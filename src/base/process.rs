//! State that a forked child must not inherit, because a thread that no longer exists may hold its locks.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Differs from that of each process which this one was forked from.
pub fn fork_count() -> u32 {
    FORKS.load(Relaxed)
}

/// A fork that is under way misses a handler that is registered meanwhile, so that is done when the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static COUNT_EARLY: extern "C" fn() = count_forks;

/// Another library's constructor may call before ours has run. Registering twice is harmless.
extern "C" fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Acquire) {
        // SAFETY: the handler only changes an atomic, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        REGISTERED.store(true, Release);
    }
}

/// A static that is made on first use, made afresh in a forked child, and never dropped.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>, PhantomData<T>);

impl<T: Default + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    pub fn get(&'static self) -> &'static T {
        loop {
            let seen = self.0.load(Acquire);
            // SAFETY: only leaked boxes are published, and none is freed afterwards.
            match unsafe { seen.as_ref() } {
                Some((forks, value)) if *forks == fork_count() => return value,
                _ => self.replace(seen),
            }
        }
    }

    /// Kept apart, so that only the first call needs room for a `T` on its stack.
    #[cold]
    #[inline(never)]
    fn replace(&self, seen: *mut (u32, T)) {
        count_forks();
        let fresh = Box::into_raw(Box::new((fork_count(), T::default())));
        if self.0.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: the box lost the race, so no other thread has seen it.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}
