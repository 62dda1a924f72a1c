//! Frees. Each goes by who owns the pointer, whichever call allocated it.
//!
//! Every function here is unsafe for the reason that its CUDA twin is: the program must be done with the memory.

use crate::cuda::{INVALID_VALUE, NOT_SUPPORTED, Ptr, Status, Stream};
use crate::pool::{Kind, Pool};

const ON_DEVICE: &[Kind] = &[Kind::DEVICE, Kind::MANAGED];
const ON_HOST: &[Kind] = &[Kind::PINNED, Kind::WRITE_COMBINED];

#[inline]
pub unsafe fn device(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    // SAFETY: the caller gives the block up.
    by_owner(driver, ptr, ON_DEVICE, |pool| unsafe { (pool.free)(ptr) })
}

pub unsafe fn on_stream(driver: impl Fn() -> Status, ptr: Ptr, stream: Stream) -> Status {
    by_owner(driver, ptr, ON_DEVICE, |pool| match (pool.kind_of)(ptr) {
        // The pool could, but the driver refuses, and the program may then free the block another way.
        Kind::MANAGED => NOT_SUPPORTED,
        // SAFETY: the caller gives the block up, and vouches for the stream.
        _ => unsafe { (pool.free_async)(ptr, stream) },
    })
}

pub unsafe fn pinned(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    // SAFETY: the caller gives the block up.
    by_owner(driver, ptr, ON_HOST, |pool| unsafe { (pool.free)(ptr) })
}

pub unsafe fn array(driver: impl Fn() -> Status, array: Ptr) -> Status {
    // SAFETY: the caller gives the array up.
    by_owner(driver, array, &[Kind::ARRAY], |pool| unsafe { (pool.array_free)(array) })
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
