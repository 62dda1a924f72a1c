//! Frees. Each goes by who owns the pointer, whichever call allocated it.
//!
//! Every function here is unsafe for the reason that its CUDA twin is: the program must be done with the memory.

use crate::cuda::{CAPTURE_UNSUPPORTED, INVALID_VALUE, NOT_PERMITTED, NOT_SUPPORTED, Ptr, SUCCESS, Status, Stream};
use crate::pool::{Kind, Pointee, Pool};
use crate::unpooled::arrays;
use crate::{capture, driver};

const ON_DEVICE: &[Kind] = &[Kind::DEVICE, Kind::MANAGED];
const ON_HOST: &[Kind] = &[Kind::PINNED, Kind::WRITE_COMBINED];

#[inline]
pub unsafe fn device(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    // SAFETY: the caller gives the block up.
    by_owner(driver, ptr, ON_DEVICE, |pool| if_permitted(|| unsafe { (pool.free)(ptr) }))
}

pub unsafe fn on_stream(driver: impl Fn() -> Status, ptr: Ptr, stream: Stream) -> Status {
    // SAFETY: the caller vouches for the stream, and gives the block up.
    let (is_captured, free) = unsafe {
        (|| capture::is_any_open() && driver::is_capturing(stream), |pool: &Pool| (pool.free_async)(ptr, stream))
    };
    by_owner(driver, ptr, ON_DEVICE, |pool| match (pool.kind_of)(ptr) {
        // The pool could, but the driver refuses, and the program may then free the block another way.
        Kind::MANAGED if starts_a_block(pool, ptr) => NOT_SUPPORTED,
        Kind::MANAGED => INVALID_VALUE,
        _ if !is_captured() => if_permitted(|| free(pool)),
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

/// Memory that is never cached has no description, and is taken for one.
fn starts_a_block(pool: &Pool, ptr: Ptr) -> bool {
    let pointee = pool.describe(ptr);
    pointee.what == Pointee::FOREIGN || pointee.base == ptr
}

/// The pool's memory never reaches the driver, even by the wrong call: it might free a whole segment.
#[inline]
fn by_owner(driver: impl Fn() -> Status, ptr: Ptr, accepted: &[Kind], free: impl Fn(&Pool) -> Status) -> Status {
    let Some(pool) = Pool::get() else { return driver() };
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
