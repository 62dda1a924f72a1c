//! Users' callbacks. Each runs outside all of the pool's locks, so it may call the pool.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Event;
use crate::base::{Address, Bytes, Device, Kind, PerProcess, SpinLock, rank};

/// Gets the size, kind and device of a request that is about to fail, and says whether to try again.
pub type OutOfMemoryFn = dyn Fn(Bytes, Kind, Option<Device>) -> bool + Send + Sync;
/// Gets each allocation, free and failure.
pub type EventFn = dyn Fn(&Event) + Send + Sync;
/// Gets an array's handle just before the array is destroyed.
pub type ArrayFn = dyn Fn(Address) + Send + Sync;

pub struct Callback<F: ?Sized> {
    is_set: AtomicBool,
    function: PerProcess<SpinLock<Option<Arc<F>>, rank::Leaf>>,
}

pub static OUT_OF_MEMORY: Callback<OutOfMemoryFn> = Callback::new();
pub static EVENT: Callback<EventFn> = Callback::new();
pub static ARRAY: Callback<ArrayFn> = Callback::new();

impl<F: ?Sized + Send + Sync> Callback<F> {
    const fn new() -> Self {
        Self { is_set: AtomicBool::new(false), function: PerProcess::new() }
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    pub fn get(&'static self) -> Option<Arc<F>> {
        self.is_set().then(|| self.function.get().lock().clone()).flatten()
    }

    /// Returns the previous one, so that it is dropped outside the lock.
    pub fn set(&'static self, function: Option<Arc<F>>) -> Option<Arc<F>> {
        let mut current = self.function.get().lock();
        self.is_set.store(function.is_some(), Relaxed);
        std::mem::replace(&mut current, function)
    }
}
