//! The address space, and all memory in it.

mod capacity;
mod contents;
mod host;
mod physical;
mod region;
mod space;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub use capacity::{Charge, used_on};
use contents::Contents;
pub use host::HostBytes;
pub use physical::{Physical, Span, copy, fill, snapshot};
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
/// Allocations up to this size share blocks.
const LARGEST_SMALL: u64 = 1 << 20;
/// Linux leaves this range alone, so the host faults on a device address, and reserving one costs nothing.
pub const DEVICE_ADDRESSES: Range<u64> = 0x3000_0000_0000..0x5000_0000_0000;

/// What `cuMemCreate` made.
pub struct Chunk {
    pub size: u64,
    pub device: usize,
    pub physical: Arc<Physical>,
    pub charge: Arc<Charge>,
    pub references: u32,
}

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
    pub chunks: BTreeMap<Handle, Chunk>,
    pub arrays: BTreeMap<Handle, Array>,
    /// Pairs of context ids: the first may reach the second's allocations.
    pub peers: BTreeSet<(u64, u64)>,
    pub addresses: Space,
    /// The room left in shared blocks, by context id, or by 0 for stream-ordered allocations, and by device.
    small_room: BTreeMap<(u64, usize), Space>,
    shared_blocks: BTreeMap<u64, Charge>,
}

impl Default for Memory {
    fn default() -> Memory {
        let mut addresses = Space::new(u64::MAX);
        addresses.give(DEVICE_ADDRESSES);
        let (regions, reservations, chunks, arrays, peers, small_room, shared_blocks) = Default::default();
        Memory { regions, reservations, chunks, arrays, peers, addresses, small_room, shared_blocks }
    }
}

pub fn round_up(size: u64, unit: u64) -> Status<u64> {
    size.checked_next_multiple_of(unit).ok_or(Error::OUT_OF_MEMORY)
}

fn small_room_key(region: &Region) -> (u64, usize) {
    (region.owner.map_or(0, |owner| owner.id), region.device)
}

impl Memory {
    pub fn insert(&mut self, region: Region) -> u64 {
        let start = region.start;
        self.regions.insert(start, region);
        start
    }

    /// Finds device memory and an address for `region`, and adds it.
    pub fn allocate(&mut self, mut region: Region) -> Status<u64> {
        if region.size > LARGEST_SMALL {
            let (start, charge) = self.take_blocks(region.device, region.size)?;
            (region.start, region.charge) = (start, Some(Arc::new(charge)));
            return Ok(self.insert(region));
        }
        let (key, size) = (small_room_key(&region), region.size.next_multiple_of(ALIGNMENT));
        region.start = match self.small_room.get_mut(&key).and_then(|room| room.take(size, ALIGNMENT)) {
            Some(start) => start,
            None => {
                let (block, charge) = self.take_blocks(region.device, BLOCK)?;
                self.shared_blocks.insert(block, charge);
                self.small_room.entry(key).or_insert_with(|| Space::new(BLOCK)).give(block + size..block + BLOCK);
                block
            }
        };
        Ok(self.insert(region))
    }

    fn take_blocks(&mut self, device: usize, size: u64) -> Status<(u64, Charge)> {
        let size = round_up(size, BLOCK)?;
        let charge = Charge::on_device(device, size)?;
        Ok((self.addresses.take(size, BLOCK).ok_or(Error::OUT_OF_MEMORY)?, charge))
    }

    /// Removes the region that starts at `address`, if it is `wanted`. It must go to [`Self::release`] next.
    pub fn take(&mut self, address: u64, wanted: impl Fn(&Region) -> bool) -> Option<Region> {
        self.regions.get(&address).filter(|region| wanted(region))?;
        self.regions.remove(&address)
    }

    /// Makes a removed region's addresses and capacity free again.
    pub fn release(&mut self, region: Region) {
        let allocated = matches!(region.kind, Kind::Device { .. } | Kind::StreamOrdered { .. });
        if allocated && region.size <= LARGEST_SMALL {
            self.release_small(&region);
        } else if allocated || matches!(region.kind, Kind::Imported { .. }) {
            self.addresses.give(region.start..region.end().next_multiple_of(BLOCK));
        }
    }

    fn release_small(&mut self, region: &Region) {
        let (key, block) = (small_room_key(region), region.start - region.start % BLOCK);
        let room = self.small_room.entry(key).or_insert_with(|| Space::new(BLOCK));
        room.give(region.start..region.end().next_multiple_of(ALIGNMENT));
        if room.take_at(block, BLOCK).is_some() {
            self.shared_blocks.remove(&block);
            self.addresses.give(block..block + BLOCK);
        }
        if room.is_empty() {
            self.small_room.remove(&key);
        }
    }

    pub fn drop_context(&mut self, context: Context) {
        let regions = std::mem::take(&mut self.regions).into_iter();
        let (owned, kept): (BTreeMap<_, _>, _) = regions.partition(|(_, region)| region.owner == Some(context));
        self.regions = kept;
        owned.into_values().for_each(|region| self.release(region));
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
        match (&region.kind, region.owner) {
            (Kind::Mapped { access: flags, .. }, _) => {
                flags[context.device] & if access == Access::Write { 2 } else { 1 } != 0
            }
            _ if region.is_on_host() => true,
            (_, Some(owner)) => owner == context || self.peers.contains(&(context.id, owner.id)),
            (_, None) => region.device == context.device,
        }
    }
}
