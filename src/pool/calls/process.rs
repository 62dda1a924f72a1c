//! The library's start, and the process's end.

use std::panic::catch_unwind;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use once_cell::sync::OnceCell;

use super::summary;
use crate::base::PerProcess;
use crate::base::sync::AtomicBool;
use crate::driver::OrCount;
use crate::observe::trace;
use crate::options;
use crate::pool::contexts::binding::forget_dead;
use crate::pool::live::debug;
use crate::pool::policy::dispose::unpark;
use crate::pool::registry::mode;
use crate::pool::registry::pools::{on_new_pool, pools};

static IS_STARTED: AtomicBool = AtomicBool::new(false);

/// Every way into the pool calls this first. It does not load the driver.
pub fn start() {
    if !IS_STARTED.load(Acquire) {
        start_once();
    }
}

/// A child that is forked in the middle of this begins again, so each step must bear repeating.
#[cold]
fn start_once() {
    static STARTING: PerProcess<OnceCell<()>> = PerProcess::new();
    extern "C" fn at_exit() {
        mode::note_exit();
    }
    STARTING.get().get_or_init(|| {
        options::read_environment();
        on_new_pool(super::helper::thread::refresh);
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
        std::hint::black_box(&LAST_WORDS);
        IS_STARTED.store(true, Release);
    });
}

/// Has the debug mode look at every block at exit. Exit handlers run newest first, so this must come after CUDA has
/// started: then it runs while CUDA still works.
pub fn inspect_blocks_at_exit() {
    extern "C" fn at_exit() {
        catch_unwind(inspect_blocks).unwrap_or_default();
    }
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }
}

fn inspect_blocks() {
    // A context that has failed or gone cannot be read, and its blocks go unchecked.
    pools().for_each(|pool| _ = pool.progress.wait().or_count());
    pools().for_each(unpark);
    debug::inspect_all();
    // Later, the driver may no longer say which contexts were reset.
    forget_dead().or_count();
}

/// Runs after the program's own destructors, so that what they free is counted.
#[used]
#[unsafe(link_section = ".fini_array")]
static LAST_WORDS: extern "C" fn() = {
    extern "C" fn last_words() {
        if IS_STARTED.load(Acquire) {
            for step in [trace::finish, summary::print, debug::last_words] {
                catch_unwind(step).unwrap_or_default();
            }
        }
    }
    last_words
};
