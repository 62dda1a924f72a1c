//! While a single thread uses the library, its tuned path needs no atomic exchange. That saves 16 to 20 ns a pair.
//!
//! The first thread to take a spin lock is the *lone thread*. It marks each of its short sections with plain stores.
//! Any other thread ends this mode for good before it touches anything: it says so, has the kernel put a memory barrier
//! into every running thread, and waits for a section in flight. After that barrier, either the newcomer sees the lone
//! thread's mark, or the lone thread sees that the mode is ending.
//!
//! The helper thread comes seldom, so it only *pauses* the mode, by the same steps. The lone thread takes the locks
//! meanwhile, and has the mode back once the helper holds none.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;
use std::time::Duration;

use super::rarely;
use super::sync::{self, AtomicBool, AtomicUsize};

struct Mode {
    /// The lone thread's `pthread_t`, or one of the numbers below, which no thread has. A later thread that is given the
    /// same `pthread_t` becomes the lone one, which is sound: the first has gone by then.
    owner: AtomicUsize,
    is_in_section: AtomicBool,
    /// The thread that has paused the mode, or `NOBODY`.
    guest: AtomicUsize,
    was_paused: AtomicBool,
}

/// Unit tests run on many threads, so there the mode is off until one calls `restart`.
static MODE: Mode = Mode {
    owner: AtomicUsize::new(if cfg!(test) { ENDED } else { NOBODY }),
    is_in_section: AtomicBool::new(false),
    guest: AtomicUsize::new(NOBODY),
    was_paused: AtomicBool::new(false),
};
const NOBODY: usize = 0;
const BEGINNING: usize = 1;
const ENDING: usize = 2;
const ENDED: usize = 3;
/// Added to the owner during a pause. A `pthread_t` is an address in the lower half.
const PAUSED: usize = 1 << (usize::BITS - 1);

const MEMBARRIER_PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
const MEMBARRIER_REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

fn membarrier(command: libc::c_int) -> std::io::Result<()> {
    // SAFETY: it takes no pointers.
    match unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Registering for the barrier takes milliseconds once a process has several threads, as it does under CUDA, and no
/// time before that. Registering again is free, so `begin` does that to learn the outcome.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_EARLY: extern "C" fn() = {
    extern "C" fn register_early() {
        let _ = membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED);
    }
    register_early
};

/// Unique among the threads that are running.
#[derive(Clone, Copy)]
pub struct ThreadId(usize);

impl ThreadId {
    pub fn current() -> Self {
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::pthread_self() } as usize;
        #[cfg(test)]
        let thread = thread + super::scheduled::TASK.get();
        Self(thread)
    }

    /// It is never zero.
    pub fn number(self) -> usize {
        self.0
    }
}

/// A short stretch of the tuned path. It must not call the driver, wait for anything, or begin another section.
///
/// While a `LONE` one lasts, no other thread can get past `join`. It must not call `join` itself, as a plain lock does:
/// once the mode is ending, that would wait for this very section.
pub struct Section<const LONE: bool>(PhantomData<*const ()>);

impl Section<true> {
    /// `None` unless `thread`, which must be the calling one, is the lone thread.
    #[inline(always)]
    pub fn lone(thread: ThreadId) -> Option<Self> {
        if MODE.owner.load(Relaxed) != thread.0 {
            rarely();
            return None;
        }
        debug_assert!(!MODE.is_in_section.load(Relaxed), "lone sections are nested");
        MODE.is_in_section.store(true, Relaxed);
        let section = Self(PhantomData);
        compiler_fence(SeqCst);
        // It acquires what was written during a pause.
        if MODE.owner.load(Acquire) != thread.0 {
            rarely();
            return None;
        }
        Some(section)
    }
}

impl Section<false> {
    pub const SHARED: Self = Self(PhantomData);
}

