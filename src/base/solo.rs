//! While a single thread uses the library, its tuned path needs no atomic exchange. Those are a tenth of its time.
//!
//! The first thread to take a spin lock is the soloist. It marks each of its short sections with plain stores. Any other
//! thread ends the solo for good before it touches anything: it says so, has the kernel put a memory barrier into every
//! running thread, and waits for a section in flight. After that barrier either the soloist's mark is visible here, or
//! the end is visible there.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::time::Duration;

use super::rarely;

struct State {
    /// A `pthread_t`, or one of the numbers below, which no thread has. A later thread that is given the same
    /// `pthread_t` carries on the solo, which is sound: the first has gone by then.
    soloist: AtomicUsize,
    is_in_section: AtomicBool,
}

static STATE: State =
    State { soloist: AtomicUsize::new(if cfg!(test) { ENDED } else { NOBODY }), is_in_section: AtomicBool::new(false) };
const NOBODY: usize = 0;
const BEGINNING: usize = 1;
const ENDING: usize = 2;
/// Unit tests start here, since their scheduler runs many tasks on one thread.
const ENDED: usize = 3;

const MEMBARRIER_PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
const MEMBARRIER_REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: it takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Asking for the barrier takes milliseconds once a process has several threads, as it does under CUDA, and no time
/// before that. Asking again is free.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_EARLY: extern "C" fn() = {
    extern "C" fn register_early() {
        membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED);
    }
    register_early
};

/// Unique among the threads that are running.
#[derive(Clone, Copy)]
pub struct ThreadId(usize);

impl ThreadId {
    pub fn current() -> Self {
        // SAFETY: it has no preconditions.
        Self(unsafe { libc::pthread_self() } as usize)
    }
}

/// A short stretch of the tuned path. It must not call the driver, wait for anything, or begin another. A solo one must
/// not `join`, as a plain lock does: once the solo is ending, that would wait for the section itself.
///
/// While a `SOLO` one lasts, no other thread can get past `join`.
pub struct Section<const SOLO: bool>(PhantomData<*const ()>);

impl Section<true> {
    /// `None` unless `thread`, which must be the calling one, is the soloist.
    #[inline(always)]
    pub fn solo(thread: ThreadId) -> Option<Self> {
        if STATE.soloist.load(Relaxed) != thread.0 {
            rarely();
            return None;
        }
        debug_assert!(!STATE.is_in_section.load(Relaxed), "solo sections are nested");
        STATE.is_in_section.store(true, Relaxed);
        let section = Self(PhantomData);
        compiler_fence(SeqCst);
        if STATE.soloist.load(Relaxed) != thread.0 {
            rarely();
            return None;
        }
        Some(section)
    }
}

impl Section<false> {
    pub const SHARED: Self = Self(PhantomData);
}

impl<const SOLO: bool> Drop for Section<SOLO> {
    #[inline(always)]
    fn drop(&mut self) {
        if SOLO {
            STATE.is_in_section.store(false, Release);
        }
    }
}

/// Comes before every use of what a solo section may use without its lock.
#[inline(always)]
pub fn join() {
    if STATE.soloist.load(Acquire) != ENDED {
        join_slowly();
    }
}

#[inline(never)]
fn join_slowly() {
    let this = ThreadId::current().0;
    match STATE.soloist.load(Acquire) {
        soloist if soloist == this => debug_assert!(!STATE.is_in_section.load(Relaxed), "a solo section joins"),
        NOBODY if STATE.soloist.compare_exchange(NOBODY, BEGINNING, AcqRel, Relaxed).is_ok() => begin(this),
        _ => end(),
    }
}

#[cold]
fn begin(this: usize) {
    // The child has one thread, and the soloist may have been another, in mid-section.
    extern "C" fn in_forked_child() {
        STATE.soloist.store(ENDED, Relaxed);
    }
    // SAFETY: the handler only changes an atomic, and the library is never unloaded.
    let is_possible = unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) } == 0
        && membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED);
    // It fails if another thread has come meanwhile.
    let _ = STATE.soloist.compare_exchange(BEGINNING, if is_possible { this } else { ENDED }, AcqRel, Relaxed);
}

/// Each thread that comes before the end is complete goes through all of it, so that none waits for another.
#[cold]
fn end() {
    match STATE.soloist.fetch_update(SeqCst, Acquire, |state| {
        (state != ENDED).then_some(if state == BEGINNING { ENDED } else { ENDING })
    }) {
        Ok(BEGINNING) | Err(_) => return,
        Ok(_) => {}
    }
    // If a filter installed since then forbids the call, time does the same: no store stays buffered this long.
    if !membarrier(MEMBARRIER_PRIVATE_EXPEDITED) {
        std::thread::sleep(Duration::from_millis(50));
    }
    while STATE.is_in_section.load(Acquire) {
        std::thread::sleep(Duration::from_micros(20));
    }
    STATE.soloist.store(ENDED, Release);
}
