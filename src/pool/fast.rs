//! The tuned path for plain device memory. Whatever it cannot do at once, it leaves untouched for the general path.

use std::sync::Arc;

use super::binding::is_alone;
use super::index;
use super::local::{self, Local, Target};
use super::slot::Slot;
use super::stream::{Stream, StreamKey};
use crate::base::{Address, Bytes, MAX_SIZE, Result};
use crate::driver::{Driver, StreamHandle};
use crate::source::Source;

impl Local {
    #[inline(always)]
    fn driver(&self) -> Option<&'static Driver> {
        self.routes.first().map(|route| route.slot.context.driver)
    }

    #[inline(always)]
    fn slot(&self, stream: Option<StreamHandle>) -> Option<&Slot> {
        let target = match stream {
            Some(handle) => Target::Stream(StreamKey::of(self.driver()?, handle).ok()??),
            None => Target::Unordered(self.driver()?.current_id().ok()?),
        };
        self.routes.iter().find(|route| route.target == target).map(|route| &*route.slot)
    }

    /// The slot for a free, without asking the driver for the stream's id.
    ///
    /// The handle may have been recycled since its id was last seen, and the block then lands in a dead stream's lane.
    /// That is safe. Memory leaves a lane only in a later call that finds the same id again, which proves that the
    /// stream lived all along, or after a wait for the whole context. Such a wait misses other contexts' streams, so
    /// this is only for pages, which no unknown device can reach, while there is one context.
    #[inline(always)]
    fn presumed_slot(&self, handle: StreamHandle) -> Option<&Slot> {
        if !handle.is_default()
            && let Some(route) = self.routes.iter().find(|route| route.handle == handle)
            && route.slot.source == Source::Pages
            && is_alone()
        {
            return (!route.slot.context.driver.is_capturing(handle).ok()?).then_some(&*route.slot);
        }
        self.slot(Some(handle))
    }
}

#[inline(always)]
pub fn allocate(size: Bytes, stream: Option<StreamHandle>) -> Option<Address> {
    if !(1..=MAX_SIZE).contains(&size) {
        return None;
    }
    local::if_plain(|local| {
        let slot = local.slot(stream)?;
        if slot.stream.as_ref().is_some_and(|stream| stream.is_requested()) { None } else { slot.allocate(size) }
    })
}

/// Says whether it freed the block.
#[inline(always)]
pub fn free_async(address: Address, handle: StreamHandle) -> bool {
    let freed = local::if_plain(|local| {
        let (listing, is_small) = index::find(address)?;
        let slot = local.presumed_slot(handle)?;
        let stream = slot.stream.as_ref()?;
        let is_plain = !stream.is_young() && !stream.is_requested() && !listing.entry.is_recorded();
        if !(is_plain && slot.serves(listing, is_small) && listing.claim()) {
            return None;
        }
        Some((slot.free(address, listing, is_small) && stream.is_wanted()).then(|| stream.clone()))
    });
    match freed {
        Some(Some(wanted)) => announce(wanted, handle),
        Some(None) => {}
        None => return false,
    }
    true
}

/// Lets the streams that want this one's memory see when it is finished.
#[cold]
fn announce(stream: Arc<Stream>, handle: StreamHandle) {
    stream.count_free();
    if !stream.record(handle) {
        local::forget(&stream);
    }
}

/// `None` if the general path must do it.
pub fn free(address: Address) -> Option<Result<()>> {
    let waited = local::if_plain(|local| {
        let (listing, is_small) = index::find(address).filter(|(listing, _)| !listing.entry.is_recorded())?;
        let slot = local.slot(None).filter(|slot| slot.serves(listing, is_small))?;
        match slot.pool.wait_to_free(&slot.context, slot.source, address) {
            Ok(waited) => listing.claim().then(|| {
                slot.free(address, listing, is_small);
                Ok((slot.pool, waited))
            }),
            Err(error) => Some(Err(error)),
        }
    })?;
    Some(waited.map(|(pool, waited)| pool.shed_if_overgrown(waited)))
}
