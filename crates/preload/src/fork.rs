//! Keeps a forked child from inheriting a lock that one of its parent's other threads holds in the preload.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use crate::capture;

/// Counts the forks under way in its high half, and the threads in [`while_none_starts`] in the low one.
static GATE: AtomicU32 = AtomicU32::new(0);
const ONE_FORK: u32 = 1 << 16;

#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FORKS: extern "C" fn() = {
    extern "C" fn before() {
        GATE.fetch_add(ONE_FORK, SeqCst);
        while !GATE.load(SeqCst).is_multiple_of(ONE_FORK) {
            std::thread::yield_now();
        }
    }
    extern "C" fn in_parent() {
        GATE.fetch_sub(ONE_FORK, SeqCst);
    }
    extern "C" fn in_child() {
        GATE.store(0, SeqCst);
        capture::forget_inherited();
    }
    extern "C" fn watch_forks() {
        // SAFETY: the handlers only use atomics, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
    watch_forks
};

/// Runs brief work that takes a lock which is not ours, and so cannot be made afresh in a child. Forks wait for it.
pub fn while_none_starts<T>(work: impl FnOnce() -> T) -> T {
    while GATE.fetch_update(SeqCst, SeqCst, |gate| (gate < ONE_FORK).then_some(gate + 1)).is_err() {
        std::thread::yield_now();
    }
    let result = work();
    GATE.fetch_sub(1, SeqCst);
    result
}
