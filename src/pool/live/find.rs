//! From an address to the pool's memory there.

use super::details::{self, Details, Table};
use crate::base::{Addr, Address, Bytes, Device, Error, Kind, Result, Size, invalid};
use crate::driver::OrCount;
use crate::observe::{LastingTag, Tag};
use crate::pool::registry::accounts::device_of;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::{pool_by_id, pools};
use crate::pool::store::block::{Block, Origin};
use crate::pool::store::heap::HeapId;
use crate::pool::store::index::{self, Home, Listing};
use crate::source::Source;

/// A live block.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct BlockInfo {
    /// Its start.
    pub address: Address,
    /// At least what was asked for.
    pub size: Bytes,
    /// The start of the driver allocation around it; `None` for pages.
    pub segment: Option<Address>,
    /// What it is made of.
    pub kind: Kind,
    /// `None` for the host's kinds.
    pub device: Option<Device>,
    /// Its name and scope.
    pub tag: LastingTag,
}

impl BlockInfo {
    fn new(block: &Block, address: Addr, size: Size, tag: &Tag) -> Self {
        let segment = match block.origin {
            _ if block.is_pages() => None,
            Origin::Heap(heap, _) => pool_by_id(block.pool).lock().heaps()[heap].extent_around(address).map(|it| it.0),
            _ => Some(block.address),
        };
        let (segment, kind, device) = (segment.map(|start| start.0), block.kind(), device_of(block));
        Self { address: address.0, size: size.0, segment, kind, device, tag: tag.lasting() }
    }
}

/// The pool and source of the live block that starts at `address`.
pub fn owner(address: Addr) -> Option<(&'static Pool, Source)> {
    match index::find(address).map(|listing| listing.entry.home()) {
        Some(home) => Some((pool_by_id(home.pool()), home.heap().source())),
        None => details::lock().get(&address).map(|it| (pool_by_id(it.block.pool), it.block.source)),
    }
}

/// Says what is wrong with an address that does not start a live block.
pub fn not_a_block(address: Addr) -> Error {
    invalid(match block_around(address) {
        Some(block) => format!("{address} is inside the block at {:#x}, not at its start", block.address),
        None if kind_at(address).is_some() => format!("{address} is not a live block: was it freed already?"),
        None => format!("{address} is not from this pool, or was freed already, or was lost in a device reset"),
    })
}

/// The heap that has memory at `address`.
fn heap_around(address: Addr) -> Option<(&'static Pool, HeapId)> {
    pools().find_map(|pool| Some((pool, pool.lock().heaps().around(address)?)))
}

pub fn starts_segment(address: Addr) -> bool {
    heap_around(address).is_some_and(|(pool, heap)| {
        heap.source() == Source::Segments && pool.lock().heaps()[heap].extents.contains_key(&address)
    })
}

/// The plain block around `address`, with its listing.
pub fn plain_around(address: Addr) -> Option<(Block, Listing)> {
    let (pool, heap) = heap_around(address)?;
    let state = pool.lock();
    // A block lies within one segment, but may span any number of pages.
    let (start, extent) = state.heaps()[heap].extent_around(address)?;
    let floor = if extent.page.is_some() { address.saturating_sub(state.held(Kind::Device)) } else { start };
    let (_, listing) = index::at_or_below(address, floor)?;
    let block = listing.entry.is_plain_in(Home::new(pool.id, heap)).then(|| state.block(heap, listing.entry.node()))?;
    address.is_within(block.address, block.size).then_some((block, listing))
}

/// The block with details around `address`, and the address that its caller got.
pub fn detailed_around(table: &Table, address: Addr) -> Option<(Addr, &Details)> {
    let (&start, details) = table.range(..=address).next_back()?;
    address.is_within(start, details.block.source.addresses_of(details.size)).then_some((start, details))
}

fn block_around(address: Addr) -> Option<BlockInfo> {
    // It is held throughout, so that a plain block cannot gain details unseen.
    let table = details::lock();
    match detailed_around(&table, address) {
        Some((start, details)) => Some(BlockInfo::new(&details.block, start, details.size, &details.tag)),
        None => plain_around(address).map(|(it, _)| BlockInfo::new(&it, it.address, it.size, &Tag::default())),
    }
}

/// The live block around `address`.
pub fn live_block(address: Addr) -> Result<BlockInfo> {
    block_around(address).ok_or_else(|| invalid(format!("{address} is not inside a live block of this pool")))
}

/// The kind of the pool's memory at `address`, live or not.
pub fn kind_at(address: Addr) -> Option<Kind> {
    let cached = || {
        let in_heap = heap_around(address).map(|(pool, heap)| (pool, heap.source()));
        let (pool, source) =
            in_heap.or_else(|| pools().find_map(|pool| Some((pool, pool.lock().source_off_heap(address)?))))?;
        // After a reset that nobody reported, the driver may have given the address to someone else.
        let is_lost =
            source != Source::Pages && pool.context().is_some_and(|it| it.is_alive().or_count() == Some(false));
        (!is_lost).then_some(source)
    };
    owner(address).map(|(_, source)| source).or_else(cached).map(Source::kind)
}
