//! A copy of the route that this thread used last, which a hit reaches with no borrow and no search.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::cache::ThreadCache;
use super::routes::Route;
use crate::base::{Line, thread_line};
use crate::driver::{Driver, StreamHandle};
use crate::pool::order::epoch::Epoch;
use crate::pool::registry::mode;

/// It is empty while `generation` and `trusted_in` are zero, whatever its handles are. Otherwise the thread's routes keep the cache alive, since `local` empties
/// this before it changes them.
#[cfg_attr(test, derive(Clone))]
pub struct LastRoute {
    generation: Cell<u64>,
    handle: Cell<StreamHandle>,
    /// The handle again, if a free on it need not check the stream's id.
    presumable: Cell<StreamHandle>,
    trusted_in: Cell<Epoch>,
    id: Cell<u64>,
    driver: Cell<MaybeUninit<&'static Driver>>,
    cache: Cell<MaybeUninit<NonNull<ThreadCache>>>,
}

const _: () = assert!(size_of::<LastRoute>() <= size_of::<Line>() && align_of::<LastRoute>() <= align_of::<Line>());

impl LastRoute {
    #[inline(always)]
    pub fn get() -> &'static Self {
        // SAFETY: nothing else uses the line, and all zeros is an empty route. It lasts as long as the thread, which a
        // reference to cells cannot leave.
        unsafe { &*thread_line().cast() }
    }

    /// Copies one of this thread's routes, for as long as the settings are those of `generation`.
    #[inline]
    pub fn set(&self, route: &Route, generation: u64) {
        self.generation.set(generation);
        self.handle.set(route.handle);
        self.presumable.set(if route.may_presume { route.handle } else { StreamHandle::NONE });
        self.trusted_in.set(route.trusted_in);
        self.id.set(route.key.id);
        self.driver.set(MaybeUninit::new(route.cache.context.driver));
        self.cache.set(MaybeUninit::new(NonNull::from(&*route.cache)));
    }

    pub fn clear(&self) {
        self.generation.set(0);
        self.handle.set(StreamHandle::NONE);
        self.presumable.set(StreamHandle::NONE);
        self.trusted_in.set(Epoch::NEVER);
    }

    #[cfg(test)]
    pub fn swap(&self, other: &Self) {
        self.generation.swap(&other.generation);
        self.handle.swap(&other.handle);
        self.presumable.swap(&other.presumable);
        self.trusted_in.swap(&other.trusted_in);
        self.id.swap(&other.id);
        self.driver.swap(&other.driver);
        self.cache.swap(&other.cache);
    }

    /// Whether it is set, and the settings have not changed since.
    #[inline(always)]
    pub fn is_fresh(&self) -> bool {
        self.generation.get() == mode::generation()
    }

    #[inline(always)]
    pub fn has_handle(&self, handle: StreamHandle) -> bool {
        self.handle.get() == handle
    }

    /// Whether it is the route of `handle`, with no need to ask the driver or to look at the settings.
    #[inline(always)]
    pub fn is_trusted(&self, handle: StreamHandle) -> bool {
        self.trusted_in.get() == Epoch::current() && self.has_handle(handle)
    }

    #[inline(always)]
    pub fn may_presume(&self, handle: StreamHandle) -> bool {
        self.presumable.get() == handle
    }

    #[inline(always)]
    pub fn has_id(&self, id: u64) -> bool {
        self.id.get() == id
    }

    /// # Safety
    /// It must have been set.
    #[inline(always)]
    pub unsafe fn driver(&self) -> &'static Driver {
        // SAFETY: passed on from the caller.
        unsafe { self.driver.get().assume_init() }
    }

    /// # Safety
    /// It must be set, and the cache be used only while it stays so.
    #[inline(always)]
    pub unsafe fn cache<'a>(&self) -> &'a ThreadCache {
        // SAFETY: passed on from the caller.
        unsafe { self.cache.get().assume_init().as_ref() }
    }
}
