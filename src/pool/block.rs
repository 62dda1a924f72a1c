//! A block that has been taken from the pool, and a need for one.

use std::sync::Arc;

use super::Pool;
use super::heap::HeapId;
use super::index::{Home, Listing};
use super::stream::Stream;
use crate::base::{Address, Bytes, Device, Kind};
use crate::driver::StreamHandle;
use crate::ranges::{Lane, NodeId};
use crate::source::Source;

/// Frees adopted memory, given its address.
pub type Deleter = Box<dyn FnOnce(Address) + Send>;

pub(super) enum Origin {
    /// Cut from a heap.
    Heap(HeapId, NodeId),
    /// Idle pages of the heap, mapped side by side at a second address.
    Stitched,
    /// A whole driver allocation, cached whole.
    Whole,
    /// A whole driver allocation that is never cached.
    Direct,
    /// Allocated elsewhere.
    Adopted(Deleter),
}

pub(super) struct Block {
    pub pool: &'static Pool,
    pub source: Source,
    pub address: Address,
    pub size: Bytes,
    pub origin: Origin,
}

impl Block {
    pub fn kind(&self) -> Kind {
        self.source.kind()
    }

    /// `None` for the host's kinds.
    pub fn device(&self) -> Option<Device> {
        self.pool.account(self.kind()).device()
    }

    /// Whether the pool keeps it once it is freed.
    pub fn is_cached(&self) -> bool {
        matches!(self.origin, Origin::Heap(..) | Origin::Stitched | Origin::Whole)
    }

    /// Only blocks of a heap stand in the index.
    pub fn listing(&self) -> Option<Listing> {
        match self.origin {
            Origin::Heap(heap, node) => {
                Some(Listing::new(self.address, self.size, Home::new(self.pool.id, heap), node))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Need<'a> {
    pub source: Source,
    /// Already rounded to a block's size.
    pub size: Bytes,
    /// It must be a driver allocation of its own.
    pub whole: bool,
    /// The stream whose pending memory will do. Without one, only finished memory does.
    pub stream: Option<(&'a Arc<Stream>, StreamHandle)>,
    /// The call is part of a graph capture.
    pub capturing: bool,
    /// The debug mode will watch the block.
    pub watched: bool,
}

impl Need<'_> {
    pub fn kind(&self) -> Kind {
        self.source.kind()
    }

    pub fn lane(&self) -> Lane {
        self.stream.map_or(Lane::CLEAN, |(stream, _)| stream.lane)
    }

    pub fn heap(&self) -> Option<HeapId> {
        (!self.whole).then(|| HeapId::of(self.source, self.size))
    }
}