impl<const LONE: bool> Drop for Section<LONE> {
    #[inline(always)]
    fn drop(&mut self) {
        if LONE {
            MODE.is_in_section.store(false, Release);
        }
    }
}

/// Whether no other thread has used the library so far.
pub fn is_this_thread() -> bool {
    MODE.owner.load(Acquire) == ThreadId::current().0 && !MODE.was_paused.load(Relaxed)
}

/// Comes before every use of what a lone section may use without its lock.
#[inline(always)]
pub fn join() {
    if MODE.owner.load(Acquire) != ENDED {
        join_slowly();
    }
}

/// Makes this the lone thread, unless a thread has used the library already.
pub fn begin_if_first() {
    if MODE.owner.load(Acquire) == NOBODY {
        join();
    }
}

#[inline(never)]
fn join_slowly() {
    let this = ThreadId::current().0;
    match MODE.owner.load(Acquire) {
        owner if owner == this => debug_assert!(!MODE.is_in_section.load(Relaxed), "a lone section joins"),
        owner if owner & PAUSED != 0 && [owner - PAUSED, MODE.guest.load(Relaxed)].contains(&this) => {}
        NOBODY if MODE.owner.compare_exchange(NOBODY, BEGINNING, AcqRel, Relaxed).is_ok() => begin(this),
        _ => end(),
    }
}

#[cold]
fn begin(this: usize) {
    // The child has one thread, and the lone thread may have been another, in mid-section.
    extern "C" fn in_forked_child() {
        MODE.owner.store(ENDED, Relaxed);
    }
    // SAFETY: the handler only changes an atomic, and the library is never unloaded.
    let is_possible = unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) } == 0
        && membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED).is_ok();
    // It fails if another thread has come meanwhile.
    let _ = MODE.owner.compare_exchange(BEGINNING, if is_possible { this } else { ENDED }, AcqRel, Relaxed);
}

/// Ends the mode. Each thread that comes before the end is complete goes through all of it, so that none waits for another.
#[cold]
pub fn end() {
    match MODE.owner.fetch_update(SeqCst, Acquire, |owner| {
        (owner != ENDED).then_some(if owner == BEGINNING { ENDED } else { ENDING })
    }) {
        Ok(BEGINNING) | Err(_) => return,
        Ok(_) => {}
    }
    see_section_out();
    MODE.owner.store(ENDED, Release);
}

/// The owner must have been changed first. No section is in flight afterwards, and none begins.
fn see_section_out() {
    // If a seccomp filter installed since `begin` forbids the call, time does the same: no store stays buffered this long.
    if membarrier(MEMBARRIER_PRIVATE_EXPEDITED).is_err() {
        sync::sleep(Duration::from_millis(50));
    }
    while MODE.is_in_section.load(Acquire) {
        sync::sleep(Duration::from_micros(20));
    }
}

/// Lets `work` use the library without ending the mode. Only one thread may do so, and it must keep no lock afterwards.
pub fn paused<T>(work: impl FnOnce() -> T) -> T {
    struct Resume(usize);
    impl Drop for Resume {
        fn drop(&mut self) {
            MODE.guest.store(NOBODY, Relaxed);
            // It fails if a third thread has come meanwhile.
            let _ = MODE.owner.compare_exchange(self.0 + PAUSED, self.0, Release, Relaxed);
        }
    }
    let pause = |owner| (ENDED + 1..PAUSED).contains(&owner).then(|| owner + PAUSED);
    let _resume = MODE.owner.fetch_update(SeqCst, Acquire, pause).map(|owner| {
        MODE.guest.store(ThreadId::current().0, Relaxed);
        MODE.was_paused.store(true, Relaxed);
        see_section_out();
        Resume(owner)
    });
    work()
}

/// Lets the next thread or task that takes a spin lock be the lone one. None may be inside the library.
#[cfg(test)]
pub fn restart() {
    MODE.was_paused.store(false, Relaxed);
    MODE.owner.store(NOBODY, Release);
}
