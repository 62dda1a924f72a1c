//! A copy of the route that this thread used last, which a hit reaches with no borrow and no search.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::local;
use super::routes::Route;
use super::slot::Slot;
use super::stream::StreamKey;
use crate::base::{rarely, thread_line};
use crate::driver::{Driver, StreamHandle};

/// It is empty while `generation` is zero. Otherwise the thread's routes keep the slot alive, since `local` empties
/// this before it changes them.
struct Front {
    generation: Cell<u64>,
    handle: Cell<StreamHandle>,
    /// The handle again, if a free on it need not check the stream's id.
    presumable: Cell<StreamHandle>,
    id: Cell<u64>,
    driver: Cell<MaybeUninit<&'static Driver>>,
    slot: Cell<MaybeUninit<NonNull<Slot>>>,
}

/// Puts a route of this thread in front, for as long as the settings are those of `generation`.
#[inline]
pub fn set(route: &Route, generation: u64) {
    let front = Front::get();
    front.generation.set(generation);
    front.handle.set(route.handle);
    front.presumable.set(if route.may_presume { route.handle } else { StreamHandle::NONE });
    front.id.set(route.key.id);
    front.driver.set(MaybeUninit::new(route.slot.context.driver));
    front.slot.set(MaybeUninit::new(NonNull::from(&*route.slot)));
}

pub fn clear() {
    let front = Front::get();
    front.generation.set(0);
    front.handle.set(StreamHandle::NONE);
    front.presumable.set(StreamHandle::NONE);
}

impl Front {
    #[inline(always)]
    fn get() -> &'static Self {
        const { assert!(size_of::<Self>() <= size_of::<thread_line::Line>()) };
        // SAFETY: the line has no other user, zeros are a valid value, and the reference cannot leave the thread.
        unsafe { thread_line::get().cast().as_ref() }
    }

    /// Puts in front the route that `handle` had last time, and says whether there is one.
    #[inline(always)]
    fn bring(&self, handle: StreamHandle) -> bool {
        self.is_current(&self.handle, handle) || local::bring_handle(handle)
    }

    #[inline(always)]
    fn is_current(&self, known: &Cell<StreamHandle>, handle: StreamHandle) -> bool {
        known.get() == handle && self.generation.get() == local::generation()
    }

    /// Puts in front the route of the stream that the handle is now; with none, that of the current context.
    #[inline(always)]
    fn verify(&self, stream: Option<StreamHandle>) -> bool {
        let handle = stream.unwrap_or(StreamHandle::UNORDERED);
        if !self.bring(handle) {
            return false;
        }
        // SAFETY: a route is in front.
        let driver = unsafe { self.driver.get().assume_init() };
        let key = match stream {
            Some(handle) => StreamKey::of(driver, handle),
            None => driver.current_id().map(|id| Some(StreamKey::unordered(id))),
        };
        let Ok(Some(key)) = key else { return false };
        // A handle's keys are all named in one way, so ids can be compared alone. The handle is compared again since a
        // profiler's callback could have called the pool from inside the driver.
        (self.id.get() == key.id || local::bring_key(key)) && self.handle.get() == handle
    }

    /// Like `verify`, but if it can, without asking the driver for the stream's id.
    ///
    /// The handle may have been recycled since its id was last seen, and the block then lands in a dead stream's lane.
    /// That is safe. Memory leaves a lane only in a later call that finds the same id again, which proves that the
    /// stream lived all along, or after a wait for the whole context. Such a wait misses other contexts' streams, so
    /// this is only for pages, which no unknown device can reach, while there is one context.
    #[inline(always)]
    fn presume(&self, handle: StreamHandle) -> bool {
        if !self.is_current(&self.presumable, handle) {
            rarely();
            if !(self.bring(handle) && self.presumable.get() == handle) {
                return self.verify(Some(handle));
            }
        }
        // SAFETY: as in `verify`.
        let driver = unsafe { self.driver.get().assume_init() };
        matches!(driver.is_capturing(handle), Ok(false)) && self.presumable.get() == handle
    }
}

/// The slot of a stream, or with none that of the current context, if the tuned path may use it.
///
/// # Safety
/// The slot must not be used once this thread has called the driver, `local` or a user's code.
#[inline(always)]
pub unsafe fn verified_slot<'a>(stream: Option<StreamHandle>) -> Option<&'a Slot> {
    let front = Front::get();
    // SAFETY: the slot is in front, and is used only while it stays there.
    if front.verify(stream) { Some(unsafe { front.slot.get().assume_init().as_ref() }) } else { None }
}

/// Likewise, but good only for a free.
///
/// # Safety
/// As for `verified_slot`.
#[inline(always)]
pub unsafe fn presumed_slot<'a>(handle: StreamHandle) -> Option<&'a Slot> {
    let front = Front::get();
    // SAFETY: as above.
    if front.presume(handle) { Some(unsafe { front.slot.get().assume_init().as_ref() }) } else { None }
}
