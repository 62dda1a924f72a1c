//! How the tuned path gets from a stream's handle to this thread's cache for it, with the fewest driver queries.

use super::cache::ThreadCache;
use super::last_route::LastRoute;
use super::local;
use crate::base::rarely;
use crate::driver::StreamHandle;
use crate::pool::order::epoch::Epoch;
use crate::pool::order::gate;
use crate::pool::order::stream::StreamKey;

/// Whether the stream could be capturing.
#[derive(Clone, Copy, PartialEq)]
enum Capture {
    Possible,
    RuledOut,
}

/// Makes the last route the one that `handle` had last time, if there is one.
#[inline(always)]
fn select(last: &LastRoute, handle: StreamHandle) -> Option<()> {
    if last.has_handle(handle) && last.is_fresh() { Some(()) } else { local::select_by_handle(handle) }
}

/// Makes the last route that of the stream which the handle is now; with none, that of the current context.
#[inline(always)]
fn verify(last: &LastRoute, stream: Option<StreamHandle>, capture: Capture) -> Option<()> {
    let handle = stream.unwrap_or(StreamHandle::UNORDERED);
    select(last, handle)?;
    // SAFETY: a route is selected.
    let driver = unsafe { last.driver() };
    let key = match stream {
        Some(handle) if capture == Capture::RuledOut => StreamKey::of_running(driver, handle).map(Some),
        Some(handle) => StreamKey::of(driver, handle),
        None => driver.current_id().map(|id| Some(StreamKey::unordered(id))),
    };
    // The general path asks again, and reports an error.
    let Ok(Some(key)) = key else { return None };
    // All keys of one handle are named in the same way, so it is enough to compare ids.
    if !last.has_id(key.id) {
        local::select_by_key(key)?;
    }
    // A profiler's callback inside the driver could have called the pool, and so changed the last route.
    last.has_handle(handle).then_some(())
}

#[inline(always)]
fn trust_or_verify(last: &LastRoute, handle: StreamHandle) -> Option<()> {
    if last.is_trusted(handle) { Some(()) } else { verify_and_trust(last, handle) }
}

/// `verify` in a watched pool, which then trusts the route for the rest of the epoch. It cannot while a capture may be open,
/// which any stream may join, nor for a default stream, which changes with the thread's context.
#[inline(never)]
fn verify_and_trust(last: &LastRoute, handle: StreamHandle) -> Option<()> {
    let epoch = Epoch::current();
    select(last, handle)?;
    if last.is_trusted(handle) {
        return Some(());
    }
    if gate::may_be_capturing() {
        return verify(last, Some(handle), Capture::Possible);
    }
    verify(last, Some(handle), Capture::RuledOut)?;
    if handle.is_default() { Some(()) } else { local::trust(handle, epoch) }
}

/// Like `verify`, but if it can, without asking the driver for the stream's id.
///
/// The handle may have been recycled since its id was last seen, and the block then lands in a dead stream's lane.
/// That is safe. Memory leaves a lane only in a later call that finds the same id again, which proves that the
/// stream lived all along, or after a wait for the whole context. Such a wait misses other contexts' streams, so
/// this is only for pages, which no unknown device can reach, while there is one context.
#[inline(always)]
fn presume(last: &LastRoute, handle: StreamHandle) -> Option<()> {
    if !(last.may_presume(handle) && last.is_fresh()) {
        rarely();
        if !(select(last, handle).is_some() && last.may_presume(handle)) {
            return verify(last, Some(handle), Capture::Possible);
        }
    }
    // SAFETY: a route is selected.
    let driver = unsafe { last.driver() };
    (matches!(driver.is_capturing(handle), Ok(false)) && last.may_presume(handle)).then_some(())
}

/// The cache of a stream, or with none that of the current context, if the tuned path may use it.
///
/// # Safety
/// The cache must not be used once this thread has called the driver, `local` or a user's code.
#[inline(always)]
pub unsafe fn verified_cache<'a>(stream: Option<StreamHandle>) -> Option<&'a ThreadCache> {
    let last = LastRoute::get();
    match stream {
        Some(handle) if gate::is_watched() => trust_or_verify(last, handle)?,
        _ => verify(last, stream, Capture::Possible)?,
    }
    // SAFETY: its route is selected, and only the calls that the caller forgoes can change that.
    Some(unsafe { last.cache() })
}

/// Likewise, but good only for a free.
///
/// # Safety
/// As for `verified_cache`.
#[inline(always)]
pub unsafe fn presumed_cache<'a>(handle: StreamHandle) -> Option<&'a ThreadCache> {
    let last = LastRoute::get();
    if gate::is_watched() { trust_or_verify(last, handle) } else { presume(last, handle) }?;
    // SAFETY: as above.
    Some(unsafe { last.cache() })
}
