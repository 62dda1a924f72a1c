//! An allocation or a mapping: what lies behind a range of addresses.

use std::sync::Arc;

use super::{Charge, Chunk, Physical};
use crate::context::Context;
use crate::driver::{Handle, new_id};
use crate::order::Clock;
use crate::range_map::RangeMap;
use crate::settings::MAX_DEVICES;
use crate::stream::Stream;

pub struct Region {
    pub start: u64,
    /// As it was asked for, not rounded.
    pub size: u64,
    pub id: u64,
    pub device: usize,
    /// The context that it dies with. Mappings and stream-ordered allocations have none.
    pub owner: Option<Context>,
    pub kind: Kind,
    pub physical: Arc<Physical>,
    /// For pinned memory, which is counted by the page and not by its backing.
    pub _charge: Option<Charge>,
    /// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`: copies and memsets without a stream wait until they have finished.
    pub sync_memops: bool,
    /// The work that goes through these addresses.
    pub users: Clock,
}

pub enum Kind {
    Device,
    /// One that was made during a capture has no pool, and is `in_graph` until a capture frees it.
    StreamOrdered {
        pool: Option<Handle>,
        in_graph: bool,
    },
    /// `access` holds each device's `CUmemAccess_flags`.
    Mapped {
        handle: Handle,
        chunk: Arc<Chunk>,
        access: [u32; MAX_DEVICES],
    },
    Imported {
        opens: u32,
    },
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
    /// `attached`: the only stream that may use it.
    Managed {
        advice: RangeMap<Advice>,
        attached: Option<Stream>,
    },
}

/// What a page of managed memory was told. Locations are device numbers, or -1 for the host.
#[derive(Clone, Default)]
pub struct Advice {
    pub read_mostly: bool,
    pub preferred: Option<i32>,
    pub accessed_by: Vec<i32>,
    pub last_prefetch: Option<i32>,
}

impl Region {
    /// A region with fresh device memory behind it.
    pub fn new(start: u64, size: u64, device: usize, kind: Kind) -> Region {
        let (physical, users) = Default::default();
        let sync_memops = matches!(kind, Kind::Managed { .. });
        Region { start, size, id: new_id(), device, owner: None, kind, physical, _charge: None, sync_memops, users }
    }

    pub fn owned_by(context: Context, start: u64, size: u64, kind: Kind) -> Region {
        Region { owner: Some(context.owner()), ..Region::new(start, size, context.device, kind) }
    }

    pub fn end(&self) -> u64 {
        self.start + self.size
    }

    pub fn pool(&self) -> Option<Handle> {
        if let Kind::StreamOrdered { pool, .. } = self.kind { pool } else { None }
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.kind, Kind::Pinned { .. } | Kind::Registered { .. })
    }

    pub fn is_host_page(&self) -> bool {
        matches!(&self.kind, Kind::Mapped { chunk, .. } if chunk.is_on_host)
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.kind, Kind::Managed { .. })
    }

    pub fn is_mapped(&self) -> bool {
        matches!(self.kind, Kind::Mapped { .. })
    }

    /// Whether the host can touch it.
    pub fn is_on_host(&self) -> bool {
        self.is_pinned() || self.is_managed()
    }
}
