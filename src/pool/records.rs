//! Records of the live blocks that are more than plain: named, shared, aligned, whole, or used by several streams.

use std::collections::BTreeMap;

use super::Pool;
use super::binding::enter_device;
use super::block::{Block, Origin};
use super::group::Membership;
use super::heap::HeapId;
use super::index::{self, Listing};
use super::registry::{self, pools};
use super::users::Users;
use crate::base::{Address, Bytes, Device, Error, Kind, PerProcess, Result, SpinGuard, SpinLock, invalid};
use crate::driver::{Entered, StreamHandle, driver};
use crate::observe::Tag;
use crate::source::Source;

pub(super) struct Record {
    pub block: Block,
    /// As asked for.
    pub size: Bytes,
    pub tag: Tag,
    pub references: u32,
    pub users: Users,
    /// The capture in which it was allocated.
    pub born_in: Option<u64>,
    pub membership: Option<Membership>,
}

impl Record {
    pub fn new(block: Block, size: Bytes, tag: Tag) -> Self {
        Self { block, size, tag, references: 1, users: Users::default(), born_in: None, membership: None }
    }

    /// Counts the block in (1) or out (-1) of its name and scope.
    pub fn count(&self, sign: i64) {
        let device = self.block.device().filter(|_| !self.block.kind().host_can_touch());
        self.tag.labels().for_each(|label| label.count(device, self.size, sign));
    }
}

/// By the address that the caller got, which lies inside the block if it asked for alignment.
pub(super) fn lock() -> SpinGuard<'static, BTreeMap<Address, Record>> {
    static RECORDS: PerProcess<SpinLock<BTreeMap<Address, Record>>> = PerProcess::new();
    RECORDS.get().lock()
}

pub(super) fn insert(address: Address, record: Record) {
    record.count(1);
    let listing = record.block.listing();
    let mut records = lock();
    if let Some(listing) = listing {
        listing.publish_recorded();
    }
    records.insert(address, record);
}

pub(super) fn remove_if(doomed: impl Fn(&Block) -> bool) -> Vec<(Address, Record)> {
    let mut records = lock();
    let addresses: Vec<_> =
        records.iter().filter(|(_, record)| doomed(&record.block)).map(|(&address, _)| address).collect();
    addresses.iter().filter_map(|address| records.remove_entry(address)).collect()
}

/// A record for a plain block whose listing the caller has just claimed or marked.
pub(super) fn describe(listing: Listing) -> Record {
    let (home, node) = (listing.entry.home(), listing.entry.node());
    let pool = registry::pool(home.pool());
    let block = pool.lock().block(pool, home.heap(), node);
    let size = block.size;
    Record::new(block, size, Tag::default())
}

/// Changes the record of the block at `address`, making one if the block was plain.
pub(super) fn update<T>(address: Address, change: impl FnOnce(&mut Record) -> T) -> Result<T> {
    let mut records = lock();
    if let Some(listing) = index::find(address)
        && !listing.entry.is_recorded()
        && !registry::pool(listing.entry.home().pool()).is_inherited()
        && listing.mark_recorded()
    {
        records.insert(address, describe(listing));
    }
    let changed = records.get_mut(&address).map(change);
    drop(records);
    changed.ok_or_else(|| not_a_block(address))
}

/// The pool and source of the live block that starts at `address`.
pub(super) fn owner(address: Address) -> Option<(&'static Pool, Source)> {
    match index::find(address).map(|listing| listing.entry.home()) {
        Some(home) => Some((registry::pool(home.pool()), home.heap().source())),
        None => lock().get(&address).map(|record| (record.block.pool, record.block.source)),
    }
}

