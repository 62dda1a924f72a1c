//! The pools of this process, and its start and end.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Once, OnceLock};

use once_cell::sync::OnceCell;

use super::index::MOST_POOLS;
use super::{Pool, debug, inspect, janitor, local};
use crate::base::{Code, Device, Error, PerProcess, Result};
use crate::observe::trace;
use crate::options;

static POOLS: [OnceLock<&'static Pool>; MOST_POOLS] = [const { OnceLock::new() }; MOST_POOLS];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static STARTED: Once = Once::new();
static EXITING: AtomicBool = AtomicBool::new(false);

/// Every way into the pool calls this first. It does not load the driver.
pub fn start() {
    extern "C" fn at_exit() {
        EXITING.store(true, Release);
        local::reconfigure();
        janitor::stop();
    }
    STARTED.call_once(|| {
        options::read_environment();
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
        std::hint::black_box(&LAST_WORDS);
    });
}

/// Runs after the program's own destructors, so that what they free is counted.
#[used]
#[unsafe(link_section = ".fini_array")]
static LAST_WORDS: extern "C" fn() = {
    extern "C" fn last_words() {
        if STARTED.is_completed() {
            let _ = std::panic::catch_unwind(trace::finish);
            let _ = std::panic::catch_unwind(inspect::print_summary);
            let _ = std::panic::catch_unwind(debug::last_words);
        }
    }
    last_words
};

/// Once the process exits, CUDA may be half torn down, so frees leak rather than call it.
pub fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

pub fn pools() -> impl Iterator<Item = &'static Pool> {
    let made = &POOLS[..COUNT.load(Acquire).min(MOST_POOLS)];
    made.iter().filter_map(|pool| pool.get().copied()).filter(|pool| !pool.is_inherited())
}

/// The pool that an index entry names. It may be inherited.
pub fn pool(id: u16) -> &'static Pool {
    POOLS[usize::from(id)].get().expect("a pool is registered before its blocks")
}

pub fn add(device: Option<Device>) -> Result<&'static Pool> {
    let id = COUNT.fetch_add(1, AcqRel);
    let place =
        POOLS.get(id).ok_or_else(|| Error::new(Code::NOT_SUPPORTED, format!("more than {MOST_POOLS} contexts")))?;
    janitor::start();
    Ok(place.get_or_init(|| Box::leak(Box::new(Pool::new(id as u16, device)))))
}

pub fn system_pool() -> Result<&'static Pool> {
    static SYSTEM: PerProcess<OnceCell<&'static Pool>> = PerProcess::new();
    SYSTEM.get().get_or_try_init(|| add(None)).copied()
}
