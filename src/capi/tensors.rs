//! Allocating by element type and shape.

use std::ffi::{c_int, c_void};

use super::boundary::{Out, guard, input};
use super::memory::with_request;
use super::types::*;
use crate::api::shape::{Layout, Shard, check_rank};
use crate::base::{Address, Result, invalid};
use crate::pool::{self, Request};

/// The type of a tensor's elements: one of `POOL_ELEMENT_*`.
pub type pool_element = c_int;
pub const POOL_ELEMENT_BOOL: pool_element = 1;
pub const POOL_ELEMENT_INT8: pool_element = 2;
pub const POOL_ELEMENT_UINT8: pool_element = 3;
pub const POOL_ELEMENT_INT16: pool_element = 4;
pub const POOL_ELEMENT_UINT16: pool_element = 5;
pub const POOL_ELEMENT_INT32: pool_element = 6;
pub const POOL_ELEMENT_UINT32: pool_element = 7;
pub const POOL_ELEMENT_INT64: pool_element = 8;
pub const POOL_ELEMENT_UINT64: pool_element = 9;
pub const POOL_ELEMENT_FLOAT8_E4M3: pool_element = 10;
pub const POOL_ELEMENT_FLOAT8_E5M2: pool_element = 11;
pub const POOL_ELEMENT_FLOAT16: pool_element = 12;
pub const POOL_ELEMENT_BFLOAT16: pool_element = 13;
pub const POOL_ELEMENT_FLOAT32: pool_element = 14;
pub const POOL_ELEMENT_FLOAT64: pool_element = 15;
/// Two 32-bit floats.
pub const POOL_ELEMENT_COMPLEX64: pool_element = 16;
pub const POOL_ELEMENT_COMPLEX128: pool_element = 17;

/// A dense tensor, or one shard of it. Zero it, and then set what you need.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_tensor_desc_t {
    pub element: pool_element,
    /// Up to 32. With 0, the tensor is one element.
    pub rank: u32,
    /// The `rank` extents of the whole tensor.
    pub shape: *const usize,
    /// Which of the equal parts along the first dimension, from 0.
    pub shard_index: u32,
    /// How many parts. Both 0 and 1 mean the whole tensor.
    pub shard_count: u32,
    /// Must be zero.
    pub reserved: [u64; 5],
}

fn name_and_size(element: pool_element) -> Result<(&'static str, usize)> {
    Ok(match element {
        POOL_ELEMENT_BOOL => ("bool", 1),
        POOL_ELEMENT_INT8 => ("int8", 1),
        POOL_ELEMENT_UINT8 => ("uint8", 1),
        POOL_ELEMENT_INT16 => ("int16", 2),
        POOL_ELEMENT_UINT16 => ("uint16", 2),
        POOL_ELEMENT_INT32 => ("int32", 4),
        POOL_ELEMENT_UINT32 => ("uint32", 4),
        POOL_ELEMENT_INT64 => ("int64", 8),
        POOL_ELEMENT_UINT64 => ("uint64", 8),
        POOL_ELEMENT_FLOAT8_E4M3 => ("float8_e4m3", 1),
        POOL_ELEMENT_FLOAT8_E5M2 => ("float8_e5m2", 1),
        POOL_ELEMENT_FLOAT16 => ("float16", 2),
        POOL_ELEMENT_BFLOAT16 => ("bfloat16", 2),
        POOL_ELEMENT_FLOAT32 => ("float32", 4),
        POOL_ELEMENT_FLOAT64 => ("float64", 8),
        POOL_ELEMENT_COMPLEX64 => ("complex64", 8),
        POOL_ELEMENT_COMPLEX128 => ("complex128", 16),
        other => return Err(invalid(format!("{other} is not a POOL_ELEMENT"))),
    })
}

/// # Safety
/// `desc` must be as the header says, and outlive the result.
unsafe fn layout<'a>(desc: *const pool_tensor_desc_t) -> Result<Layout<'a>> {
    // SAFETY: passed on from the caller.
    let desc = unsafe { input(desc, "desc")? };
    if desc.reserved != [0; 5] {
        return Err(invalid("the tensor's description has reserved fields set: zero it first"));
    }
    let ((element, element_size), rank) = (name_and_size(desc.element)?, desc.rank as usize);
    check_rank(element, rank)?;
    let shape = match rank {
        0 => &[],
        // SAFETY: the caller vouches for `rank` extents.
        _ => unsafe { input(desc.shape, "desc->shape").map(|_| std::slice::from_raw_parts(desc.shape, rank))? },
    };
    let shard = Shard { index: desc.shard_index as usize, count: desc.shard_count.max(1) as usize };
    Ok(Layout { element, element_size, shape, shard })
}

/// Runs `allocate` with the request for a tensor.
///
/// # Safety
/// The arguments must be as the header says.
pub(super) unsafe fn with_tensor(
    desc: *const pool_tensor_desc_t,
    request: *const pool_request_t,
    stream: *mut CUstream_st,
    allocate: impl FnOnce(&Request) -> Result<Address>,
) -> Result<Address> {
    // SAFETY: passed on from the caller.
    unsafe { layout(desc)? }.allocate(|_, size| {
        let sized = |request: &Request| allocate(&Request { size, ..*request });
        // SAFETY: passed on from the caller.
        if request.is_null() { sized(&Request::default()) } else { unsafe { with_request(request, stream, sized) } }
    })
}

/// The bytes that a tensor or shard needs. A shard starts `shard_index` times as many bytes into the whole.
/// A size that overflows, or a first dimension that does not split evenly, gives `POOL_ERROR_INVALID_VALUE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_tensor_size(desc: *const pool_tensor_desc_t, bytes: *mut usize) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { layout(desc)?.allocate(|_, size| Out::new(bytes, "bytes").map(|out| out.set(size as usize))) })
}

/// Allocates a tensor or shard as an ordinary block. `request` gives all but the size; NULL is `POOL_REQUEST_INIT`.
/// The message of any failure names the element type and the shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_tensor_allocate(
    ptr: *mut *mut c_void,
    desc: *const pool_tensor_desc_t,
    request: *const pool_request_t,
    stream: *mut CUstream_st,
) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(ptr, "ptr")?.set_block(with_tensor(desc, request, stream, pool::allocate)) })
}
