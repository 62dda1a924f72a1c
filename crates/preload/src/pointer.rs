//! Questions about a pointer. Each gets the answer that the driver would give if the block were an allocation of its own.
//!
//! The driver answers first, so that it judges the arguments, and what it said of the segment or page is then corrected.
//! Every function here is unsafe for the reason that its CUDA twin is: the other arguments must be null or valid.

use std::ffi::{c_int, c_uint};

use crate::cuda::{self, Ptr, SUCCESS, Status};
use crate::driver;
use crate::memory_pool::calls::access;
use crate::pool::{Pointee, Pool};

/// The driver maps memory in pieces of this size.
const PAGE: usize = 2 << 20;

enum Subject {
    Foreign,
    /// Freed, or never handed out.
    Vacant,
    Block(&'static Pool, Pointee),
}

impl Subject {
    fn at(ptr: Ptr) -> Self {
        let Some(pool) = Pool::get() else { return Self::Foreign };
        match pool.describe(ptr) {
            Pointee { what: Pointee::FOREIGN, .. } => Self::Foreign,
            Pointee { what: Pointee::VACANT, .. } => Self::Vacant,
            block => Self::Block(pool, block),
        }
    }

    /// What to ask the driver about.
    fn pointer(&self, ptr: Ptr) -> Ptr {
        if matches!(self, Self::Vacant) { unknown() } else { ptr }
    }
}

/// An address that is not CUDA's.
fn unknown() -> Ptr {
    static BYTE: u8 = 0;
    (&raw const BYTE).cast_mut().cast()
}

/// Pages refuse some calls that `cuMemAlloc`'s memory takes, and take some that it refuses.
fn like_a_segment(block: &Pointee, ptr: Ptr) -> Ptr {
    if block.is_pages != 0 && !block.stand_in.is_null() { block.stand_in } else { ptr }
}

/// The driver would call a spilled block the host's memory, so it is asked about device memory instead.
fn like_device_memory(block: &Pointee, ptr: Ptr) -> Ptr {
    if block.is_spilled != 0 { like_a_segment(block, ptr) } else { ptr }
}

/// For a call whose answer is the same for a whole segment.
pub fn about_kind(driver: impl Fn(Ptr) -> Status, ptr: Ptr) -> Status {
    driver(match Subject::at(ptr) {
        Subject::Block(_, block) => like_a_segment(&block, ptr),
        other => other.pointer(ptr),
    })
}

pub unsafe fn range(driver: impl Fn(Ptr) -> Status, base: *mut Ptr, size: *mut usize, ptr: Ptr) -> Status {
    let subject = Subject::at(ptr);
    let status = driver(subject.pointer(ptr));
    if let (SUCCESS, Subject::Block(_, block)) = (status, subject) {
        // SAFETY: the driver has just written to each that is not null.
        let (base, size) = unsafe { (base.as_mut(), size.as_mut()) };
        base.into_iter().for_each(|base| *base = block.base);
        size.into_iter().for_each(|size| *size = block.size);
    }
    status
}

pub unsafe fn attribute(driver: impl Fn(Ptr) -> Status, out: Ptr, which: c_int, ptr: Ptr) -> Status {
    let (pool, block) = match Subject::at(ptr) {
        Subject::Block(pool, block) => (pool, block),
        other => return driver(other.pointer(ptr)),
    };
    match driver(if which == cuda::P2P_TOKENS { like_a_segment(&block, ptr) } else { like_device_memory(&block, ptr) })
    {
        // The driver turns this on for whatever gives out tokens.
        SUCCESS if which == cuda::P2P_TOKENS => note_sync_memops(pool, &block, true),
        // SAFETY: the driver has just written there.
        SUCCESS => unsafe { correct(pool, &block, ptr, which, out) },
        status => status,
    }
}

pub unsafe fn attributes(
    driver: impl Fn(Ptr) -> Status,
    count: c_uint,
    which: *const c_int,
    outs: *const Ptr,
    ptr: Ptr,
) -> Status {
    let subject = Subject::at(ptr);
    let status = driver(match &subject {
        Subject::Block(_, block) => like_device_memory(block, ptr),
        other => other.pointer(ptr),
    });
    if status != SUCCESS {
        return status;
    }
    // SAFETY: the driver has just read both lists, and written each answer.
    let answers = (0..count as usize).map(|index| unsafe { (*which.add(index), *outs.add(index)) });
    for (which, out) in answers.filter(|(_, out)| !out.is_null()) {
        // SAFETY: as above.
        unsafe {
            match &subject {
                // A block that another thread frees meanwhile keeps the driver's answer.
                Subject::Block(pool, block) => _ = correct(pool, block, ptr, which, out),
                // The driver takes any address that it does not know for the host's.
                Subject::Vacant
                    if matches!(which, cuda::HOST_POINTER | cuda::DEVICE_POINTER)
                        && out.cast::<Ptr>().read_unaligned() == unknown() =>
                {
                    out.cast::<Ptr>().write_unaligned(ptr)
                }
                _ => {}
            }
        }
    }
    SUCCESS
}

/// # Safety
/// `out` has room for the attribute.
unsafe fn correct(pool: &Pool, block: &Pointee, ptr: Ptr, which: c_int, out: Ptr) -> Status {
    // SAFETY: each arm writes the width that its attribute has.
    let (word, flag) = unsafe {
        (
            |value: usize| out.cast::<usize>().write_unaligned(value),
            |value: c_int| out.cast::<c_int>().write_unaligned(value),
        )
    };
    let (start, is_pages) = (block.base.addr(), block.is_pages != 0);
    let mapping = start - start % PAGE..(start + block.size).next_multiple_of(PAGE);
    if let Some(ledger) = block.ledger() {
        match which {
            cuda::MEMORY_POOL => word(ledger.handle().0),
            cuda::POINTER_CONTEXT => word(0),
            cuda::IS_LEGACY_IPC_CAPABLE | cuda::IS_RDMA_CAPABLE => flag(0),
            cuda::ACCESS_FLAGS => _ = driver::current_device().and_then(|device| access(ledger, device)).map(flag),
            _ => {}
        }
    }
    let is_like_malloc = is_pages && block.ledger().is_none();
    match which {
        cuda::RANGE_START => word(start),
        cuda::RANGE_SIZE => word(block.size),
        cuda::MAPPING_START => word(mapping.start),
        cuda::MAPPING_SIZE => word(mapping.len()),
        cuda::SYNC_MEMOPS => flag(block.sync_memops),
        cuda::BUFFER_ID => {
            let mut id = 0;
            let status = (pool.hook_buffer_id)(block.base, &mut id);
            word(id as usize);
            return status;
        }
        // SAFETY: the driver has just written a pointer there.
        cuda::DEVICE_POINTER if unsafe { out.cast::<Ptr>().read_unaligned() } == like_device_memory(block, ptr) => {
            word(ptr.addr())
        }
        cuda::IS_RDMA_CAPABLE if block.is_spilled != 0 => flag(0),
        cuda::IS_LEGACY_IPC_CAPABLE if block.is_spilled != 0 && block.is_imported != 0 => flag(0),
        cuda::POINTER_CONTEXT if is_like_malloc => word(block.context.addr()),
        cuda::IS_LEGACY_IPC_CAPABLE if is_like_malloc && block.is_imported == 0 => flag(1),
        cuda::ACCESS_FLAGS if is_pages && driver::current_context_id().is_err() => flag(cuda::READ_WRITE),
        cuda::ALLOWED_HANDLE_TYPES if is_pages => word(0),
        _ => {}
    }
    SUCCESS
}

/// The driver has one flag for a whole segment. It is only ever turned on, which merely makes the neighbours' copies
/// synchronous too.
pub unsafe fn set_attribute(driver: impl Fn(Ptr) -> Status, value: *const c_uint, which: c_int, ptr: Ptr) -> Status {
    // SAFETY: passed on from the caller.
    let is_on = which == cuda::SYNC_MEMOPS && unsafe { value.as_ref() }.is_some_and(|&value| value != 0);
    let (pool, block) = match Subject::at(ptr) {
        Subject::Block(pool, block) if !block.stand_in.is_null() => (pool, block),
        other => return driver(other.pointer(ptr)),
    };
    match driver(if is_on { like_a_segment(&block, ptr) } else { block.stand_in }) {
        SUCCESS if which == cuda::SYNC_MEMOPS => note_sync_memops(pool, &block, is_on),
        status => status,
    }
}

fn note_sync_memops(pool: &Pool, block: &Pointee, is_on: bool) -> Status {
    if is_on && block.is_pages != 0 {
        // Mapped memory has no such flag, but its context has.
        // SAFETY: a live block's context is live.
        let status = unsafe { driver::add_context_flags(block.context, cuda::CONTEXT_SYNC_MEMOPS) };
        if status != SUCCESS {
            return cuda::NOT_SUPPORTED;
        }
    }
    (pool.hook_note_sync_memops)(block.base, is_on.into())
}
