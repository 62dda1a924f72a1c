//! The address space, and all memory in it.

mod backing;
mod capacity;
mod card;
mod chunk;
mod contents;
mod host;
mod physical;
mod pools;
mod region;
mod space;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use backing::Backings;
pub use backing::Sharing;
pub use capacity::{Charge, free_on, used_on};
pub use card::{Card, uuid};
pub use chunk::{Chunk, FILE_DESCRIPTOR};
use contents::Contents;
pub use host::{HostBytes, new_file};
pub use physical::{Physical, Span, copy, fill, snapshot};
pub use pools::{Pool, Pools};
pub use region::{Advice, Kind, Region};
use space::Space;

use crate::context::Context;
use crate::driver::Handle;
use crate::order::Access;
use crate::status::{Error, Status};

/// The unit in which a device gives out memory.
pub const BLOCK: u64 = 2 << 20;
pub const ALIGNMENT: u64 = 512;
pub const HOST_PAGE: u64 = 4096;
/// Linux leaves this range alone, so the host faults on a device address, and reserving one costs nothing.
pub const DEVICE_ADDRESSES: Range<u64> = 0x3000_0000_0000..0x5000_0000_0000;

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ArrayShape {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

pub struct Array {
    pub shape: ArrayShape,
    pub row_bytes: u64,
    pub owner: Context,
    pub physical: Arc<Physical>,
    pub _charge: Charge,
}

pub struct Memory {
    /// By start.
    pub regions: BTreeMap<u64, Region>,
    /// The size of each reservation, by start.
    pub reservations: BTreeMap<u64, u64>,
    /// Each with the number of references to its handle.
    pub chunks: BTreeMap<Handle, (Arc<Chunk>, u32)>,
    pub arrays: BTreeMap<Handle, Array>,
    /// Pairs of context ids: the first may reach the second's allocations.
    pub peers: BTreeSet<(u64, u64)>,
    pub addresses: Space,
    pub backings: Backings,
    pub pools: Pools,
}

impl Default for Memory {
    fn default() -> Memory {
        let mut addresses = Space::new(u64::MAX);
        addresses.give(DEVICE_ADDRESSES);
        let (regions, reservations, chunks, arrays, peers, backings, pools) = Default::default();
        Memory { regions, reservations, chunks, arrays, peers, addresses, backings, pools }
    }
}

pub fn round_up(size: u64, unit: u64) -> Status<u64> {
    size.checked_next_multiple_of(unit).ok_or(Error::OUT_OF_MEMORY)
}

impl Memory {
    pub fn insert(&mut self, region: Region) -> u64 {
        let start = region.start;
        self.regions.insert(start, region);
        start
    }

    /// Removes the region that starts at `address`, if it is `wanted`. It must go to [`Self::release`] next.
    pub fn take(&mut self, address: u64, wanted: impl Fn(&Region) -> bool) -> Option<Region> {
        self.regions.get(&address).filter(|region| wanted(region))?;
        self.regions.remove(&address)
    }

    pub fn drop_context(&mut self, context: Context) {
        let owned = self.regions.values().filter(|region| region.owner == Some(context));
        for start in owned.map(|region| region.start).collect::<Vec<_>>() {
            self.regions.remove(&start).into_iter().for_each(|region| self.release(region));
        }
        self.arrays.retain(|_, array| array.owner != context);
        self.peers.retain(|(from, to)| *from != context.id && *to != context.id);
    }

    pub fn find(&self, address: u64) -> Option<&Region> {
        self.overlapping(address..address.checked_add(1)?)
    }

    pub fn find_mut(&mut self, address: u64) -> Option<&mut Region> {
        self.regions.range_mut(..=address).next_back().map(|(_, region)| region).filter(|region| region.end() > address)
    }

    /// Some region that has a byte in `range`.
    pub fn overlapping(&self, range: Range<u64>) -> Option<&Region> {
        self.regions
            .range(..range.end)
            .next_back()
            .map(|(_, region)| region)
            .filter(|region| region.end() > range.start)
    }

    pub fn reservation_around(&self, address: u64) -> Option<Range<u64>> {
        let (start, size) = self.reservations.range(..=address).next_back()?;
        Some(*start..start + size).filter(|range| range.contains(&address))
    }

    /// Whether a kernel in `context` can make this access.
    pub fn reaches(&self, context: Context, region: &Region, access: Access) -> bool {
        let allows = |flags: u32| flags & if access == Access::Write { 2 } else { 1 } != 0;
        let context = context.owner();
        match (&region.kind, region.owner) {
            (Kind::Mapped { access: flags, .. }, _) => allows(flags[context.device]),
            _ if region.is_on_host() => true,
            (_, Some(owner)) => owner == context || self.peers.contains(&(context.id, owner.id)),
            _ if region.device == context.device => true,
            _ => region.pool().is_some_and(|pool| allows(self.pools.of_allocation(pool).access[context.device])),
        }
    }
}
