//! Allocating, freeing and ordering.

use std::ffi::{c_int, c_void};

use super::boundary::{self, Out, guard, input, optional_text};
use super::types::*;
use crate::base::{Address, Bytes, Kind, Result, invalid, rarely};
use crate::driver::StreamHandle;
use crate::pool::{self, Request, tuned};

/// Runs `call` with the request that the C struct describes.
///
/// # Safety
/// The arguments must be as the header says.
pub(super) unsafe fn with_request<T>(
    request: *const pool_request_t,
    stream: *mut CUstream_st,
    call: impl FnOnce(&Request) -> Result<T>,
) -> Result<T> {
    // SAFETY: passed on from the caller.
    let (request, stream) = unsafe { (input(request, "request")?, boundary::stream(stream)) };
    if request.flags & !(POOL_STREAM_ORDERED | POOL_ZERO | POOL_EXCLUSIVE | POOL_NO_SPILL) != 0
        || request.reserved != [0; 4]
    {
        return Err(invalid("the request has unknown flags or reserved fields set: start from POOL_REQUEST_INIT"));
    }
    // SAFETY: passed on from the caller.
    let name = unsafe { optional_text(request.name) };
    let kind = boundary::kind(request.kind)?;
    call(&Request {
        size: request.size as Bytes,
        alignment: request.alignment as Bytes,
        name: &name,
        kind,
        device: boundary::device(request.device).filter(|_| !(kind.is_host() && request.device == POOL_HOST)),
        stream: (request.flags & POOL_STREAM_ORDERED != 0).then_some(stream),
        zero: request.flags & POOL_ZERO != 0,
        exclusive: request.flags & POOL_EXCLUSIVE != 0,
        no_spill: request.flags & POOL_NO_SPILL != 0,
        driver_flags: request.driver_flags,
    })
}

/// The general path.
///
/// # Safety
/// `ptr` must be null or valid for a write.
#[cold]
#[inline(never)]
unsafe fn malloc(ptr: *mut *mut c_void, size: usize, kind: Kind, stream: Option<StreamHandle>) -> pool_status {
    let request = Request { size: size as Bytes, kind, stream, ..Request::default() };
    // SAFETY: passed on from the caller.
    guard(|| unsafe { Out::new(ptr, "ptr")? }.set_block(pool::allocate(&request)))
}

/// A macro, so that each export has its own copy of the tuned path, with the guard compiled away into it.
macro_rules! malloc_on_device {
    ($ptr:ident, $size:ident, $stream:expr) => {{
        let mut cached = None;
        guard(|| {
            cached = if $ptr.is_null() { None } else { tuned::allocate($size as Bytes, $stream) };
            Ok(())
        });
        match cached {
            Some(address) => {
                $ptr.write(address as *mut c_void);
                POOL_SUCCESS
            }
            None => malloc($ptr, $size, Kind::Device, $stream),
        }
    }};
}

/// `cudaMalloc`, on the current device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_malloc(ptr: *mut *mut c_void, size: usize) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { malloc_on_device!(ptr, size, None) }
}

/// `cudaFree`, for a block of any kind. It waits for the device, unless `CUDAPOOL_FREE=fence`; if that wait fails, the
/// block stays live. A pointer that is not a live block gives `POOL_ERROR_INVALID_VALUE`. In a stream's host function,
/// this and `pool_free_async` wait for nothing, and the block is reused once a later call finds its work finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_free(ptr: *mut c_void) -> pool_status {
    guard(|| tuned::free(ptr as Address).unwrap_or_else(|| pool::free(ptr as Address, None)))
}

/// `cudaMallocAsync`, on the stream's device. During a graph capture, the block is kept for the graph until that is
/// destroyed; `pool_arena_use` lets graphs share such memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_malloc_async(
    ptr: *mut *mut c_void,
    size: usize,
    stream: *mut CUstream_st,
) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { malloc_on_device!(ptr, size, Some(boundary::stream(stream))) }
}

/// `cudaFreeAsync`, for a block of any kind. Memory that the host can touch is reused only once its work has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_free_async(ptr: *mut c_void, stream: *mut CUstream_st) -> pool_status {
    // SAFETY: the header's rules.
    let stream = unsafe { boundary::stream(stream) };
    guard(|| {
        if tuned::free_async(ptr as Address, stream).is_some() {
            return Ok(());
        }
        rarely();
        pool::free(ptr as Address, Some(stream))
    })
}

