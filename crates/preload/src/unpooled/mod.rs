//! Tells the pool of device memory that the driver serves, so that it is counted and `LIMIT` bounds it.

mod array_size;
pub mod arrays;
pub mod graphs;
pub mod mappings;
mod plain_graphs;

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::cuda::{Device, OUT_OF_MEMORY, Status};
use crate::memory_pool::by_driver;
pub use crate::pool::What;
use crate::pool::{CURRENT_DEVICE, Pool};
use crate::{driver, witness};

/// Room under a device's limit, held while the driver is asked. Dropping it gives the room back.
pub struct Room {
    what: What,
    device: Device,
    reserved: usize,
}

/// The cache gives way first. It fails only if the limit refuses, which the library has then reported.
pub fn reserve(what: What, device: Device, bytes: usize) -> Result<Room, Status> {
    let device = Some(device).filter(|&it| it != CURRENT_DEVICE).or_else(driver::current_device).unwrap_or(device);
    let mut reserved = 0;
    // Any other failure comes of a bad device, which is for the driver to refuse.
    match Pool::get().map(|pool| (pool.hook_reserve)(what, device, bytes, &mut reserved)) {
        Some(OUT_OF_MEMORY) => {
            witness::saw_allocation();
            Err(OUT_OF_MEMORY)
        }
        _ => Ok(Room { what, device, reserved }),
    }
}

impl Room {
    /// The driver has granted the request, and what `id` names now takes `bytes` in all.
    fn count(mut self, id: u64, bytes: usize) {
        tell(self.what, id, self.device, bytes, std::mem::take(&mut self.reserved));
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // Nothing has this id.
        if self.reserved != 0 {
            tell(self.what, u64::MAX, self.device, 0, self.reserved);
        }
    }
}

/// Memory of one size, which counts for as long as this lives.
struct Counted {
    what: What,
    id: u64,
}

impl Counted {
    /// The driver's handles are used again, so it gets an id of its own.
    fn new(room: Room, bytes: usize) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let counted = Self { what: room.what, id: MADE.fetch_add(1, Relaxed) };
        room.count(counted.id, bytes);
        counted
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        count(self.what, self.id, CURRENT_DEVICE, 0);
    }
}

/// What `id` names now takes `bytes`, whatever the limit. 0 ends it, and `device` is then ignored.
fn count(what: What, id: u64, device: Device, bytes: usize) {
    tell(what, id, device, bytes, 0);
}

/// Counts `figure` under `id`. Threads that have changed it may be heard out of order, so each looks again afterwards.
pub fn publish(what: What, id: u64, device: Device, figure: &AtomicUsize, mut room: Option<Room>) {
    let mut told = None;
    while let Some(bytes) = Some(figure.load(SeqCst)).filter(|&bytes| told != Some(bytes)) {
        match room.take() {
            Some(room) => room.count(id, bytes),
            None => count(what, id, device, bytes),
        }
        told = Some(bytes);
    }
}

fn tell(what: What, id: u64, device: Device, bytes: usize, reserved: usize) {
    if bytes != 0 {
        witness::saw_allocation();
    }
    if let Some(pool) = Pool::get() {
        (pool.hook_recount_with)(recount);
        pool.explain("counting unpooled memory", (pool.hook_count)(what, id, device, bytes, reserved));
    }
}

/// The library calls this, with no lock held, before it reports unpooled memory and before its limit refuses a request.
extern "C" fn recount(device: Device, is_pressed: c_int) {
    by_driver::recount_device(device, is_pressed != 0);
    graphs::recount(device, is_pressed != 0);
}
