//! Stream-ordered blocks that stand in for those of the driver's memory pools. Each carries a *mark*, by which the
//! preload knows which memory pool the program takes it for.

use std::num::NonZero;

use super::allocate::allocate;
use super::place;
use super::process::start;
use super::request::Request;
use super::tuned;
use crate::base::{Addr, Address, Bytes, Device, Kind, Result, Size};
use crate::driver::StreamHandle;
use crate::options;
use crate::pool::contexts::resolve::resolve;
use crate::pool::live::details;
use crate::pool::policy::shrink::trim_finished_pages;
use crate::pool::store::index::{self, Mark};
use crate::pool::thread::lookup;
use crate::source::Source;

/// The tuned path, if the stream is of `device`. No capture may be open.
#[inline(always)]
pub fn try_allocate(size: Bytes, stream: StreamHandle, device: Device, mark: Mark) -> Option<Address> {
    if !Size(size).is_possible() || options::driver_serves_async() {
        return None;
    }
    // SAFETY: a cache calls neither the driver, nor `local`, nor a user's code.
    let cache = unsafe { lookup::verified_cache(Some(stream)) }?;
    if cache.source != Source::Pages || cache.pool.device != Some(device) {
        return None;
    }
    let address = Addr(tuned::allocate_from(cache, Size(size))?);
    // The block is nobody's yet, so it is still plain.
    index::find(address).inspect(|listing| listing.publish_mark(Size(size), mark));
    Some(address.0)
}

/// The tuned path. It gives the mark and the size that the block had. No capture may be open.
#[inline(always)]
pub fn try_free(address: Address, stream: StreamHandle) -> Option<(Mark, Bytes)> {
    let listing = index::find(Addr(address)).filter(|listing| !listing.entry.is_detailed())?;
    let (mark, size) = (listing.mark()?, listing.requested());
    tuned::free_async(address, stream).map(|()| (mark, size.0))
}

/// `None` leaves the request to the driver. The stream must not be capturing.
pub fn allocate_marked(size: Bytes, stream: StreamHandle, mark: Mark) -> Result<Option<NonZero<Address>>> {
    if !may_serve(stream)? {
        return Ok(None);
    }
    let request = Request { size, stream: Some(stream), ..Request::default() };
    let address = tuned::allocate_outlined(size, stream).map_or_else(|| allocate(&request), Ok)?;
    match index::find(Addr(address)).filter(|listing| !listing.entry.is_detailed()) {
        Some(listing) => listing.publish_mark(Size(size), mark),
        None => _ = details::update(Addr(address), |details| details.attributes.mark = Some(mark)),
    }
    Ok(NonZero::new(address))
}

/// Only pages outlive their context and can be opened to another device, as the driver's stream-ordered memory does.
/// The debug mode's blocks are no pages, but it is there to check them.
fn may_serve(stream: StreamHandle) -> Result<bool> {
    start();
    if options::driver_serves_async() || options::DISABLE.is_on() {
        return Ok(false);
    }
    let ((pool, context), _) = resolve(stream)?;
    Ok(match options::DEBUG.is_on() {
        true => pool.budget(Kind::Device).users().count() == 1,
        false => !options::EXCLUSIVE.is_on() && context.device_source(true) == Source::Pages,
    })
}

/// Gives back idle pages until at most `keep` bytes of them are left. Like `cuMemPoolTrimTo`, it waits for nothing.
pub fn trim_pages(device: Device, keep: Bytes) -> Result<()> {
    trim_finished_pages(place::account(Kind::Device, Some(device))?, Size(keep))
}
