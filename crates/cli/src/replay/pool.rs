//! The library's C interface, in the terms of a trace.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::zeroed;
use std::ptr::{NonNull, null_mut};

use anyhow::{Result, ensure};
use cudapool::capi::*;

use super::driver::Stream;
use crate::trace::{Budget, Kind};

/// A live block of the pool.
pub struct Granted(NonNull<c_void>);

/// A block, nothing for zero bytes, or the pool's words for running out of memory.
pub type Outcome = Result<Option<Granted>, String>;

pub fn set_option(name: &str, value: &str) -> Result<()> {
    let (name, value) = (CString::new(name)?, CString::new(value)?);
    // SAFETY: both are C strings that outlive the call.
    check(unsafe { pool_set_option(name.as_ptr(), value.as_ptr()) })
}

/// A trace does not hold an array's shape, so an array is played as device memory of its size.
pub fn allocate(kind: Kind, size: u64, stream: Option<Stream>) -> Result<Outcome> {
    let (mut pointer, size) = (null_mut(), size.try_into()?);
    // SAFETY: the pointer is to a live variable, and the stream is live or the default one.
    let status = unsafe {
        match kind {
            Kind::Device | Kind::Array => pool_malloc_async(&mut pointer, size, stream.unwrap_or_default().cast()),
            Kind::Managed => pool_malloc_managed(&mut pointer, size),
            Kind::Pinned => pool_malloc_host(&mut pointer, size),
            Kind::WriteCombined => pool_malloc_write_combined(&mut pointer, size),
            Kind::System => pool_malloc_system(&mut pointer, size),
        }
    };
    if status == POOL_ERROR_OUT_OF_MEMORY {
        return Ok(Err(last_error()));
    }
    check(status)?;
    Ok(Ok(NonNull::new(pointer).map(Granted)))
}

pub fn free(Granted(pointer): Granted, stream: Option<Stream>) -> Result<()> {
    // SAFETY: the block is live and nothing uses it, and the stream is live or the default one.
    check(unsafe {
        match stream {
            Some(stream) => pool_free_async(pointer.as_ptr(), stream.cast()),
            None => pool_free(pointer.as_ptr()),
        }
    })
}

/// The library keeps its figures by kind. Of these, `peak_held_bytes` is the largest of one kind; the rest are sums.
#[derive(Default)]
pub struct Figures {
    pub held_bytes: u64,
    pub peak_held_bytes: u64,
    pub driver_allocations: u64,
    pub page_moves: u64,
    pub peak_spilled_bytes: u64,
}

pub fn figures(budget: Budget) -> Result<Figures> {
    let ((kinds, device), mut figures) = (locate(budget), Figures::default());
    for &kind in kinds {
        // SAFETY: the struct is all integers.
        let mut stats: pool_stats_t = unsafe { zeroed() };
        // SAFETY: the pointer is to a live variable.
        check(unsafe { pool_kind_stats(kind, device, &mut stats) })?;
        figures.held_bytes += stats.held_bytes;
        figures.peak_held_bytes = figures.peak_held_bytes.max(stats.peak_held_bytes);
        figures.driver_allocations += stats.driver_allocations;
        figures.page_moves += stats.page_moves;
        figures.peak_spilled_bytes += stats.peak_spilled_bytes;
    }
    Ok(figures)
}

pub fn limit(budget: Budget) -> Result<Option<u64>> {
    let ((kinds, device), mut limit) = (locate(budget), 0);
    // SAFETY: the pointer is to a live variable.
    check(unsafe { pool_get_limit(kinds[0], device, POOL_LIMIT_HELD, &mut limit) })?;
    Ok((limit != usize::MAX).then_some(limit as u64))
}

/// The kinds that a replay takes from a budget, and their device.
fn locate(budget: Budget) -> (&'static [pool_kind], c_int) {
    match budget {
        Budget::Device(device) => (&[POOL_KIND_DEVICE, POOL_KIND_MANAGED], device.into()),
        Budget::Pinned => (&[POOL_KIND_PINNED, POOL_KIND_WRITE_COMBINED], POOL_HOST),
        Budget::System => (&[POOL_KIND_SYSTEM], POOL_HOST),
    }
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == POOL_SUCCESS, "{}", last_error());
    Ok(())
}

fn last_error() -> String {
    // SAFETY: the library returns a C string that lasts until this thread's next failure.
    unsafe { CStr::from_ptr(pool_last_error()) }.to_string_lossy().into_owned()
}
