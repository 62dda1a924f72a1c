//! Trimming, limits, options, callbacks, captures and contexts.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use super::boundary::{self, Out, UserData, c_device, c_label, guard, text};
use super::types::*;
use crate::base::{Bytes, Code, Error, Kind, Result, invalid};
use crate::driver::ContextHandle;
use crate::observe::Event;
use crate::pool::{self, Ending, Limit};

/// Gives memory back, least recently used first, until at most `keep_bytes` are cached, as far as live blocks allow.
/// It may wait for the device. `POOL_HOST` trims pinned and system memory.
#[unsafe(no_mangle)]
pub extern "C" fn pool_trim(device: c_int, keep_bytes: usize) -> pool_status {
    guard(|| pool::trim(boundary::place(device), keep_bytes as Bytes))
}

/// Gives back all cached memory, of every kind and device.
#[unsafe(no_mangle)]
pub extern "C" fn pool_clear() -> pool_status {
    guard(pool::clear)
}

/// Moves the blocks that have spilled to host memory to the device, as far as it has room. Their addresses and contents
/// stay. It first waits for the work queued on the device; until it returns, nothing else may use a spilled block.
/// Blocks that were exported to another process stay. `still_spilled` gets the bytes that are left, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_bring_home(device: c_int, still_spilled: *mut usize) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        unsafe {
            let left = pool::bring_home(boundary::device(device))?;
            Out::new(still_spilled, "still_spilled").into_iter().for_each(|out| out.set(left as usize));
        }
        Ok(())
    })
}

fn limit(which: c_int) -> Result<Limit> {
    Limit::ALL
        .into_iter()
        .find(|&limit| limit as c_int == which)
        .ok_or_else(|| invalid(format!("{which} is not a POOL_LIMIT")))
}

/// Sets a `POOL_LIMIT_*`, which takes effect at once. A device's memory, arrays and managed memory share one budget,
/// and so do both pinned kinds. `POOL_UNLIMITED` lifts it. `previous` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_set_limit(
    kind: pool_kind,
    device: c_int,
    which: c_int,
    value: usize,
    previous: *mut usize,
) -> pool_status {
    guard(|| {
        let old = pool::set_limit(boundary::kind(kind)?, boundary::device(device), limit(which)?, value as u64)?;
        // SAFETY: the header's rules.
        if let Ok(previous) = unsafe { Out::new(previous, "previous") } {
            previous.set(old as usize);
        }
        Ok(())
    })
}

/// Reads a `POOL_LIMIT_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_get_limit(
    kind: pool_kind,
    device: c_int,
    which: c_int,
    value: *mut usize,
) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(value, "value")? };
        pool::limit(boundary::kind(kind)?, boundary::device(device), limit(which)?).map(|value| out.set(value as usize))
    })
}

/// Sets an option as its environment variable would: `pool_set_option("LIMIT", "8G")`. The name may have the prefix
/// `CUDAPOOL_`, and any letter case. It never loads the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_set_option(name: *const c_char, value: *const c_char) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { pool::set_option(&text(name, "name")?, &text(value, "value")?) })
}

/// Sets what is called when finishing frees, releasing and stitching could not save a request. It may free something and
/// ask for another try. NULL clears it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_set_oom_callback(callback: pool_oom_callback, user: *mut c_void) -> pool_status {
    let user = UserData(user);
    guard(|| {
        pool::set_out_of_memory_callback(callback.map(|callback| {
            // SAFETY: the header's rules.
            Arc::new(move |size: Bytes, kind: Kind, device| unsafe {
                callback(size as usize, kind as pool_kind, c_device(device), user.get()) != 0
            }) as _
        }));
        Ok(())
    })
}

/// Sets what is called for each allocation, free and failure, but for those that it makes itself. NULL clears it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_set_event_callback(callback: pool_event_callback, user: *mut c_void) -> pool_status {
    let user = UserData(user);
    let for_c = |event: &Event| pool_event_t {
        ptr: event.address as _,
        size: event.size as usize,
        stream: event.stream.map_or(std::ptr::null_mut(), |stream| stream.raw().cast()),
        name: c_label(event.tag.name),
        scope: c_label(event.tag.scope),
        action: event.action as c_int,
        kind: event.kind as pool_kind,
        device: c_device(event.device),
    };
    guard(|| {
        // SAFETY: the header's rules.
        pool::set_event_callback(
            callback.map(|callback| Arc::new(move |event: &Event| unsafe { callback(&for_c(event), user.get()) }) as _),
        );
        Ok(())
    })
}

/// With `CUDAPOOL_FREE=wait` or `fence`, call it before `cudaStreamBeginCapture`, so that other threads' frees do not
/// break the capture. It returns once no such free is in flight. Captures are counted for the whole process.
#[unsafe(no_mangle)]
pub extern "C" fn pool_capture_begin() -> pool_status {
    guard(|| {
        pool::capture_begin();
        Ok(())
    })
}

/// Call it after `cudaStreamEndCapture`, or after a capture has failed to begin.
#[unsafe(no_mangle)]
pub extern "C" fn pool_capture_end() -> pool_status {
    guard(pool::capture_end)
}

/// Says that a context uses other contexts' blocks, so that frees of memory that it can reach wait for it too.
/// NULL is the current one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_context_add(context: *mut CUctx_st) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| pool::add_context(unsafe { ContextHandle::from_raw(context.cast()) }))
}

/// Calls `end`, which resets or destroys `context`, or with NULL the primary context of `device`. Meanwhile no other
/// thread enters it on the pool's behalf, as a trim, a peer's free or the helper thread would. The pool then forgets the
/// memory that went with it. It returns the status that `end` returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_context_end(
    context: *mut CUctx_st,
    device: c_int,
    end: Option<unsafe extern "C" fn(user: *mut c_void) -> pool_status>,
    user: *mut c_void,
) -> pool_status {
    guard(|| {
        let end = end.ok_or_else(|| invalid("the argument `end` is NULL"))?;
        // SAFETY: the header's rules.
        let (context, end) = unsafe { (ContextHandle::from_raw(context.cast()), || end(user)) };
        match pool::end_context(context.map_or(Ending::Device(boundary::device(device)), Ending::Context), end) {
            POOL_SUCCESS => Ok(()),
            status => Err(Error::new(Code(status), format!("ending the context failed with status {status}"))),
        }
    })
}

/// Forgets at once the memory of contexts that were reset or destroyed, and gives back their idle pages.
/// Without this call the pool finds out at its next use.
#[unsafe(no_mangle)]
pub extern "C" fn pool_context_check() -> pool_status {
    guard(pool::check_contexts)
}

/// Lets kernels on `peer` use the pages of `device`, now and later. Segments follow `cudaDeviceEnablePeerAccess`.
#[unsafe(no_mangle)]
pub extern "C" fn pool_enable_peer_access(device: c_int, peer: c_int) -> pool_status {
    guard(|| pool::enable_peer_access(boundary::device(device), boundary::device(peer)))
}
