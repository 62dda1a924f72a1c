//! State that a forked child keeps, though not its lock.

use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::sync::Mutex;
use super::{PerProcess, rank};

/// A static whose value is replaced in one step, so that it is whole whenever a fork comes.
pub struct Inherited<T> {
    /// Null for the default, or else a box.
    value: AtomicPtr<T>,
    /// Keeps the box alive while it is read.
    lock: PerProcess<Mutex<(), rank::Leaf>>,
    owns: PhantomData<T>,
}

impl<T: Clone + Default + Send> Inherited<T> {
    pub const fn new() -> Self {
        Self { value: AtomicPtr::new(std::ptr::null_mut()), lock: PerProcess::new(), owns: PhantomData }
    }

    pub fn get(&'static self) -> T {
        let _locked = self.lock.get().lock();
        // SAFETY: a box is freed only under the lock.
        unsafe { self.value.load(Acquire).as_ref() }.cloned().unwrap_or_default()
    }

    /// `also` runs under the lock, for what must change in the same order as the value.
    pub fn set(&'static self, value: T, also: impl FnOnce()) {
        let _locked = self.lock.get().lock();
        let old = self.value.swap(Box::into_raw(Box::new(value)), AcqRel);
        also();
        if !old.is_null() {
            // SAFETY: it is a box from an earlier call, which no reader can reach any more.
            drop(unsafe { Box::from_raw(old) });
        }
    }
}
