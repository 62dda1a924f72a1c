//! The details of live blocks that are more than plain: named, shared, aligned, whole, or used by several streams.
//! A plain block has only its listing in the index.

use std::collections::BTreeMap;

use super::debug;
use super::members::Membership;
use super::users::Users;
use crate::base::{Addr, PerProcess, Size, SpinGuard, SpinLock, rank};
use crate::driver::StreamHandle;
use crate::observe::{self, Action, Change, Event, Tag};
use crate::pool::registry::accounts::device_of;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::arenas::ArenaId;
use crate::pool::store::block::Block;
use crate::pool::store::budget::Charge;
use crate::pool::store::index::{self, Listing, Mark};
use crate::pool::thread::local::lock_to_count;
use crate::sharing::Export;

/// What the driver keeps for each of its allocations. A block has them only once they have been asked for, or set.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub buffer_id: Option<u64>,
    pub sync_memops: Option<bool>,
    pub mark: Option<Mark>,
}

impl Attributes {
    pub fn of_plain(listing: Listing) -> Self {
        Self { mark: listing.mark(), ..Self::default() }
    }
}

pub struct Details {
    pub block: Block,
    /// What queries, labels and traces say: as asked for, or the block's size if it began as plain.
    pub size: Size,
    pub requested: Size,
    pub tag: Tag,
    pub references: u32,
    pub users: Users,
    /// The capture in which it was allocated.
    pub born_in: Option<u64>,
    /// The arena that it came from, if it can be scratch.
    pub arena: Option<ArenaId>,
    pub membership: Option<Membership>,
    pub export: Option<Box<Export>>,
    pub attributes: Attributes,
}

impl Details {
    pub fn new(block: Block, size: Size, tag: Tag) -> Self {
        let (users, born_in, arena, membership, export, attributes) = Default::default();
        Self { block, size, requested: size, tag, references: 1, users, born_in, arena, membership, export, attributes }
    }

    /// For a plain block whose listing the caller has just claimed or marked.
    pub fn of_plain(listing: Listing) -> Self {
        let home = listing.entry.home();
        let block = pool_by_id(home.pool()).lock().block(home.heap(), listing.entry.node());
        let size = block.size;
        let attributes = Attributes::of_plain(listing);
        Self { requested: listing.requested(), attributes, ..Self::new(block, size, Tag::default()) }
    }

    /// Counts the block into or out of its name and scope.
    pub fn count_in_labels(&self, change: Change) {
        let device = device_of(&self.block).filter(|_| !self.block.kind().host_can_touch());
        self.tag.labels().for_each(|label| label.count(device, self.size, change));
    }

    pub fn event(&self, action: Action, address: Addr, stream: Option<StreamHandle>) -> Event {
        let (kind, device) = (self.block.kind(), device_of(&self.block));
        let held_bytes = pool_by_id(self.block.pool).budget(kind).held().0;
        Event { stream, ..Event::new(action, address.0, self.size.0, (kind, device), held_bytes) }
    }

    /// Counts the block as freed, and tells observers.
    pub fn end(&self, address: Addr, stream: Option<StreamHandle>) {
        let block = &self.block;
        debug::freed(block);
        self.count_in_labels(Change::Remove);
        lock_to_count(pool_by_id(block.pool)).count_freed(block);
        if observe::is_observed() {
            observe::emit(self.event(Action::Free, address, stream), &self.tag);
        }
    }

    /// Makes the block live, counts it, and tells observers. `charge` is for memory that the pool does not hold yet.
    pub fn begin(self, address: Addr, stream: Option<StreamHandle>, charge: Option<Charge>) {
        let (block, event) = (&self.block, self.event(Action::Allocate, address, stream));
        let mut state = lock_to_count(pool_by_id(block.pool));
        charge.into_iter().for_each(|charge| state.hold(block.kind(), charge, 0));
        state.count_allocated(block);
        drop(state);
        let tag = self.tag.clone();
        insert(address, self);
        observe::emit(event, &tag);
    }
}

/// By the address that the caller got, which lies inside the block if it asked for alignment.
pub type Table = BTreeMap<Addr, Details>;

#[cfg_attr(debug_assertions, track_caller)]
pub fn lock() -> SpinGuard<'static, Table, rank::Details> {
    static TABLE: PerProcess<SpinLock<Table, rank::Details>> = PerProcess::new();
    TABLE.get().lock()
}

pub fn insert(address: Addr, details: Details) {
    details.count_in_labels(Change::Add);
    let listing = details.block.listing();
    let mut table = lock();
    if let Some(listing) = listing {
        listing.publish_detailed();
    }
    table.insert(address, details);
}

pub fn remove_if(is_lost: impl Fn(&Block) -> bool) -> Vec<(Addr, Details)> {
    let mut table = lock();
    let addresses: Vec<_> = table.iter().filter(|(_, it)| is_lost(&it.block)).map(|(&address, _)| address).collect();
    addresses.iter().filter_map(|address| table.remove_entry(address)).collect()
}

/// Changes the details of the block at `address`, which gets some if it was plain. `None` if no block starts there.
pub fn update<T>(address: Addr, change: impl FnOnce(&mut Details) -> T) -> Option<T> {
    let mut table = lock();
    if let Some(listing) = index::find(address)
        && !listing.entry.is_detailed()
        && let Some(pool) = Some(pool_by_id(listing.entry.home().pool())).filter(|pool| !pool.is_inherited())
    {
        let marked = listing.mark_detailed(&pool.lock());
        table.extend(marked.map(|listing| (address, Details::of_plain(listing))));
    }
    table.get_mut(&address).map(change)
}
