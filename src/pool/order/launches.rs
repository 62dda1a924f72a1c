//! The launch gate, at which the preload announces each call that queues work which may wait for a later one.
//!
//! While `cuMemFree` waits for the device, the driver lets no other thread in. Behind such work it would thus wait for
//! ever. So the helper thread holds new launches back, and frees only once it has seen the queued ones finish.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::base::PerProcess;
use crate::base::lone::ThreadId;
use crate::base::sync::{self, AtomicUsize};

const NAP: Duration = Duration::from_micros(20);
/// No launch waits longer. A user's callback may run on the helper, and wait for the very thread that launches.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const NOBODY: usize = 0;

/// A launch counts itself in and then looks at the holder, and a holder does the reverse, so at least one sees the other.
#[derive(Default)]
struct Gate {
    in_flight: AtomicUsize,
    holder: AtomicUsize,
}

static GATE: PerProcess<Gate> = PerProcess::new();

/// Says that this thread is about to queue work. It waits while launches are held back.
pub fn launch_begin() {
    let gate = GATE.get();
    gate.in_flight.fetch_add(1, SeqCst);
    if gate.holder.load(SeqCst) != NOBODY {
        wait_at(gate);
    }
}

#[cold]
fn wait_at(gate: &Gate) {
    let start = Instant::now();
    let is_held = || ![NOBODY, ThreadId::current().number()].contains(&gate.holder.load(SeqCst));
    while is_held() && start.elapsed() < LONGEST_WAIT {
        gate.in_flight.fetch_sub(1, SeqCst);
        while is_held() && start.elapsed() < LONGEST_WAIT {
            sync::sleep(NAP);
        }
        gate.in_flight.fetch_add(1, SeqCst);
    }
}

/// Says that the call announced by [`launch_begin`] has returned.
pub fn launch_end() {
    GATE.get().in_flight.fetch_sub(1, SeqCst);
}

/// While it lives, no launch begins. Only the helper thread makes one.
pub struct Held(&'static Gate);

impl Held {
    pub fn begin() -> Self {
        let gate = GATE.get();
        gate.holder.store(ThreadId::current().number(), SeqCst);
        Self(gate)
    }

    /// Whether those that had begun have returned.
    pub fn is_complete(&self) -> bool {
        self.0.in_flight.load(SeqCst) == 0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.holder.store(NOBODY, SeqCst);
    }
}