/// A number for `pool_free_behind` that names `stream` for good, on any thread. It is 0 while the stream is capturing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_stream_id(stream: *mut CUstream_st, id: *mut u64) -> pool_status {
    // SAFETY: the header's rules.
    let (id, stream) = unsafe { (Out::new(id, "id"), boundary::stream(stream)) };
    guard(|| {
        id?.set(pool::stream_id(stream)?);
        Ok(())
    })
}

/// `pool_free_async` on the stream with this id, which may have been destroyed since. It makes no CUDA call, and so does
/// not notice a capture. With the id 0, the block is not used again until all work queued so far has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_free_behind(ptr: *mut c_void, stream_id: u64) -> pool_status {
    guard(|| pool::free_behind(ptr as Address, stream_id))
}

/// `cudaMallocHost`: pinned memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_malloc_host(ptr: *mut *mut c_void, size: usize) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { malloc(ptr, size, Kind::Pinned, None) }
}

/// Pinned memory that the host writes quickly and reads slowly.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_malloc_write_combined(ptr: *mut *mut c_void, size: usize) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { malloc(ptr, size, Kind::WriteCombined, None) }
}

/// `cudaMallocManaged`. A reused block carries no advice or attachment of its last owner.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_malloc_managed(ptr: *mut *mut c_void, size: usize) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { malloc(ptr, size, Kind::Managed, None) }
}

/// Pageable host memory. It needs no driver, and `pool_free` of it waits for nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_malloc_system(ptr: *mut *mut c_void, size: usize) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { malloc(ptr, size, Kind::System, None) }
}

/// `cudaMallocPitch`. The pitch is the width rounded up to 512.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_malloc_pitch(
    ptr: *mut *mut c_void,
    pitch: *mut usize,
    width_bytes: usize,
    height: usize,
) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (out, pitch) = unsafe { (Out::new(ptr, "ptr")?, Out::new(pitch, "pitch")?) };
        let rows = pool::allocate_pitched(&Request { size: width_bytes as Bytes, ..Request::default() }, height as u64);
        pitch.set(rows.as_ref().map_or(0, |rows| rows.1 as usize));
        out.set_block(rows.map(|rows| rows.0))
    })
}

/// The general call: any kind but arrays, on any device. With a device named, a default stream is that device's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_allocate(
    ptr: *mut *mut c_void,
    request: *const pool_request_t,
    stream: *mut CUstream_st,
) -> pool_status {
    let allocate = |request: &Request| tuned::allocate_if_plain(request).map_or_else(|| pool::allocate(request), Ok);
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(ptr, "ptr")?.set_block(with_request(request, stream, allocate)) })
}

/// Grows the pool now, so that requests like this one need no driver call until `request->size` bytes are in use.
/// The memory stays until a trim, a limit or a shortage takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_reserve(request: *const pool_request_t) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { with_request(request, std::ptr::null_mut(), pool::reserve) })
}

/// Says that `stream` also uses the block around `ptr`. Once freed, the block is not reused until that stream has
/// finished all that it had queued by then. The stream may be destroyed meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_record_stream(ptr: *mut c_void, stream: *mut CUstream_st) -> pool_status {
    // SAFETY: the header's rules.
    let stream = unsafe { boundary::stream(stream) };
    guard(|| if ptr.is_null() { Ok(()) } else { pool::record_stream(ptr as Address, stream) })
}

/// Orders `to` behind all that `from` has queued, so that the block can be used and freed on `to`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_move_to_stream(
    ptr: *mut c_void,
    from: *mut CUstream_st,
    to: *mut CUstream_st,
) -> pool_status {
    // SAFETY: the header's rules.
    let (from, to) = unsafe { (boundary::stream(from), boundary::stream(to)) };
    guard(|| if ptr.is_null() { Ok(()) } else { pool::move_to_stream(ptr as Address, from, to) })
}

/// Queues the migration of a whole managed block to a device, or to `POOL_HOST`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_prefetch(
    ptr: *mut c_void,
    device_or_host: c_int,
    stream: *mut CUstream_st,
) -> pool_status {
    // SAFETY: the header's rules.
    let stream = unsafe { boundary::stream(stream) };
    guard(|| {
        if ptr.is_null() {
            Ok(())
        } else {
            pool::prefetch(ptr as Address, boundary::place(device_or_host).device()?, stream)
        }
    })
}
