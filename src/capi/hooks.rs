//! For a library that stands between the program and the driver, as the preload does.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::boundary::{self, Out, guard};
use super::types::*;
use crate::base::{Address, Bytes, Code, Error, invalid};
use crate::driver::ContextHandle;
use crate::pool::{self, MemoryInfo, Pointee};

/// The driver's own answers about the pointer are right.
pub const POOL_POINTEE_FOREIGN: c_int = 0;
/// The pool has memory there, but no caller does.
pub const POOL_POINTEE_VACANT: c_int = 1;
/// A live block, whose driver allocation may hold others.
pub const POOL_POINTEE_BLOCK: c_int = 2;

/// What lies at a pointer. For all but a block, only `what` is set.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_pointee_t {
    pub base: *mut c_void,
    /// As asked for.
    pub size: usize,
    /// NULL for pages that have outlived theirs.
    pub context: *mut CUctx_st,
    /// A byte from `cuMemAlloc` in that context, for calls that must not reach the block's neighbours.
    pub stand_in: *mut c_void,
    /// A `POOL_POINTEE_*`.
    pub what: c_int,
    pub is_pages: c_int,
    pub sync_memops: c_int,
    /// It was allocated in a graph capture.
    pub was_captured: c_int,
    /// It is another process's, and was opened by IPC.
    pub is_imported: c_int,
    /// From `pool_hook_malloc_marked`; otherwise 0.
    pub mark: c_int,
    /// It has been retained, so the next free does not end it.
    pub is_shared: c_int,
    /// Its pages may be the host's, and then the driver does not call it device memory.
    pub is_spilled: c_int,
    pub reserved: [c_int; 4],
}

/// Promises that the pool is told of every capture, new context, peer, advice, and end of a stream or context from now on, through
/// the `pool_hook_*` calls, `pool_context_end` and `pool_context_add`. `CUDAPOOL_FREE=auto` then takes the faster wait, and
/// a stream-ordered call need not ask the driver about its stream.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_watch() {
    pool::note_watched();
}

/// Comes before a stream or a green context is destroyed, and after a stream is created: a handle may then mean another stream.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_streams_change() {
    pool::begin_epoch();
}

/// Comes before each call that gives advice on managed memory, or attaches it to a stream. Until the first, a managed block
/// is used again with nothing to take back.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_advise() {
    pool::note_advice();
}

/// Makes a new context known. Unlike after `pool_context_add`, frees in other contexts do not wait for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_context_created(context: *mut CUctx_st) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| pool::note_context(unsafe { ContextHandle::from_raw(context.cast()) }))
}

/// `pool_capture_begin`, but it waits only for frees in the context of `stream`. If it fails, nothing was announced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_capture_begin(stream: *mut CUstream_st) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| pool::capture_begin_on(unsafe { boundary::stream(stream) }))
}

/// `pool_malloc_async` for a caller that holds a lock, such as Python's. It never waits, runs no callback, and asks the
/// driver only for the stream's state. It gives NULL unless a block is at hand.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_try_malloc_async(size: usize, stream: *mut CUstream_st) -> *mut c_void {
    // SAFETY: the header's rules.
    let (stream, mut address) = (unsafe { boundary::stream(stream) }, None);
    guard(|| {
        address = pool::tuned::allocate_outlined(size as Bytes, stream);
        Ok(())
    });
    address.unwrap_or(0) as *mut c_void
}

/// `pool_hook_try_free_async` has done nothing.
pub const POOL_TRY_REFUSED: c_int = 0;
/// The block is freed.
pub const POOL_TRY_FREED: c_int = 1;
/// The block is freed, but no other stream can have it until an event is recorded. Let go of the lock, and call
/// `pool_stream_id` on the stream, which does that.
pub const POOL_TRY_EVENT_DUE: c_int = 2;

/// `pool_free_async` on the terms of `pool_hook_try_malloc_async`. It returns a `POOL_TRY_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_try_free_async(ptr: *mut c_void, stream: *mut CUstream_st) -> c_int {
    // SAFETY: the header's rules.
    let (stream, mut follow_up) = (unsafe { boundary::stream(stream) }, None);
    guard(|| {
        follow_up = pool::tuned::free_without_event(ptr as Address, stream);
        Ok(())
    });
    match follow_up {
        None => POOL_TRY_REFUSED,
        Some(pool::tuned::FollowUp::Nothing) => POOL_TRY_FREED,
        Some(pool::tuned::FollowUp::RecordEvent) => POOL_TRY_EVENT_DUE,
    }
}

