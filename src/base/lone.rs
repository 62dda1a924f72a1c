//! While a single thread uses the library, its tuned path needs no atomic exchange. That saves 16 to 20 ns a pair.
//!
//! The first thread to take a spin lock is the *lone thread*. It marks each of its short sections with plain stores.
//! Any other thread ends this mode before it touches anything: it says so, has the kernel put a memory barrier
//! into every running thread, and waits for a section in flight. After that barrier, either the newcomer sees the lone
//! thread's mark, or the lone thread sees that the mode is ending.
//!
//! A busy thread may then *bid* for the mode. Any other thread's lock cancels the bid, at no cost. If none does, the bidder
//! becomes the lone thread.
//!
//! The helper thread comes seldom, so it only *pauses* the mode, by the steps that end it. The lone thread takes the locks
//! meanwhile, and has the mode back once the helper holds none.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};
use std::time::Duration;

use super::sync::{self, AtomicBool, AtomicU64, AtomicUsize};
use super::{membarrier, rarely};

#[repr(C, align(128))]
struct Mode {
    /// The lone thread's `pthread_t` and seat, or one of the numbers below, which no thread has. A later thread that is given
    /// the same `pthread_t` becomes the lone one, which is sound: the first has gone by then.
    owner: AtomicUsize,
    /// By seat. A thread that has just lost the mode may still write its mark, so no two threads ever share one.
    is_in_section: [AtomicBool; SEATS],
    /// The `pthread_t` that has each seat for good, or `NOBODY`.
    seated: [AtomicUsize; SEATS],
    /// The thread that has paused the mode, or `NOBODY`.
    guest: AtomicUsize,
    has_had_company: AtomicBool,
    /// The threads in `end`. No bid wins meanwhile, or a slow one could end the next owner's mode with no barrier.
    enders: AtomicUsize,
    /// A thread bids once in this many rounds, and never if it is zero. Losing the mode costs a barrier, so each win doubles it.
    rounds_per_bid: AtomicU64,
}

/// Unit tests run on many threads, so there the mode is off until one calls `restart`.
static MODE: Mode = Mode {
    owner: AtomicUsize::new(if cfg!(test) { ENDED } else { NOBODY }),
    is_in_section: [const { AtomicBool::new(false) }; _],
    seated: [const { AtomicUsize::new(NOBODY) }; _],
    guest: AtomicUsize::new(NOBODY),
    has_had_company: AtomicBool::new(false),
    enders: AtomicUsize::new(0),
    rounds_per_bid: AtomicU64::new(0),
};
const NOBODY: usize = 0;
const BEGINNING: usize = 1;
const ENDING: usize = 2;
const ENDED: usize = 3;

// A `pthread_t` is an address, which leaves the top byte for these.
const SEATS: usize = 64;
const SEAT_SHIFT: u32 = 56;
const SEAT: usize = (SEATS - 1) << SEAT_SHIFT;
const BIDDING: usize = 1 << 62;
const PAUSED: usize = 1 << 63;

/// A bid must stand while its thread makes this many allocations.
pub const ALLOCATIONS_PER_ROUND: u64 = 512;
const MOST_ROUNDS_PER_BID: u64 = 2048;

static WATCHES_FORKS: sync::unscheduled::AtomicBool = sync::unscheduled::AtomicBool::new(false);

/// Registering for the barrier is slow once there are threads, and a fork that is under way misses a new handler. So this
/// is done at loading; but another library's constructor may call before that.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_EARLY: extern "C" fn() = {
    extern "C" fn register_early() {
        WATCHES_FORKS.store(watch_forks(), Release);
        let _ = membarrier::register();
    }
    register_early
};

fn watch_forks() -> bool {
    // The child has one thread, and the lone thread may have been another, in mid-section.
    extern "C" fn in_forked_child() {
        if MODE.owner.load(Relaxed) != NOBODY {
            MODE.owner.store(ENDED, Relaxed);
            MODE.rounds_per_bid.store(0, Relaxed);
        }
    }
    // SAFETY: the handler only changes atomics, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) == 0 }
}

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

    /// What `owner` is while this thread is the lone one. `None` once others have all the seats.
    fn as_owner(self) -> Option<usize> {
        let is_ours = |seat: &AtomicUsize| {
            seat.compare_exchange(NOBODY, self.0, Relaxed, Relaxed).map_or_else(|seated| seated == self.0, |_| true)
        };
        let seat = MODE.seated.iter().position(is_ours).filter(|_| self.0 >> SEAT_SHIFT == 0)?;
        Some(self.0 | seat << SEAT_SHIFT)
    }
}

#[inline(always)]
fn mark_of(owner: usize) -> &'static AtomicBool {
    &MODE.is_in_section[(owner & SEAT) >> SEAT_SHIFT]
}

