//! A copy of the route that this thread used last, which a hit reaches with no borrow and no search.

use std::cell::Cell;
use std::ptr::NonNull;

use super::local;
use super::routes::Route;
use super::slot::Slot;
use super::stream::StreamKey;
use crate::driver::{Driver, StreamHandle};

/// While `generation` is not zero, the thread's routes keep the slot alive: `local` clears this before it changes them.
struct Front {
    generation: Cell<u64>,
    handle: Cell<StreamHandle>,
    id: Cell<u64>,
    may_presume: Cell<bool>,
    driver: Cell<NonNull<Driver>>,
    slot: Cell<NonNull<Slot>>,
}

thread_local!(static FRONT: Front = const {
    Front {
        generation: Cell::new(0),
        handle: Cell::new(StreamHandle::NONE),
        id: Cell::new(0),
        may_presume: Cell::new(false),
        driver: Cell::new(NonNull::dangling()),
        slot: Cell::new(NonNull::dangling()),
    }
});

/// Puts a route of this thread in front, for as long as the settings are those of `generation`.
#[inline]
pub fn set(route: &Route, generation: u64) {
    let front = Front::get();
    front.generation.set(generation);
    front.handle.set(route.handle);
    front.id.set(route.key.id);
    front.may_presume.set(route.may_presume);
    front.driver.set(route.slot.context.driver.into());
    front.slot.set((&*route.slot).into());
}

pub fn clear() {
    Front::get().generation.set(0);
}

impl Front {
    /// `with` would not be inlined around so much code.
    #[inline(always)]
    fn get() -> &'static Self {
        // SAFETY: it has no destructor, so it lasts as long as the thread; the reference cannot be sent to another.
        unsafe { &*FRONT.with(std::ptr::from_ref) }
    }

    /// Puts in front the route that `handle` had last time.
    #[inline(always)]
    fn bring(&self, handle: StreamHandle) -> Option<&'static Driver> {
        let is_there = self.handle.get() == handle && self.generation.get() == local::generation();
        // SAFETY: a route is in front, and a driver is never dropped.
        (is_there || local::bring_handle(handle)).then(|| unsafe { self.driver.get().as_ref() })
    }

    /// A profiler's callback could have called the pool from inside the driver, so this looks again.
    #[inline(always)]
    fn slot(&self, handle: StreamHandle) -> Option<NonNull<Slot>> {
        (self.handle.get() == handle && self.generation.get() != 0).then(|| self.slot.get())
    }

    #[inline(always)]
    fn verify(&self, driver: &Driver, stream: Option<StreamHandle>) -> Option<NonNull<Slot>> {
        let key = match stream {
            Some(handle) => StreamKey::of(driver, handle).ok()??,
            None => StreamKey::unordered(driver.current_id().ok()?),
        };
        // A handle's keys are all named in one way, so ids can be compared alone.
        (self.id.get() == key.id || local::bring_key(key)).then_some(())?;
        self.slot(stream.unwrap_or(StreamHandle::NONE))
    }
}

/// The slot of the stream that a handle is now; with no handle, that of the current context.
///
/// # Safety
/// The slot must not be used once this thread has called the driver, `local` or a user's code.
#[inline(always)]
pub unsafe fn verified<'a>(stream: Option<StreamHandle>) -> Option<&'a Slot> {
    let front = Front::get();
    let slot = front.verify(front.bring(stream.unwrap_or(StreamHandle::NONE))?, stream)?;
    // SAFETY: the slot is in front, and the caller uses it only while it stays there.
    Some(unsafe { slot.as_ref() })
}

/// The slot for a free, if it can be, without asking the driver for the stream's id.
///
/// The handle may have been recycled since its id was last seen, and the block then lands in a dead stream's lane.
/// That is safe. Memory leaves a lane only in a later call that finds the same id again, which proves that the
/// stream lived all along, or after a wait for the whole context. Such a wait misses other contexts' streams, so
/// this is only for pages, which no unknown device can reach, while there is one context.
///
/// # Safety
/// As for `verified`.
#[inline(always)]
pub unsafe fn presumed<'a>(handle: StreamHandle) -> Option<&'a Slot> {
    let front = Front::get();
    let driver = front.bring(handle)?;
    let slot = match front.may_presume.get() {
        true => (!driver.is_capturing(handle).ok()?).then(|| front.slot(handle))??,
        false => front.verify(driver, Some(handle))?,
    };
    // SAFETY: as in `verified`.
    Some(unsafe { slot.as_ref() })
}