/// Says what lies at any pointer. It never loads the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_describe(ptr: *const c_void, out: *mut pool_pointee_t) -> pool_status {
    const FOREIGN: pool_pointee_t = pool_pointee_t {
        base: null_mut(),
        size: 0,
        context: null_mut(),
        stand_in: null_mut(),
        what: POOL_POINTEE_FOREIGN,
        is_pages: 0,
        sync_memops: 0,
        was_captured: 0,
        is_imported: 0,
        mark: 0,
        is_shared: 0,
        is_spilled: 0,
        reserved: [0; 4],
    };
    guard(|| {
        // SAFETY: the header's rules.
        unsafe { Out::new(out, "out")? }.set(match pool::describe(ptr as Address) {
            Pointee::Foreign => FOREIGN,
            Pointee::Vacant => pool_pointee_t { what: POOL_POINTEE_VACANT, ..FOREIGN },
            Pointee::Block(block) => pool_pointee_t {
                base: block.start.0 as _,
                size: block.size.0 as usize,
                context: block.context.map_or(null_mut(), |(context, _)| context.raw().cast()),
                stand_in: block.context.map_or(null_mut(), |(_, anchor)| anchor.0 as _),
                what: POOL_POINTEE_BLOCK,
                is_pages: block.is_pages.into(),
                sync_memops: block.sync_memops.into(),
                was_captured: block.was_captured.into(),
                is_imported: block.is_imported.into(),
                is_spilled: block.is_spilled.into(),
                is_shared: block.is_shared.into(),
                mark: block.mark.map_or(0, |mark| mark.get().into()),
                ..FOREIGN
            },
        });
        Ok(())
    })
}

/// A number that the block at `base` keeps for life, and that no other block or allocation of this process has had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_buffer_id(base: *const c_void, id: *mut u64) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(id, "id") }.and_then(|out| pool::buffer_id(base as Address).map(|id| out.set(id))))
}

/// Sets what `pool_hook_describe` says of the block at `base`. The driver is not told.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_note_sync_memops(base: *const c_void, is_on: c_int) -> pool_status {
    guard(|| pool::note_sync_memops(base as Address, is_on != 0))
}

/// For a call that the driver has refused for lack of memory on `device`. It asks this user's other pooled processes on
/// that card to give back their caches, and calls `attempt` after each answer, until that no longer runs out of memory.
/// It returns the last status, or `POOL_ERROR_OUT_OF_MEMORY` if nobody answered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_ask_neighbours(
    device: c_int,
    attempt: Option<unsafe extern "C" fn(user: *mut c_void) -> pool_status>,
    user: *mut c_void,
) -> pool_status {
    guard(|| {
        let attempt = attempt.ok_or_else(|| invalid("the argument `attempt` is NULL"))?;
        let mut refusal = Some(Code::OUT_OF_MEMORY.0);
        // SAFETY: the header's rules.
        let attempt = || match refusal.take().unwrap_or_else(|| unsafe { attempt(user) }) {
            POOL_SUCCESS => Ok(()),
            status => Err(Error::from_driver(Code(status), format!("the driver's call failed with status {status}"))),
        };
        pool::with_neighbours_help(boundary::device(device), attempt)
    })
}

/// Corrects what `cuMemGetInfo` has just said. What the pool and this user's other pooled processes would give back counts as
/// free, and the card is no larger than its limit. A caller that polls gets the others' figures about 20 ms old.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_memory_info(free_bytes: *mut usize, total_bytes: *mut usize) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let figures = unsafe { free_bytes.as_mut().zip(total_bytes.as_mut()) };
        let (free, total) = figures.ok_or_else(|| invalid("free_bytes or total_bytes is NULL"))?;
        let info = pool::memory_info(MemoryInfo { free: *free as Bytes, total: *total as Bytes })?;
        (*free, *total) = (info.free as usize, info.total as usize);
        Ok(())
    })
}

/// Comes before each call that queues work which may wait for a later call, such as a launch. It waits while the helper
/// thread gives memory back, since behind such work the driver's free would keep that later call out for ever.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_launch_begin() {
    pool::launch_begin();
}

/// Comes after that call.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_launch_end() {
    pool::launch_end();
}
