//! All watched blocks, and what the pool tells the debug mode at each step of a block's life.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::findings;
use super::watch::{Custody, GUARD, Phase, Watch};
use crate::base::sync::{AtomicBool, Mutex};
use crate::base::{Addr, PerProcess, Size, SpinLock, rank};
use crate::driver::StreamHandle;
use crate::observe::Tag;
use crate::options::DISABLE;
use crate::pool::store::block::{Block, Origin};
use crate::source::Source;

type SharedWatch = Arc<Mutex<Watch, rank::Watch>>;

/// By the start of the driver allocation.
static WATCHES: PerProcess<SpinLock<BTreeMap<Addr, SharedWatch>, rank::Leaf>> = PerProcess::new();
static WAS_ON: AtomicBool = AtomicBool::new(false);

/// Blocks stay watched after the option is turned off.
pub fn was_on() -> bool {
    WAS_ON.load(Relaxed)
}

/// Bytes to add for the guard; `None` if this source's blocks are only listed when they leak.
pub fn guard_for(source: Source) -> Option<Size> {
    match source {
        _ if DISABLE.is_on() => None,
        Source::Array(_) => None,
        // `cudaStreamAttachMemAsync` takes no length but the whole allocation's, so that must be the size asked for.
        Source::Managed(_) => Some(Size::ZERO),
        _ => Some(GUARD),
    }
}

fn may_be_watched(block: &Block) -> bool {
    was_on() && matches!(block.origin, Origin::Whole | Origin::Direct)
}

fn find(block: &Block) -> Option<SharedWatch> {
    may_be_watched(block).then(|| WATCHES.get().lock().get(&block.address).cloned()).flatten()
}

/// Stops watching a block, after a last look at it.
fn end<T>(block: &Block, last_look: impl FnOnce(&mut Watch) -> T) -> Option<T> {
    let watch = may_be_watched(block).then(|| WATCHES.get().lock().remove(&block.address))??;
    let mut watch = watch.lock();
    let seen = last_look(&mut watch);
    watch.phase = Phase::Ended;
    Some(seen)
}

fn all() -> Vec<SharedWatch> {
    WATCHES.get().lock().values().cloned().collect()
}

/// Stops watching a block.
pub fn forget(block: &Block) {
    end(block, |_| ());
}

/// A block is about to be the caller's, as `size` bytes at `address`.
pub fn allocated(block: &Block, address: Addr, size: Size, tag: &Tag) {
    WAS_ON.store(true, Relaxed);
    let watch = Watch::begin(block, address, size, tag);
    WATCHES.get().lock().insert(block.address, Arc::new(Mutex::new(watch)));
}

/// The program has given a block up.
pub fn freed(block: &Block) {
    let Some(watch) = find(block) else { return };
    let mut watch = watch.lock();
    if !watch.checks_bytes {
        drop(watch);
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

/// A freed block's work has finished, and it is about to be cached.
pub fn finished(block: &Block) -> Custody {
    let custody = find(block).map_or(Custody::Kept, |watch| watch.lock().settle());
    if custody == Custody::Lost {
        forget(block);
    }
    custody
}

/// A cached block is about to go to a new owner, or back to the driver.
pub fn leaving_cache(block: &Block) -> Custody {
    end(block, Watch::inspect).unwrap_or(Custody::Kept)
}

/// `fresh` has just come from the driver. If the pool thought that it had a block at that address, someone freed that
/// one behind its back: this reports it, and returns it with the address that its owner got.
pub fn superseded(fresh: &Block) -> Option<(Block, Addr)> {
    end(fresh, Watch::supersede)?
}

/// Other threads may still be at work: no correct program touches a guard, or a block that has been poisoned.
pub fn inspect_all() {
    for watch in all() {
        watch.lock().inspect();
    }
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
        leaks.extend((watch.phase == Phase::Live && watch.is_in_pools_context()).then(|| watch.owner.clone()));
    }
    findings::list_leaks(&leaks);
    findings::conclude();
}
