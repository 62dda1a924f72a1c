//! `IDLE`: a thread that gives back memory which has lain unused, since an idle program makes no call that could.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Pool;
use super::registry::{self, pools};
use super::release::Quota;
use crate::base::{PerProcess, Result, warn};
use crate::options::IDLE;
use crate::ranges::Tick;

/// How often it looks at the clock and at the option.
const NAP: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Janitor {
    started: AtomicBool,
    /// Held during a round, so that the process does not tear CUDA down under one.
    working: Mutex<()>,
}

static JANITOR: PerProcess<Janitor> = PerProcess::new();

pub fn start() {
    if IDLE.is_on() && !JANITOR.get().started.swap(true, Relaxed) {
        let spawned = std::thread::Builder::new().name("cudapool-idle".into()).spawn(run);
        spawned.err().inspect(|error| {
            warn(format_args!("CUDAPOOL_IDLE has no effect, since its thread did not start: {error}"))
        });
    }
}

/// The process must be marked as exiting first.
pub fn stop() {
    drop(JANITOR.get().working.try_lock_for(Duration::from_secs(2)));
}

fn run() {
    let mut marks: HashMap<u16, Tick> = HashMap::new();
    let mut last_round = Instant::now();
    loop {
        std::thread::sleep(NAP);
        let _working = JANITOR.get().working.lock();
        if registry::is_exiting() {
            return;
        }
        if IDLE.is_on() && last_round.elapsed().as_secs_f64() >= IDLE.number() {
            for pool in pools() {
                // A failure leaves the memory cached, for the next round.
                let _ = marks.get(&pool.id).map(|&mark| release_idle(pool, mark));
                pool.drain_caches();
                marks.insert(pool.id, pool.now());
            }
            last_round = Instant::now();
        }
    }
}

/// Gives back what has not been freed again since `mark`.
fn release_idle(pool: &'static Pool, mark: Tick) -> Result<()> {
    // Only a pool that has been quiet all along is made to wait for work that no event covers.
    if pool.now() == mark {
        pool.finish_pending()?
    } else {
        pool.collect()
    }
    pool.release(|_, _| true, Quota { idle_since: mark, ..Quota::ALL }).map(drop)
}
