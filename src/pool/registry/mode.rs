//! Facts about the whole process that decide which shortcuts are safe.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};

use crate::base::sync::{AtomicBool, AtomicU64, AtomicUsize};
use crate::pool::order::epoch::begin_epoch;
use crate::pool::order::gate;
use crate::pool::store::budget::budgets;
use crate::{observe, options};

static GENERATION: AtomicU64 = AtomicU64::new(1);
static CONTEXTS: AtomicUsize = AtomicUsize::new(0);
static HAS_EXPORTED: AtomicBool = AtomicBool::new(false);
static HAS_ADVISED: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Rises with each change of the settings. A thread leaves the tuned path until it has looked at them again.
/// It is never zero.
#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

pub fn note_settings_changed() {
    GENERATION.fetch_add(1, AcqRel);
    begin_epoch();
}

/// Whether nothing is on that needs to see every call.
pub fn allows_tuned_path() -> bool {
    let has_limits = || budgets().any(|budget| budget.account.device().is_some() && budget.must_check_frees());
    !(observe::is_observed()
        || options::EXCLUSIVE.is_on()
        || options::ZERO.is_on()
        || options::DEBUG.is_on()
        || options::DISABLE.is_on()
        || is_exiting()
        || has_limits())
}

/// Whether the pool knows of at most one live context.
#[inline(always)]
pub fn has_one_context() -> bool {
    CONTEXTS.load(Relaxed) <= 1
}

pub fn note_context_added() {
    CONTEXTS.fetch_add(1, SeqCst);
    note_settings_changed();
}

pub fn note_context_ended() {
    CONTEXTS.fetch_sub(1, SeqCst);
}

/// Whether another process may use device memory of this one, out of any fence's reach.
pub fn has_exported() -> bool {
    HAS_EXPORTED.load(Relaxed)
}

pub fn note_export() {
    HAS_EXPORTED.store(true, Relaxed);
}

/// Whether a managed block may have advice or an attachment that its next owner must not inherit.
pub fn may_have_advised() -> bool {
    !gate::hears_of_all() || HAS_ADVISED.load(Relaxed)
}

pub fn note_advice() {
    HAS_ADVISED.store(true, Relaxed);
}

/// Once the process exits, CUDA may be half torn down, so frees leak rather than call it.
pub fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

pub fn note_exit() {
    IS_EXITING.store(true, Release);
    note_settings_changed();
}
