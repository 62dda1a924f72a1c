//! Memory pools: what stream-ordered allocations are counted in, and take their share of a device from.

use std::collections::BTreeMap;

use super::{Charge, round_up};
use crate::driver::{Handle, new_handle};
use crate::settings::MAX_DEVICES;
use crate::status::{Error, Status, ensure, need};

/// A pool grows and shrinks by this much.
const PIECE: u64 = 32 << 20;

#[derive(Default)]
pub struct Pool {
    pub device: usize,
    pub is_default: bool,
    /// It lasts until its last allocation is freed.
    pub is_destroyed: bool,
    pub handle_types: u32,
    /// 0 for none.
    pub max_size: u64,
    /// Each device's `CUmemAccess_flags`.
    pub access: [u32; MAX_DEVICES],
    /// The three `CU_MEMPOOL_ATTR_REUSE_*`, which change nothing here.
    pub forbids_reuse: [bool; 3],
    pub release_threshold: u64,
    /// The sizes of its allocations as they were asked for.
    pub used: u64,
    pub used_high: u64,
    pub reserved_high: u64,
    pieces: Vec<Charge>,
}

impl Pool {
    pub fn on(device: usize) -> Pool {
        Pool { device, ..Pool::default() }
    }

    pub fn reserved(&self) -> u64 {
        self.pieces.len() as u64 * PIECE
    }

    pub fn take(&mut self, size: u64) -> Status {
        let used = self.used.checked_add(size).ok_or(Error::OUT_OF_MEMORY)?;
        let needed = round_up(used, PIECE)?;
        ensure(self.max_size == 0 || needed - PIECE < self.max_size, Error::OUT_OF_MEMORY)?;
        let more = (self.pieces.len() as u64..needed / PIECE).map(|_| Charge::on_device(self.device, PIECE));
        self.pieces.extend(more.collect::<Status<Vec<_>>>()?);
        self.used = used;
        self.used_high = self.used_high.max(used);
        self.reserved_high = self.reserved_high.max(self.reserved());
        Ok(())
    }

    pub fn trim_to(&mut self, keep: u64) {
        self.pieces.truncate(self.used.max(keep).div_ceil(PIECE) as usize);
    }

    pub fn release_above_threshold(&mut self) {
        self.trim_to(self.release_threshold / PIECE * PIECE);
    }
}

#[derive(Default)]
pub struct Pools {
    all: BTreeMap<Handle, Pool>,
    defaults: [Option<Handle>; MAX_DEVICES],
    pub chosen: [Option<Handle>; MAX_DEVICES],
}

impl Pools {
    pub fn add(&mut self, pool: Pool) -> Handle {
        let handle = new_handle();
        self.all.insert(handle, pool);
        handle
    }

    pub fn default_of(&mut self, device: usize) -> Handle {
        let handle = self.defaults[device].unwrap_or_else(|| self.add(Pool { is_default: true, ..Pool::on(device) }));
        *self.defaults[device].insert(handle)
    }

    pub fn current_of(&mut self, device: usize) -> Handle {
        self.chosen[device].unwrap_or_else(|| self.default_of(device))
    }

    /// For a handle that the program gave.
    pub fn get(&mut self, handle: Handle) -> Status<&mut Pool> {
        need(self.all.get_mut(&handle).filter(|pool| !pool.is_destroyed))
    }

    /// For the handle of a live allocation.
    pub fn of_allocation(&self, handle: Handle) -> &Pool {
        &self.all[&handle]
    }

    pub fn give_back(&mut self, handle: Handle, size: u64) {
        self.all.entry(handle).and_modify(|pool| pool.used -= size);
        self.all.retain(|_, pool| !pool.is_destroyed || pool.used != 0);
    }

    pub fn destroy(&mut self, handle: Handle) -> Status {
        need(Some(self.get(handle)?).filter(|pool| !pool.is_default))?.is_destroyed = true;
        self.chosen.iter_mut().for_each(|chosen| _ = chosen.take_if(|chosen| *chosen == handle));
        self.give_back(handle, 0);
        Ok(())
    }

    /// What each synchronising call does.
    pub fn release_above_thresholds(&mut self) {
        self.all.values_mut().for_each(Pool::release_above_threshold);
    }
}
