//! Frees. Each goes by who owns the pointer, whichever call allocated it.
//!
//! Every function here is unsafe for the reason that its CUDA twin is: the program must be done with the memory.

use crate::cuda::{CAPTURE_UNSUPPORTED, INVALID_VALUE, NOT_PERMITTED, NOT_SUPPORTED, Ptr, SUCCESS, Status, Stream};
use crate::memory_pool::by_driver;
use crate::memory_pool::ledgers::{self, Mark};
use crate::pool::{Kind, Pointee, Pool};
use crate::unpooled::arrays;
use crate::{capture, driver};

const ON_DEVICE: &[Kind] = &[Kind::DEVICE, Kind::MANAGED];
const ON_HOST: &[Kind] = &[Kind::PINNED, Kind::WRITE_COMBINED];

#[inline]
pub unsafe fn device(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    let free = |pool: &Pool| {
        // SAFETY: the caller gives the block up.
        let free = |is_stream_ordered| unsafe {
            if is_stream_ordered { (pool.hook_free_without_waiting)(ptr) } else { (pool.free)(ptr) }
        };
        let (status, ledger) = off_the_ledger(pool, ptr, free);
        ledger.inspect(|ledger| ledger.release_above_threshold());
        status
    };
    by_owner(|| by_driver::free(&driver, ptr), ptr, ON_DEVICE, |pool| if_permitted(|| free(pool)))
}

/// The library frees at once only for a thread that it has served before, and so never for a host function.
#[inline]
pub unsafe fn on_stream(driver: impl Fn() -> Status, ptr: Ptr, stream: Stream) -> Status {
    let mut size = 0;
    if let Some(pool) = Pool::get().filter(|_| !capture::is_any_open())
        // SAFETY: the caller vouches for the stream, and gives the block up. No capture is open.
        && let Some(ledger) = Mark::new(unsafe { (pool.hook_try_free_marked)(ptr, stream, &mut size) })
    {
        ledger.remove(size);
        return SUCCESS;
    }
    // SAFETY: passed on from the caller.
    unsafe { on_stream_carefully(|| by_driver::free(&driver, ptr), ptr, stream) }
}

#[inline(never)]
unsafe fn on_stream_carefully(driver: impl Fn() -> Status, ptr: Ptr, stream: Stream) -> Status {
    // SAFETY: the caller vouches for the stream, and gives the block up.
    let free = |pool: &Pool| off_the_ledger(pool, ptr, |_| unsafe { (pool.free_async)(ptr, stream) }).0;
    // SAFETY: as above.
    by_owner(driver, ptr, ON_DEVICE, |pool| match ((pool.kind_of)(ptr), unsafe { driver::capture_state(stream) }) {
        (_, Err(refusal)) => refusal,
        // The pool could, but the driver refuses, and the program may then free the block another way.
        (Kind::MANAGED, _) if starts_a_block(pool, ptr) => NOT_SUPPORTED,
        (Kind::MANAGED, _) => INVALID_VALUE,
        (_, Ok(false)) => if_permitted(|| free(pool)),
        // A graph can free only what a graph has allocated.
        _ if pool.describe(ptr).was_captured == 0 => INVALID_VALUE,
        _ => free(pool),
    })
}

pub unsafe fn pinned(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    // SAFETY: the caller gives the block up.
    by_owner(driver, ptr, ON_HOST, |pool| if_permitted(|| unsafe { (pool.free)(ptr) }))
}

pub unsafe fn array(driver: impl Fn() -> Status, array: Ptr) -> Status {
    // SAFETY: the caller gives the array up.
    by_owner(
        || arrays::destroy(&driver, array),
        array,
        &[Kind::ARRAY],
        |pool| if_permitted(|| unsafe { (pool.array_free)(array) }),
    )
}

/// Runs `free`, which is told whether the block is of a memory pool. If so, and it is freed, this gives that one's ledger too.
#[inline]
fn off_the_ledger(pool: &Pool, ptr: Ptr, free: impl FnOnce(bool) -> Status) -> (Status, Option<Mark>) {
    let block = ledgers::all().next().map(|_| pool.describe(ptr)).unwrap_or_default();
    let status = free(block.ledger().is_some());
    let has_ended = status == SUCCESS && block.is_shared == 0;
    (status, block.ledger().filter(|_| has_ended).inspect(|ledger| ledger.remove(block.size)))
}

/// Memory that is never cached has no description, and is taken for one.
fn starts_a_block(pool: &Pool, ptr: Ptr) -> bool {
    let pointee = pool.describe(ptr);
    pointee.what == Pointee::FOREIGN || pointee.base == ptr
}

/// The pool's memory never reaches the driver, even by the wrong call: it might free a whole segment.
#[inline]
fn by_owner(driver: impl Fn() -> Status, ptr: Ptr, accepted: &[Kind], free: impl Fn(&Pool) -> Status) -> Status {
    let Some(pool) = Pool::get().filter(|_| !ptr.is_null()) else { return driver() };
    match (pool.kind_of)(ptr) {
        Kind::NONE => driver(),
        kind if accepted.contains(&kind) => free(pool),
        _ => INVALID_VALUE,
    }
}

/// The pool can free in a host function or during any capture, where the driver may refuse and keep the block.
#[inline]
fn if_permitted(free: impl Fn() -> Status) -> Status {
    let is_in_doubt = capture::is_any_open() || driver::current_context_id() == Err(NOT_PERMITTED);
    match if is_in_doubt { driver::permission() } else { SUCCESS } {
        refusal @ (NOT_PERMITTED | CAPTURE_UNSUPPORTED) => refusal,
        _ => free(),
    }
}
