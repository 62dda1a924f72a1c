//! `DEBUG`: finds overruns, writes after a free, frees behind the pool's back, and leaks.
//!
//! Each block is a driver allocation of its own. It is cached only once its work has finished, so the checks can read
//! it on the pool's own stream and never wait for the program's.

mod bytes;
mod findings;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::block::{Block, Origin};
use super::registry::pools;
use super::{records, shelf};
use crate::base::{Address, Bytes, PerProcess, SpinLock};
use crate::driver::StreamHandle;
use crate::observe::Tag;
use crate::options::DISABLE;
use crate::source::Source;
use watch::{GUARD, Phase, Watch};

/// By the start of the driver allocation.
static WATCHES: PerProcess<SpinLock<BTreeMap<Address, Arc<Mutex<Watch>>>>> = PerProcess::new();
static WAS_ON: AtomicBool = AtomicBool::new(false);

/// Blocks stay watched after the option is turned off.
pub fn was_on() -> bool {
    WAS_ON.load(Relaxed)
}

/// Bytes to add for the guard; `None` if this source's blocks are only listed when they leak.
pub fn guard_for(source: Source) -> Option<Bytes> {
    match source {
        _ if DISABLE.is_on() => None,
        Source::Array(_) => None,
        // `cudaStreamAttachMemAsync` takes no length but the whole allocation's, so that must be the size asked for.
        Source::Managed(_) => Some(0),
        _ => Some(GUARD),
    }
}

fn may_be_watched(block: &Block) -> bool {
    was_on() && matches!(block.origin, Origin::Whole | Origin::Direct)
}

fn find(block: &Block) -> Option<Arc<Mutex<Watch>>> {
    may_be_watched(block).then(|| WATCHES.get().lock().get(&block.address).cloned()).flatten()
}

/// Stops watching a block.
pub fn forget(block: &Block) -> Option<Arc<Mutex<Watch>>> {
    may_be_watched(block).then(|| WATCHES.get().lock().remove(&block.address)).flatten()
}

fn all() -> Vec<Arc<Mutex<Watch>>> {
    WATCHES.get().lock().values().cloned().collect()
}

/// A block is about to be the caller's, as `size` bytes at `address`.
pub fn allocated(block: &Block, address: Address, size: Bytes, tag: Tag) {
    WAS_ON.store(true, Relaxed);
    let watch = Watch::begin(block, address, size, tag);
    WATCHES.get().lock().insert(block.address, Arc::new(Mutex::new(watch)));
    // Exit handlers run newest first, so one that is added after CUDA's own runs while CUDA still works.
    static CHECKS_AT_EXIT: AtomicBool = AtomicBool::new(false);
    if block.pool.device.is_some() && !CHECKS_AT_EXIT.swap(true, Relaxed) {
        extern "C" fn at_exit() {
            let _ = std::panic::catch_unwind(check_devices);
        }
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }
}

/// The program has given a block up.
pub fn freed(block: &Block) {
    let Some(watch) = find(block) else { return };
    let mut watch = watch.lock();
    if !watch.checks_bytes {
        forget(block);
    } else if watch.phase == Phase::Live {
        watch.phase = Phase::Freed;
    }
}

/// Whether a freed block must wait for its work before it is cached.
pub fn is_watched(block: &Block) -> bool {
    find(block).is_some()
}

/// Nothing but `stream` may still use the block, so whatever is queued there from now on comes after its free.
pub fn freed_on(block: &Block, stream: StreamHandle) {
    find(block).inspect(|watch| watch.lock().poison_behind(stream));
}

/// A freed block's work has finished. It says whether the block may be cached.
pub fn finished(block: &Block) -> bool {
    let is_ours = find(block).is_none_or(|watch| watch.lock().settle());
    if !is_ours {
        forget(block);
        disown(block);
    }
    is_ours
}

/// A block is about to go back to the driver. It says whether it is still the pool's to free.
pub fn releasing(block: &Block) -> bool {
    forget(block).is_none_or(|watch| watch.lock().inspect())
}

/// A block was taken from the cache, or is fresh from the driver. It says whether it may be handed out.
pub fn obtained(block: &Block, is_fresh: bool) -> bool {
    if !is_fresh {
        let is_ours = releasing(block);
        if !is_ours {
            disown(block);
        }
        return is_ours;
    }
    // The driver has given out an address that the pool thought it had.
    let stale = forget(block).and_then(|watch| watch.lock().superseded());
    if let Some((old, address)) = stale {
        let record = records::lock().remove(&address);
        record.inspect(|record| record.end(address, None));
        let mut state = old.pool.lock();
        state.shelf.idle.remove(&(old.source, old.size, old.address));
        state.parking.remove_if(|parked| parked.address == old.address);
        drop(state);
        if old.pool == block.pool { old.leave(0) } else { disown(&old) }
    }
    true
}

fn disown(block: &Block) {
    block.pool.lock().shelf.all.remove(&block.address);
    block.leave(0);
}

/// Waits for all work, and checks every block that needs the driver.
fn check_devices() {
    // A context that has failed or gone cannot be read, and its blocks go unchecked.
    pools().for_each(|pool| drop(pool.wait()));
    pools().for_each(|pool| pool.unpark());
    for watch in all() {
        watch.lock().inspect();
    }
    // Later, the driver may no longer say which contexts were reset.
    let _ = super::binding::forget_dead();
}

/// After the program's destructors: lists what is still live, and with `DEBUG_FAIL` may end the process.
pub fn last_words() {
    if !was_on() {
        return;
    }
    let mut leaks = Vec::new();
    for watch in all() {
        let mut watch = watch.lock();
        if watch.context.is_none() {
            watch.inspect();
        }
        leaks.extend((watch.phase == Phase::Live && watch.is_in_pools_context()).then_some(watch.owner));
    }
    findings::list_leaks(&leaks);
    findings::conclude();
}

impl Watch {
    /// Reports a block whose address the driver has reused, unless a reset explains that. It returns the block, and
    /// the address that its owner got.
    fn superseded(&mut self) -> Option<(Block, Address)> {
        self.is_in_pools_context().then(|| {
            self.lose();
            (shelf::whole(self.pool, (self.source, self.capacity, self.base)), self.owner.address)
        })
    }

    fn is_in_pools_context(&self) -> bool {
        self.pool.context().map(|context| context.id) == self.context.as_ref().map(|context| context.id)
    }
}
