//! A block that has been taken from the pool, and a need for one.

use std::sync::Arc;

use super::heap::HeapId;
use super::index::{Home, Listing};
use crate::base::{Addr, Address, Kind, Size};
use crate::driver::StreamHandle;
use crate::pool::order::progress::PoolId;
use crate::pool::order::stream::Stream;
use crate::ranges::{Alignment, Lane, NodeId};
use crate::source::Source;

/// Frees adopted memory, given its address.
pub type Deleter = Box<dyn FnOnce(Address) + Send>;

pub enum Origin {
    /// Cut from a heap.
    Heap(HeapId, NodeId),
    /// Idle pages of the heap, mapped side by side at a second address.
    Stitched,
    /// A whole driver allocation, cached whole.
    Whole,
    /// A whole driver allocation that is never cached.
    Direct,
    /// Cut from a spill. Its source is the one that it stands in for.
    Spilled,
    /// Allocated elsewhere.
    Adopted(Deleter),
}

pub struct Block {
    pub pool: PoolId,
    pub source: Source,
    pub address: Addr,
    pub size: Size,
    pub origin: Origin,
}

impl Block {
    pub fn whole(pool: PoolId, source: Source, address: Addr, size: Size) -> Self {
        Self { pool, source, address, size, origin: Origin::Whole }
    }

    pub fn stitched(pool: PoolId, address: Addr, size: Size) -> Self {
        Self { pool, source: Source::Pages, address, size, origin: Origin::Stitched }
    }

    pub fn kind(&self) -> Kind {
        self.source.kind()
    }

    pub fn heap(&self) -> Option<HeapId> {
        if let Origin::Heap(heap, _) = self.origin { Some(heap) } else { None }
    }

    /// Whether the pool keeps it once it is freed.
    pub fn is_cached(&self) -> bool {
        matches!(self.origin, Origin::Heap(..) | Origin::Stitched | Origin::Whole)
    }

    pub fn is_spilled(&self) -> bool {
        matches!(self.origin, Origin::Spilled)
    }

    /// Whether the pool has laid out its memory. Any other block is what the driver, or another allocator, says it is.
    pub fn is_pooled(&self) -> bool {
        self.is_cached() || self.is_spilled()
    }

    pub fn is_pages(&self) -> bool {
        self.source == Source::Pages || self.is_spilled()
    }

    /// Mapped pages, and memory that is not the pool's to lose, outlive their context.
    pub fn survives_reset(&self) -> bool {
        self.source == Source::Pages || matches!(self.origin, Origin::Adopted(_))
    }

    /// Only blocks of a heap stand in the index.
    pub fn listing(&self) -> Option<Listing> {
        match self.origin {
            Origin::Heap(heap, node) => Some(Listing::new(self.address, self.size, Home::new(self.pool, heap), node)),
            _ => None,
        }
    }
}

/// A block for a need.
pub struct Obtained {
    pub block: Block,
    /// The driver had to be called for it.
    pub is_miss: bool,
}

impl Obtained {
    pub fn hit(block: Block) -> Self {
        Self { block, is_miss: false }
    }

    pub fn miss(block: Block) -> Self {
        Self { block, is_miss: true }
    }
}

/// A caller's request, in the pool's terms.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub source: Source,
    /// Already rounded to a block's size.
    pub size: Size,
    pub alignment: Alignment,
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
