//! For a library that serves `cudaMallocAsync` from the pool, as the preload does. A block carries a *mark* from 1 to
//! 65535, which `pool_hook_describe` gives back.

use std::ffi::{c_int, c_void};
use std::num::NonZero;

use super::boundary::{self, Out, guard};
use super::types::*;
use crate::base::{Address, Bytes, Device, invalid};
use crate::pool::{self, marked};

/// `pool_malloc_async` of a block with a mark, on a stream that is not capturing. If the options, `CUDAPOOL_ASYNC` among
/// them, leave such requests to the driver, it succeeds and gives NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_malloc_marked(
    ptr: *mut *mut c_void,
    size: usize,
    stream: *mut CUstream_st,
    mark: u16,
) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (out, stream) = unsafe { (Out::new(ptr, "ptr")?, boundary::stream(stream)) };
        let mark = NonZero::new(mark).ok_or_else(|| invalid("a mark is not 0"))?;
        out.set_block(marked::allocate_marked(size as Bytes, stream, mark).map(|it| it.map_or(0, NonZero::get)))
    })
}

/// The same, but only while no capture is open. It gives NULL unless the stream is of `device` and a block is at hand.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_try_malloc_marked(
    size: usize,
    stream: *mut CUstream_st,
    device: c_int,
    mark: u16,
) -> *mut c_void {
    // SAFETY: the header's rules.
    let (stream, mut address) = (unsafe { boundary::stream(stream) }, None);
    guard(|| {
        address = NonZero::new(mark).and_then(|mark| marked::try_allocate(size as Bytes, stream, Device(device), mark));
        Ok(())
    });
    address.unwrap_or(0) as *mut c_void
}

/// `pool_free_async` of a block with a mark, only while no capture is open. It returns the mark, and sets `size` to what
/// was asked for. It returns 0, and has done nothing, for any other pointer or if the free takes more than the tuned path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_try_free_marked(
    ptr: *mut c_void,
    stream: *mut CUstream_st,
    size: *mut usize,
) -> u16 {
    let mut freed = 0;
    guard(|| {
        // SAFETY: the header's rules.
        let (out, stream) = unsafe { (Out::new(size, "size")?, boundary::stream(stream)) };
        if let Some((mark, size)) = marked::try_free(ptr as Address, stream) {
            out.set(size as usize);
            freed = mark.get();
        }
        Ok(())
    });
    freed
}

/// `cudaFree` of a stream-ordered block, which does not wait. The block is used again once all earlier work has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_free_without_waiting(ptr: *mut c_void) -> pool_status {
    guard(|| pool::free_without_waiting(ptr as Address))
}

/// Gives back a device's idle pages until at most `keep` bytes of them are left, but none whose work may be running.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_trim_pages(device: c_int, keep: usize) -> pool_status {
    guard(|| marked::trim_pages(Device(device), keep as Bytes))
}
