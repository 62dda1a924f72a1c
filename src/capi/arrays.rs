//! Pooled CUDA arrays.

use std::ffi::c_void;
use std::sync::Arc;

use super::boundary::{self, Out, UserData, guard, input};
use super::memory::{pool_free, pool_free_async};
use super::types::*;
use crate::driver::{ArrayShape, StreamHandle};
use crate::pool::{self, Request};

/// # Safety
/// The arguments must be as the header says.
unsafe fn allocate(
    array: *mut *mut CUarray_st,
    desc: *const pool_array_desc_t,
    stream: Option<StreamHandle>,
) -> pool_status {
    guard(|| {
        // SAFETY: passed on from the caller.
        let (out, desc) = unsafe { (Out::new(array, "array")?, input(desc, "desc")) };
        out.set_block(desc.and_then(|&pool_array_desc_t { width, height, format, channels, flags }| {
            pool::allocate_array(
                ArrayShape { width, height, format, channels, flags },
                &Request { stream, ..Request::default() },
            )
        }))
    })
}

/// `cudaMallocArray`. Arrays are cached by their shape, within the device's budget.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_array_malloc(array: *mut *mut CUarray_st, desc: *const pool_array_desc_t) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { allocate(array, desc, None) }
}

/// `cudaFreeArray`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_array_free(array: *mut CUarray_st) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { pool_free(array.cast()) }
}

/// An array that is usable in the stream's order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_array_malloc_async(
    array: *mut *mut CUarray_st,
    desc: *const pool_array_desc_t,
    stream: *mut CUstream_st,
) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { allocate(array, desc, Some(boundary::stream(stream))) }
}

/// Frees an array in the stream's order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_array_free_async(array: *mut CUarray_st, stream: *mut CUstream_st) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { pool_free_async(array.cast(), stream) }
}

/// Sets what is called, with the array's context current, before the pool really destroys an array: the time to drop
/// texture and surface objects cached for it. A device reset destroys all three without a call. NULL clears it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_set_array_callback(callback: pool_array_callback, user: *mut c_void) -> pool_status {
    let user = UserData(user);
    guard(|| {
        // SAFETY: the header's rules.
        pool::set_array_callback(
            callback.map(|callback| Arc::new(move |array: u64| unsafe { callback(array as _, user.get()) }) as _),
        );
        Ok(())
    })
}
