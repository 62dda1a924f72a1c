//! The launch gate, at which the preload announces each call that queues work which may wait for a later one.
//!
//! While `cuMemFree` waits for the device, the driver lets no other thread in. Behind such work it would thus wait for
//! ever. So the helper thread holds new launches back, and frees only once it has seen the queued ones finish.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crate::base::PerProcess;
use crate::base::lone::ThreadId;
use crate::base::sync::{self, AtomicBool, AtomicU64, AtomicUsize};

const NAP: Duration = Duration::from_micros(20);
/// After this a launch ends the hold. A user's callback may run on the helper, and wait for the very thread that launches.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The time that the helper then has for a free that it has begun.
const GRACE: Duration = Duration::from_secs(1);
const NOBODY: usize = 0;

/// A launch counts itself in and then looks at the holder, and a holder does the reverse, so at least one sees the other.
#[derive(Default)]
struct Gate {
    begun: AtomicU64,
    ended: AtomicU64,
    holder: AtomicUsize,
    /// A launch has waited too long, and is about to go ahead.
    is_overdue: AtomicBool,
    helper: AtomicUsize,
}

static GATE: PerProcess<Gate> = PerProcess::new();

/// Says that this thread is about to queue work. It waits while launches are held back.
pub fn launch_begin() {
    let gate = GATE.get();
    gate.begun.fetch_add(1, SeqCst);
    if gate.holder.load(SeqCst) != NOBODY {
        wait_at(gate);
    }
}

#[cold]
fn wait_at(gate: &Gate) {
    let start = Instant::now();
    let is_held = || ![NOBODY, ThreadId::current().number()].contains(&gate.holder.load(SeqCst));
    let must_wait = || is_held() && start.elapsed() < LONGEST_WAIT + GRACE;
    while must_wait() {
        gate.begun.fetch_sub(1, SeqCst);
        while must_wait() {
            if start.elapsed() >= LONGEST_WAIT {
                gate.is_overdue.store(true, SeqCst);
            }
            sync::sleep(NAP);
        }
        gate.begun.fetch_add(1, SeqCst);
    }
    if is_held() {
        gate.is_overdue.store(true, SeqCst);
    }
}

/// Says that the call announced by [`launch_begin`] has returned.
pub fn launch_end() {
    GATE.get().ended.fetch_add(1, SeqCst);
}

/// How many launches there have been; `None` while one is under way.
pub fn count() -> Option<u64> {
    let gate = GATE.get();
    Some(gate.ended.load(SeqCst)).filter(|&ended| gate.begun.load(SeqCst) == ended)
}

/// Runs the helper's `work`, in which [`may_wait`] needs a [`Held`].
pub fn as_helper<T>(work: impl FnOnce() -> T) -> T {
    let gate = GATE.get();
    gate.helper.store(ThreadId::current().number(), Relaxed);
    let result = work();
    gate.helper.store(NOBODY, Relaxed);
    result
}

/// Whether this thread may make a call that waits for the device. A thread of the program's always may.
pub fn may_wait() -> bool {
    let (gate, this) = (GATE.get(), ThreadId::current().number());
    gate.helper.load(Relaxed) != this || (gate.holder.load(SeqCst) == this && !gate.is_overdue.load(SeqCst))
}

/// While it lives, no launch begins. Only the helper thread makes one.
pub struct Held(&'static Gate);

impl Held {
    pub fn begin() -> Self {
        let gate = GATE.get();
        gate.is_overdue.store(false, SeqCst);
        gate.holder.store(ThreadId::current().number(), SeqCst);
        Self(gate)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.holder.store(NOBODY, SeqCst);
    }
}