/// A short stretch of the tuned path. It must not call the driver, wait for anything, or begin another section.
///
/// While a `LONE` one lasts, no other thread can get past `join`. It must not call `join` itself, as a plain lock does:
/// once the mode is ending, that would wait for this very section.
pub struct Section<const LONE: bool>(Option<&'static AtomicBool>, PhantomData<*const ()>);

impl Section<true> {
    /// `None` unless `thread`, which must be the calling one, is the lone thread.
    #[inline(always)]
    pub fn lone(thread: ThreadId) -> Option<Self> {
        let owner = MODE.owner.load(Relaxed);
        if owner & !SEAT != thread.0 {
            rarely();
            return None;
        }
        let mark = mark_of(owner);
        debug_assert!(!mark.load(Relaxed), "lone sections are nested");
        mark.store(true, Relaxed);
        let section = Self(Some(mark), PhantomData);
        compiler_fence(SeqCst);
        // It acquires what was written during a pause.
        if MODE.owner.load(Acquire) != owner {
            rarely();
            return None;
        }
        Some(section)
    }
}

impl Section<false> {
    pub const SHARED: Self = Self(None, PhantomData);
}

impl<const LONE: bool> Drop for Section<LONE> {
    #[inline(always)]
    fn drop(&mut self) {
        if LONE {
            // SAFETY: `lone` is the only maker of such a section.
            unsafe { self.0.unwrap_unchecked() }.store(false, Release);
        }
    }
}

/// Whether no other thread has used the library so far.
pub fn is_this_thread() -> bool {
    MODE.owner.load(Acquire) & !SEAT == ThreadId::current().0 && !MODE.has_had_company.load(Relaxed)
}

/// Comes just after a spin lock is taken, with `SeqCst`. Either this sees a bidder's win, or that bidder sees the lock taken.
#[inline(always)]
pub fn join() {
    if MODE.owner.load(SeqCst) != ENDED {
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
    let this = ThreadId::current();
    match MODE.owner.load(Acquire) {
        owner if owner & !SEAT == this.0 => debug_assert!(!mark_of(owner).load(Relaxed), "a lone section joins"),
        owner if owner & !(SEAT | PAUSED | BIDDING) == this.0 => {}
        owner if owner & PAUSED != 0 && MODE.guest.load(Relaxed) == this.0 => {}
        NOBODY if MODE.owner.compare_exchange(NOBODY, BEGINNING, AcqRel, Relaxed).is_ok() => begin(this),
        _ => end(),
    }
}

#[cold]
fn begin(this: ThreadId) {
    // Registering again is free, and tells the outcome.
    let is_possible = (WATCHES_FORKS.load(Acquire) || watch_forks()) && membarrier::register().is_ok();
    MODE.rounds_per_bid.store(is_possible.into(), Relaxed);
    // It fails if another thread has come meanwhile.
    let _ = MODE.owner.compare_exchange(
        BEGINNING,
        this.as_owner().filter(|_| is_possible).unwrap_or(ENDED),
        AcqRel,
        Relaxed,
    );
}

/// Ends the mode, or a bid. Each thread that comes before the end is complete goes through all of it, so that none waits
/// for another.
#[cold]
pub fn end() {
    let has_no_sections = |owner| owner == BEGINNING || owner == ENDED || owner & BIDDING != 0;
    let next = |owner| (owner != ENDED).then(|| if has_no_sections(owner) { ENDED } else { ENDING });
    MODE.has_had_company.store(true, Relaxed);
    MODE.enders.fetch_add(1, SeqCst);
    if MODE.owner.fetch_update(SeqCst, Acquire, next).is_ok_and(|owner| !has_no_sections(owner)) {
        see_section_out();
        MODE.owner.store(ENDED, Release);
    }
    MODE.enders.fetch_sub(1, SeqCst);
}

/// The owner must have been changed first. No section is in flight afterwards, and none begins.
fn see_section_out() {
    // If a seccomp filter installed since `begin` forbids the call, time does the same: no store stays buffered this long.
    if membarrier::in_all_threads().is_err() {
        MODE.rounds_per_bid.store(0, Relaxed);
        sync::sleep(Duration::from_millis(50));
    }
    let taken = MODE.seated.iter().take_while(|seated| seated.load(Relaxed) != NOBODY);
    for (_, mark) in taken.zip(&MODE.is_in_section) {
        while mark.load(Acquire) {
            sync::sleep(Duration::from_micros(20));
        }
    }
}

/// Ends a thread's `round`, in which it may bid, or win its bid. The thread must hold no spin lock.
///
/// Others may be inside locks that they took before the bid. So a winner runs `pass_locks`, which must take and leave each
/// lock that a section may skip.
pub fn bid(round: u64, pass_locks: impl FnOnce()) {
    let (this, rounds_per_bid) = (ThreadId::current(), MODE.rounds_per_bid.load(Relaxed));
    let owner = MODE.owner.load(Acquire);
    if owner == ENDED && round.checked_rem(rounds_per_bid) == Some(0) {
        // It fails if another has bid first.
        let _ = MODE.owner.compare_exchange(ENDED, this.0 | BIDDING, SeqCst, Relaxed);
    } else if owner == this.0 | BIDDING {
        let won = this.as_owner().filter(|_| MODE.enders.load(SeqCst) == 0).unwrap_or(ENDED);
        if MODE.owner.compare_exchange(owner, won, SeqCst, Relaxed).is_ok() && won != ENDED {
            MODE.rounds_per_bid.store((rounds_per_bid * 2).min(MOST_ROUNDS_PER_BID), Relaxed);
            fence(SeqCst);
            pass_locks();
        }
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
    let pause = |owner| (ENDED + 1..BIDDING).contains(&owner).then(|| owner + PAUSED);
    let _resume = MODE.owner.fetch_update(SeqCst, Acquire, pause).map(|owner| {
        MODE.guest.store(ThreadId::current().0, Relaxed);
        MODE.has_had_company.store(true, Relaxed);
        see_section_out();
        Resume(owner)
    });
    work()
}

/// Lets the next thread or task that takes a spin lock be the lone one. None may be inside the library.
#[cfg(test)]
pub fn restart() {
    MODE.has_had_company.store(false, Relaxed);
    MODE.seated.iter().for_each(|seated| seated.store(NOBODY, Relaxed));
    MODE.owner.store(NOBODY, Release);
}
