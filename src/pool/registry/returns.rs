//! Idle memory on its way back, to the driver or from the parking to the cache. Meanwhile it is in no list, so a request
//! that has been refused waits for it.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::base::sync::{self, AtomicU64};

const NAP: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Returns {
    begun: AtomicU64,
    ended: AtomicU64,
}

/// No user's callback may run while it lives: the callback could wait for a request that waits for this.
pub struct Returning<'a>(&'a Returns);

impl Drop for Returning<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, AcqRel);
    }
}

impl Returns {
    /// Call it under the lock under which the memory left its list.
    pub fn begin(&self) -> Returning<'_> {
        self.begun.fetch_add(1, AcqRel);
        Returning(self)
    }

    pub fn begun(&self) -> u64 {
        self.begun.load(Acquire)
    }

    /// Waits until as many have ended as have begun by now, and gives that number.
    pub fn wait(&self) -> u64 {
        let begun = self.begun();
        while self.ended.load(Acquire) < begun {
            sync::sleep(NAP);
        }
        begun
    }
}
