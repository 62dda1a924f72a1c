//! Shrinks the cache: on request, and to keep within the limits.

use super::binding::device_or_current;
use super::budget::{Account, Budget, Limit, budgets};
use super::release::Quota;
use super::{Pool, local, order, registry};
use crate::base::{Bytes, Device, Result};
use crate::driver::StreamHandle;
use crate::options::UNLIMITED;
use crate::source::Source;

impl Pool {
    /// Whether a wait would make more memory available.
    pub(super) fn has_pending(&'static self) -> bool {
        let state = self.lock();
        let in_cache = !state.pending_streams(|_| true).is_empty()
            || state.shelf.idle.values().any(|shelved| !shelved.is_finished());
        drop(state);
        in_cache || self.has_open_fences() || !self.awaited_pools().is_empty()
    }

    /// Collects all that is known to have finished.
    pub(super) fn collect(&'static self) {
        self.drain_caches();
        self.unpark();
        self.settle_all();
    }

    /// Makes every cached block clean, waiting for the GPU if need be. What a graph holds stays held.
    pub(super) fn finish_pending(&'static self) -> Result<()> {
        self.catch_up()?;
        self.collect();
        if self.has_pending() {
            let others = self.awaited_pools().into_iter().filter(|&other| other != self);
            others.chain([self]).try_for_each(Pool::wait)?;
            self.unpark();
            self.settle_all();
        }
        Ok(())
    }

    pub(super) fn release_everything(&'static self) -> Result<()> {
        self.finish_pending()?;
        self.release(|_, _| true, Quota::ALL)?;
        self.release_addresses();
        Ok(())
    }
}

impl Account {
    fn cached(self) -> Bytes {
        self.stats(|_| true).cached_bytes
    }

    /// Gives back memory for as long as `quota` asks for more: first what has finished, and then the rest.
    pub(super) fn shrink(self, quota: impl Fn() -> Quota) -> Result<()> {
        for may_wait in [false, true] {
            for pool in self.pools().filter(|_| !quota().is_met()) {
                if may_wait {
                    pool.finish_pending()?
                } else {
                    pool.collect()
                }
                pool.release(|source: Source, _| self.covers(source.kind()), quota())?;
            }
        }
        Ok(())
    }

    fn trim(self, keep: Bytes) -> Result<()> {
        self.shrink(|| Quota::bytes(self.cached().saturating_sub(keep)))?;
        for pool in self.pools() {
            pool.lock_to_count().forget_history(|kind| self.covers(kind));
            if self.device().is_some() {
                pool.inside().map(|_inside| pool.release_addresses())?;
            }
        }
        Ok(())
    }
}

impl Budget {
    /// What must go for the limits to hold.
    fn surplus(&self) -> Quota {
        let (held, account) = (self.held(), self.account);
        let cached = if held > self.limit(Limit::Cached) { account.cached() } else { 0 };
        let idle_blocks = |pool: &Pool| {
            pool.lock().idle_allocations(|source: Source, _| account.covers(source.kind())).count() as u64
        };
        let blocks = match self.limit(Limit::CachedBlocks) {
            UNLIMITED => 0,
            most => account.pools().map(idle_blocks).sum::<u64>().saturating_sub(most),
        };
        let bytes = held.saturating_sub(self.limit(Limit::Held)).max(cached.saturating_sub(self.limit(Limit::Cached)));
        Quota { blocks, ..Quota::bytes(bytes) }
    }

    /// Makes the limits hold now, as far as live blocks allow.
    pub(super) fn enforce(&self) -> Result<()> {
        self.account.pools().for_each(Pool::drain_caches);
        self.account.shrink(|| self.surplus())
    }

    /// Keeps to the limits with what has finished. A free that has not waited does not start to now.
    pub(super) fn enforce_after_free(&self, has_waited: bool, stream: Option<StreamHandle>) {
        if !self.needs_watching() || self.surplus().is_met() {
            return;
        }
        let mut is_capturing = false;
        if let Some((Ok((_, order)), handle)) = stream.map(|handle| (order::resolve(handle), handle)) {
            match order {
                order::Order::Running(stream) => drop(stream.record(handle)),
                order::Order::Capturing(_) => is_capturing = true,
            }
        }
        for pool in self.account.pools() {
            let chosen = |source: Source, _| self.account.covers(source.kind());
            let (_, idle_segments) = pool.lock().idle_bytes(chosen);
            let may_free = has_waited || (idle_segments > 0 && !is_capturing && pool.is_idle());
            pool.collect();
            // The free itself has succeeded; what the driver will not take back now is tried again after the next.
            let _ = pool
                .release(|source, heap| chosen(source, heap) && (may_free || source == Source::Pages), self.surplus());
        }
        if !self.needs_watching() {
            local::reconfigure();
        }
    }
}

/// Whose memory a call means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The current device.
    Current,
    /// This device.
    Device(Device),
    /// The host: pinned and system memory.
    Host,
}

impl Place {
    /// The device's number, checked; `None` for the host.
    pub(crate) fn device(self) -> Result<Option<Device>> {
        match self {
            Place::Current => device_or_current(None).map(Some),
            Place::Device(device) => device_or_current(Some(device)).map(Some),
            Place::Host => Ok(None),
        }
    }

    pub(super) fn accounts(self) -> Result<Vec<Account>> {
        registry::start();
        Ok(self.device()?.map_or(vec![Account::Pinned, Account::System], |device| vec![Account::Device(device)]))
    }
}

/// Gives memory back until at most `keep` bytes are cached, as far as live blocks allow. It may wait for the device.
pub fn trim(place: Place, keep: Bytes) -> Result<()> {
    place.accounts()?.into_iter().try_for_each(|account| account.trim(keep))
}

/// Gives back all cached memory, of every kind and device.
pub fn clear() -> Result<()> {
    registry::start();
    budgets().map(|budget| budget.account.trim(0)).fold(Ok(()), Result::and)
}
