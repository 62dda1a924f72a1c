//! The exported functions. Each takes its pointer arguments on the terms that cuda.h sets for it.

mod array;
mod context;
mod control;
mod copy;
mod device;
mod device_memory;
mod event;
mod graph;
mod ipc;
mod library;
mod managed;
mod memset;
mod pinned;
mod pointer;
mod stream;
mod virtual_memory;

use crate::export::Export;

pub fn exports() -> impl Iterator<Item = &'static Export> {
    let tables = [
        array::EXPORTS,
        context::EXPORTS,
        copy::EXPORTS,
        device::EXPORTS,
        device_memory::EXPORTS,
        event::EXPORTS,
        graph::EXPORTS,
        ipc::EXPORTS,
        library::EXPORTS,
        managed::EXPORTS,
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
}
