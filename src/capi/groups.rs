//! Groups of blocks that are freed together.

use std::ffi::c_void;

use super::boundary::{self, Out, c_label, guard};
use super::handles::Handles;
use super::memory::with_request;
use super::tensors::{pool_tensor_desc_t, with_tensor};
use super::types::*;
use crate::base::{Address, Bytes};
use crate::pool::{Group, Request};

/// Owns blocks, and frees them when it ends. A handle that is not live gives `POOL_ERROR_INVALID_VALUE`.
pub struct pool_group_t;

static GROUPS: Handles<Group> = Handles::new("group");

/// Makes a group whose blocks may add up to `limit` bytes, in the sizes asked for, or `POOL_UNLIMITED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_create(group: *mut *mut pool_group_t, limit: usize) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(group, "group")? }.set_block(Ok(GROUPS.add(Group::new(limit as Bytes)))))
}

/// `pool_allocate`, for a block that the group owns. Passing the group's limit gives `POOL_ERROR_OUT_OF_MEMORY`.
/// A block that ends another way, such as by `pool_free`, leaves the group. One that is retained outlives it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_allocate(
    group: *mut pool_group_t,
    ptr: *mut *mut c_void,
    request: *const pool_request_t,
    stream: *mut CUstream_st,
) -> pool_status {
    let allocate = |request: &Request| GROUPS.get(group)?.allocate(request);
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(ptr, "ptr")?.set_block(with_request(request, stream, allocate)) })
}

/// `pool_tensor_allocate`, for a tensor that the group owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_allocate_tensor(
    group: *mut pool_group_t,
    ptr: *mut *mut c_void,
    desc: *const pool_tensor_desc_t,
    request: *const pool_request_t,
    stream: *mut CUstream_st,
) -> pool_status {
    let allocate = |request: &Request| GROUPS.get(group)?.allocate(request);
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(ptr, "ptr")?.set_block(with_tensor(desc, request, stream, allocate)) })
}

/// `pool_free`, after checking that the block is the group's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_free(group: *mut pool_group_t, ptr: *mut c_void) -> pool_status {
    guard(|| GROUPS.get(group)?.free(ptr as Address, None))
}

/// `pool_free_async`, after checking that the block is the group's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_free_async(
    group: *mut pool_group_t,
    ptr: *mut c_void,
    stream: *mut CUstream_st,
) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| GROUPS.get(group)?.free(ptr as Address, Some(unsafe { boundary::stream(stream) })))
}

/// What the group's blocks add up to. The label is "".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_usage(group: *const pool_group_t, out: *mut pool_usage_t) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(out, "out")? };
        GROUPS.get(group).map(|group| out.set(super::inspect::usage(c_label(None), group.usage())))
    })
}

/// Frees the group's blocks and ends it. It waits as `pool_free` does, but once for all blocks of one kind and device.
/// If that fails, the group lives on with the blocks that are left. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_destroy(group: *mut pool_group_t) -> pool_status {
    guard(|| GROUPS.remove(group, |group| group.clear(None)))
}

/// Like `pool_group_destroy`, but it frees in the stream's order and does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_destroy_async(group: *mut pool_group_t, stream: *mut CUstream_st) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| GROUPS.remove(group, |group| group.clear(Some(unsafe { boundary::stream(stream) }))))
}
