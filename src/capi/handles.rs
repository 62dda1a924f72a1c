//! Objects that C knows by a handle. A handle is a number that is never reused, so a stale or wild one is an error.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::sync::RwLock;
use crate::base::{PerProcess, Result, invalid, rank};

/// Shared by all types of object, so that one's handle is never another's. Small numbers stay invalid.
static NEXT: AtomicUsize = AtomicUsize::new(1 << 48);

pub(super) struct Handles<T> {
    noun: &'static str,
    live: PerProcess<RwLock<HashMap<usize, Arc<T>>, rank::Leaf>>,
}

impl<T: Send + Sync> Handles<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, live: PerProcess::new() }
    }

    pub fn add(&'static self, object: T) -> u64 {
        let handle = NEXT.fetch_add(16, Relaxed);
        self.live.get().write().insert(handle, Arc::new(object));
        handle as u64
    }

    pub fn get<H>(&'static self, handle: *const H) -> Result<Arc<T>> {
        let found = self.live.get().read().get(&handle.addr()).cloned();
        found.ok_or_else(|| invalid(format!("{handle:p} is not a live {}", self.noun)))
    }

    /// Ends a handle, unless `finish` fails. NULL is ignored.
    pub fn remove<H>(&'static self, handle: *const H, finish: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        if !handle.is_null() {
            // This reference outlasts the lock, so the object is dropped outside it.
            let object = self.get(handle)?;
            finish(&object)?;
            self.live.get().write().remove(&handle.addr());
        }
        Ok(())
    }
}