/// On a thread with no context, a default stream means that of the block's own device.
pub(super) fn enter_owner_if_contextless(address: Address, stream: StreamHandle) -> Result<Option<Entered>> {
    if !stream.is_default() || driver()?.current_context()?.is_some() {
        return Ok(None);
    }
    let Some((pool, _)) = owner(address) else { return Ok(None) };
    let entered = pool.context().map(|context| context.enter()).transpose()?.flatten();
    entered.map_or_else(|| enter_device(pool.device), |entered| Ok(Some(entered)))
}

/// Says what is wrong with an address that does not start a live block.
pub(super) fn not_a_block(address: Address) -> Error {
    invalid(match find_around(address) {
        Some(block) => format!("{address:#x} is inside the block at {:#x}, not at its start", block.address),
        None if kind_of(address).is_some() => format!("{address:#x} is not a live block: was it freed already?"),
        None => format!("{address:#x} is not from this pool, or was freed already, or was lost in a device reset"),
    })
}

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
    pub tag: Tag,
}

impl Block {
    fn info(&self, address: Address, size: Bytes, tag: Tag) -> BlockInfo {
        let segment = match self.origin {
            Origin::Heap(heap, _) => self
                .pool
                .lock()
                .heap(heap)
                .extent_around(address)
                .filter(|(_, extent)| extent.page.is_none())
                .map(|(start, _)| start),
            _ => (self.source != Source::Pages).then_some(self.address),
        };
        BlockInfo { address, size, segment, kind: self.kind(), device: self.device(), tag }
    }
}

/// The heap that has memory at `address`.
fn heap_around(address: Address) -> Option<(&'static Pool, HeapId)> {
    pools().find_map(|pool| {
        let mut state = pool.lock();
        HeapId::all().find(|&heap| state.heap(heap).extent_around(address).is_some()).map(|heap| (pool, heap))
    })
}

/// Whether a segment starts at `address`. MPI exports that, and passes the offset itself.
pub(super) fn starts_segment(address: Address) -> bool {
    let starts = |(pool, heap): (&Pool, HeapId)| {
        heap.source() == Source::Segments && pool.lock().heap(heap).extents.contains_key(&address)
    };
    heap_around(address).is_some_and(starts)
}

fn find_around(address: Address) -> Option<BlockInfo> {
    let records = lock();
    if let Some((&start, record)) = records.range(..=address).next_back()
        && address - start < record.block.source.addresses_of(record.size)
    {
        return Some(record.block.info(start, record.size, record.tag));
    }
    let (pool, heap) = heap_around(address)?;
    let mut state = pool.lock();
    // A block lies within one segment, but may span any number of pages.
    let (start, extent) = state.heap(heap).extent_around(address)?;
    let floor = if extent.page.is_some() { address.saturating_sub(state.ledger(Kind::Device).held) } else { start };
    let (_, entry) = index::at_or_below(address, floor)?;
    let is_plain_here = !entry.is_recorded() && entry.home() == index::Home::new(pool.id, heap);
    let block = is_plain_here.then(|| state.block(pool, heap, entry.node()))?;
    drop(state);
    (address - block.address < block.size).then(|| block.info(block.address, block.size, Tag::default()))
}

/// The live block around `address`.
pub fn query(address: Address) -> Result<BlockInfo> {
    registry::start();
    find_around(address).ok_or_else(|| invalid(format!("{address:#x} is not inside a live block of this pool")))
}

/// The kind of the pool's memory at `address`, live or not. It never loads the driver.
pub fn kind_of(address: Address) -> Option<Kind> {
    let cached = || {
        let in_heap = heap_around(address).map(|(pool, heap)| (pool, heap.source()));
        let (pool, source) =
            in_heap.or_else(|| pools().find_map(|pool| Some((pool, pool.lock().source_off_heap(address)?))))?;
        // After a reset that nobody reported, the driver may have given the address to someone else.
        let is_lost =
            source != Source::Pages && pool.context().is_some_and(|context| matches!(context.is_alive(), Ok(false)));
        (!is_lost).then_some(source)
    };
    owner(address).map(|(_, source)| source).or_else(cached).map(Source::kind)
}
