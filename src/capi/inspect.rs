//! Statistics, queries, names and scopes.

use std::ffi::{c_char, c_int, c_void};

use super::boundary::{self, Out, c_device, c_label, guard, text};
use super::types::*;
use crate::base::Address;
use crate::observe::{Stats, Usage};
use crate::pool;

impl From<Stats> for pool_stats_t {
    fn from(stats: Stats) -> Self {
        macro_rules! copy {
            ($($field:ident)*) => { Self { $($field: stats.$field,)* reserved: Default::default() } };
        }
        copy!(active_bytes peak_active_bytes held_bytes peak_held_bytes allocations frees driver_allocations driver_frees
            cached_bytes peak_cached_bytes hits misses failures page_moves graph_bytes unpooled_bytes peak_unpooled_bytes
            spilled_bytes peak_spilled_bytes host_page_bytes host_pages_made)
    }
}

/// The figures of a device's own memory: device memory and arrays. It is cheap, and makes no context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_stats(device: c_int, out: *mut pool_stats_t) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(out, "out")? };
        pool::stats(boundary::device(device)).map(|stats| out.set(stats.into()))
    })
}

/// The figures of one kind. `device` is ignored for pinned and system memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_kind_stats(kind: pool_kind, device: c_int, out: *mut pool_stats_t) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(out, "out")? };
        pool::kind_stats(boundary::kind(kind)?, boundary::device(device)).map(|stats| out.set(stats.into()))
    })
}

/// Starts the peaks of a device, or of `POOL_HOST`, afresh from the current figures.
#[unsafe(no_mangle)]
pub extern "C" fn pool_reset_peaks(device: c_int) -> pool_status {
    guard(|| pool::reset_peaks(boundary::place(device)))
}

/// How much of a device's own memory a trim would give back. Gaps in partly live segments and pages do not count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_releasable(device: c_int, bytes: *mut usize) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(bytes, "bytes")? };
        pool::releasable(boundary::device(device)).map(|bytes| out.set(bytes as usize))
    })
}

/// Describes the live block around `ptr`, which may point anywhere inside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_query(ptr: *const c_void, out: *mut pool_block_t) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(out, "out")? };
        let block = pool::query(ptr as Address)?;
        out.set(pool_block_t {
            base: block.address as _,
            size: block.size as usize,
            segment: block.segment.unwrap_or(0) as _,
            name: c_label(block.tag.name),
            scope: c_label(block.tag.scope),
            kind: block.kind as pool_kind,
            device: c_device(block.device),
            reserved: Default::default(),
        });
        Ok(())
    })
}

/// The kind of the pool's memory at this address or array handle, live or cached; `POOL_KIND_NONE` if it is not the
/// pool's. It tells whose free a pointer must go to, and never loads the driver.
#[unsafe(no_mangle)]
pub extern "C" fn pool_kind_of(ptr: *const c_void) -> pool_kind {
    let mut kind = POOL_KIND_NONE;
    guard(|| {
        kind = pool::kind_of(ptr as Address).map_or(POOL_KIND_NONE, |kind| kind as pool_kind);
        Ok(())
    });
    kind
}

/// Opens a scope on this thread, inside the one that is open. It takes all that the thread allocates until its pop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_scope_push(name: *const c_char) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| pool::push_scope(&unsafe { text(name, "name")? }))
}

/// Closes this thread's innermost scope.
#[unsafe(no_mangle)]
pub extern "C" fn pool_scope_pop() -> pool_status {
    guard(pool::pop_scope)
}

pub(super) fn usage(label: *const c_char, usage: Usage) -> pool_usage_t {
    pool_usage_t { label, bytes: usage.bytes, peak_bytes: usage.peak_bytes, blocks: usage.blocks }
}

/// The live blocks of this name, of all kinds. An unknown name gives zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_name_usage(name: *const c_char, out: *mut pool_usage_t) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        text(name, "name")
            .and_then(|text| Out::new(out, "out").map(|out| out.set(usage(name, pool::name_usage(&text)))))
    })
}

/// The live blocks of a scope, such as "model/optimizer", and of the scopes inside it. An unknown path gives zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_scope_usage(path: *const c_char, out: *mut pool_usage_t) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        text(path, "path")
            .and_then(|text| Out::new(out, "out").map(|out| out.set(usage(path, pool::scope_usage(&text)))))
    })
}

/// Says where a device's memory is. `each_scope`, if not NULL, is called for each top scope there, largest first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_breakdown(
    device: c_int,
    out: *mut pool_breakdown_t,
    each_scope: pool_usage_callback,
    user: *mut c_void,
) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(out, "out")? };
        let parts = pool::breakdown(boundary::device(device))?;
        out.set(pool_breakdown_t {
            total_bytes: parts.total_bytes,
            active_bytes: parts.active_bytes,
            unscoped_bytes: parts.unscoped_bytes,
            cached_bytes: parts.cached_bytes,
            gap_bytes: parts.gap_bytes,
            other_bytes: parts.other_bytes,
            free_bytes: parts.free_bytes,
            graph_bytes: parts.graph_bytes,
            unpooled_bytes: parts.unpooled_bytes,
            reserved: Default::default(),
        });
        for (&(label, held), callback) in parts.top_scopes.iter().zip(each_scope.into_iter().cycle()) {
            // SAFETY: the header's rules.
            unsafe { callback(&usage(c_label(Some(label)), held), user) };
        }
        Ok(())
    })
}
