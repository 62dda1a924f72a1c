//! The exported functions. Each takes its pointer arguments on the terms that cuda.h sets for it.

mod array;
mod context;
mod control;
mod copy;
mod device;
mod device_memory;
mod event;
mod graph;
mod green;
mod ipc;
mod library;
mod managed;
mod memory_pool;
mod memset;
mod pinned;
mod pointer;
mod stream;
mod virtual_memory;

use crate::context::device;
use crate::export::Export;
use crate::status::{Status, valid};

pub fn exports() -> impl Iterator<Item = &'static Export> {
    let tables = [
        array::EXPORTS,
        context::EXPORTS,
        copy::EXPORTS,
        device::EXPORTS,
        device_memory::EXPORTS,
        event::EXPORTS,
        graph::EXPORTS,
        green::EXPORTS,
        ipc::EXPORTS,
        library::EXPORTS,
        managed::EXPORTS,
        memory_pool::EXPORTS,
        memset::EXPORTS,
        pinned::EXPORTS,
        pointer::EXPORTS,
        stream::EXPORTS,
        virtual_memory::EXPORTS,
    ];
    tables.into_iter().flatten().copied()
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    const DEVICE: u32 = 1;
    const HOST: u32 = 2;
    const HOST_NUMA: u32 = 3;

    fn device(self) -> Status<usize> {
        valid(self.kind == Location::DEVICE).and(device(self.id))
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
struct Grant {
    location: Location,
    flags: u32,
}

impl Grant {
    /// Checks them, and gives each one's device and flags.
    ///
    /// # Safety
    /// `grants` is NULL or points at `count` of them.
    unsafe fn read(grants: *const Grant, count: usize) -> Status<Vec<(usize, u32)>> {
        valid(!grants.is_null() && count > 0)?;
        // SAFETY: the caller's promise.
        let grants = unsafe { std::slice::from_raw_parts(grants, count) };
        let checked = |grant: &Grant| {
            valid(matches!(grant.flags, 0 | 1 | 3))?;
            Ok((grant.location.device()?, grant.flags))
        };
        grants.iter().map(checked).collect()
    }
}
