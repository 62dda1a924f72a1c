//! What the driver would say of a pointer, were each block an allocation of its own. The preload answers with this.

use std::sync::atomic::Ordering::Relaxed;

use super::imports::{self, Imported};
use crate::base::sync::AtomicU64;
use crate::base::{Addr, Address, Kind, Result, Size};
use crate::driver::ContextHandle;
use crate::pool::contexts::binding::bound_pools;
use crate::pool::live::details::{self, Attributes, Details};
use crate::pool::live::find;
use crate::pool::order::progress::PoolId;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::index::{self, Listing, Mark};
use crate::source::Source;

/// The driver counts its own ids up from one, so these never meet them.
static NEXT_BUFFER_ID: AtomicU64 = AtomicU64::new(1 << 40);

pub enum Pointee {
    /// The driver's own answers are right.
    Foreign,
    /// The pool has memory there, but no caller does.
    Vacant,
    Block(Description),
}

pub struct Description {
    pub start: Addr,
    /// As asked for.
    pub size: Size,
    pub is_pages: bool,
    /// Its pages may be the host's, and then the driver does not call it device memory.
    pub is_spilled: bool,
    /// It is another process's.
    pub is_imported: bool,
    pub sync_memops: bool,
    pub was_captured: bool,
    /// It has several references, so the next free does not end it.
    pub is_shared: bool,
    pub mark: Option<Mark>,
    /// Its context, and an allocation of the pool's own there.
    pub context: Option<(ContextHandle, Addr)>,
}

fn block(
    pool: PoolId,
    source: Source,
    start: Addr,
    size: Size,
    attributes: Attributes,
    details: Option<&Details>,
) -> Pointee {
    let pool = pool_by_id(pool);
    if pool.is_inherited() || matches!(source.kind(), Kind::System | Kind::Array) {
        return Pointee::Foreign;
    }
    // A block of a memory pool belongs to its device, so any context there will do.
    let any_context = || bound_pools().find(|(other, _)| other.device == pool.device).map(|(_, context)| context);
    let context = pool
        .context()
        .or_else(|| attributes.mark.and_then(|_| any_context()))
        .map(|context| (context.handle, context.anchor()));
    let is_spilled = details.is_some_and(|it| it.block.is_spilled());
    Pointee::Block(Description {
        start,
        size,
        is_pages: source == Source::Pages || is_spilled,
        is_spilled,
        is_imported: false,
        sync_memops: attributes.sync_memops.unwrap_or(source.kind() == Kind::Managed),
        was_captured: details.is_some_and(|it| it.born_in.is_some()),
        is_shared: details.is_some_and(|it| it.references > 1),
        mark: attributes.mark,
        context,
    })
}

fn imported(Imported { context, start, size, is_pages, is_spilled, attributes }: Imported) -> Pointee {
    let (context, sync_memops) = (Some((context.handle, context.anchor())), attributes.sync_memops.unwrap_or(false));
    let (is_imported, was_captured, is_shared, mark) = (true, false, false, None);
    Pointee::Block(Description {
        start,
        size,
        is_pages,
        is_spilled,
        is_imported,
        sync_memops,
        was_captured,
        is_shared,
        mark,
        context,
    })
}

/// It never loads the driver.
pub fn describe(address: Address) -> Pointee {
    let address = Addr(address);
    let plain = |start, listing: Listing| {
        let home = listing.entry.home();
        block(home.pool(), home.heap().source(), start, listing.requested(), Attributes::of_plain(listing), None)
    };
    if let Some(listing) = index::find(address).filter(|listing| !listing.entry.is_detailed()) {
        return plain(address, listing);
    }
    let table = details::lock();
    match find::detailed_around(&table, address) {
        Some((_, it)) if !it.block.is_pooled() => return Pointee::Foreign,
        Some((start, it)) if address.is_within(start, it.requested) => {
            return block(it.block.pool, it.block.source, start, it.requested, it.attributes, Some(it));
        }
        _ => {}
    }
    if let Some((it, listing)) = find::plain_around(address)
        && address.is_within(it.address, listing.requested())
    {
        return plain(it.address, listing);
    }
    drop(table);
    match find::kind_at(address) {
        None => imports::find(address).map_or(Pointee::Foreign, |block| block.map_or(Pointee::Vacant, imported)),
        Some(Kind::System | Kind::Array) => Pointee::Foreign,
        Some(_) => Pointee::Vacant,
    }
}

fn update<T>(start: Address, change: impl Fn(&mut Attributes) -> T) -> Result<T> {
    details::update(Addr(start), |details| change(&mut details.attributes))
        .or_else(|| imports::update(Addr(start), &change))
        .ok_or_else(|| find::not_a_block(Addr(start)))
}

/// A number that the block at `start` keeps for life, and that no other block or allocation of this process has had.
pub fn buffer_id(start: Address) -> Result<u64> {
    update(start, |it| *it.buffer_id.get_or_insert_with(|| NEXT_BUFFER_ID.fetch_add(1, Relaxed)))
}

/// Notes what the program has set for the block at `start`. It does not tell the driver.
pub fn note_sync_memops(start: Address, is_on: bool) -> Result<()> {
    update(start, |it| it.sync_memops = Some(is_on))
}
