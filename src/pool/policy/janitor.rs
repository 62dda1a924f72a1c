//! `IDLE`: a thread that releases memory which has lain unused, since an idle program makes no call that could.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use super::dispose::{collect, finish_pending};
use super::release::release;
use crate::base::sync::{self, AtomicBool};
use crate::base::{PerProcess, Result, Size, spawn_quietly, warn};
use crate::driver::OrCount;
use crate::options::IDLE;
use crate::pool::order::progress::PoolId;
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pools;
use crate::pool::store::quota::Quota;
use crate::pool::thread::cache::drain_caches;
use crate::ranges::Tick;
use crate::source::Source;

/// How often it looks at the clock and at the option.
const NAP: Duration = Duration::from_millis(50);
/// How long an exit waits for a round, which could be stuck behind a stream that never finishes.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Janitor {
    is_started: AtomicBool,
    /// A flag and not a lock, since a round may run users' callbacks.
    is_in_round: AtomicBool,
}

static JANITOR: PerProcess<Janitor> = PerProcess::new();

pub fn start() {
    if IDLE.is_on()
        && !JANITOR.get().is_started.swap(true, Relaxed)
        && let Err(error) = spawn_quietly("cudapool-idle", run)
    {
        warn(format_args!("CUDAPOOL_IDLE has no effect, since its thread did not start: {error}"));
    }
}

/// Waits for a round in flight, so that the process does not tear CUDA down under it. It must be marked as exiting first.
pub fn stop() {
    // With the fence in `run`: either this sees the round, or the round sees the exit.
    fence(SeqCst);
    let start = Instant::now();
    while JANITOR.get().is_in_round.load(SeqCst) && start.elapsed() < PATIENCE_AT_EXIT {
        sync::sleep(Duration::from_micros(100));
    }
}

fn run() {
    let (mut marks, mut last_round) = (HashMap::new(), Instant::now());
    while !mode::is_exiting() {
        std::thread::sleep(NAP);
        if IDLE.is_on() && last_round.elapsed().as_secs_f64() >= IDLE.number() {
            JANITOR.get().is_in_round.store(true, SeqCst);
            fence(SeqCst);
            if !mode::is_exiting() {
                catch_unwind(AssertUnwindSafe(|| round(&mut marks))).unwrap_or_default();
            }
            JANITOR.get().is_in_round.store(false, SeqCst);
            last_round = Instant::now();
        }
    }
}

/// `marks` has each pool's clock at the end of the last round.
fn round(marks: &mut HashMap<PoolId, Tick>) {
    for pool in pools() {
        // A failure leaves the memory cached, for the next round.
        let excess = pool.lock().take_recent_excess();
        marks.get(&pool.id).and_then(|&mark| release_idle(pool, mark, excess).or_count());
        drain_caches(pool);
        marks.insert(pool.id, pool.progress.now());
    }
}

/// Releases what has not been freed again since `mark`, and at least the `excess` that no peak has needed since.
fn release_idle(pool: &Pool, mark: Tick, excess: Size) -> Result<()> {
    // Only a pool that has been quiet all along is made to wait for work that no event covers.
    if pool.progress.now() == mark {
        finish_pending(pool)?;
    } else {
        pool.progress.probe();
        collect(pool);
    }
    let released = release(pool, |_, _| true, Quota { idle_since: mark, ..Quota::ALL })?;
    // Pages merge into ranges that keep the latest tick, so a little use hides the age of all the rest.
    release(pool, |source, _| source == Source::Pages, Quota::of(excess.saturating_sub(released))).map(drop)
}
