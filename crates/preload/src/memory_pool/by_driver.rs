//! The blocks that the driver serves from its memory pools. What it holds for them is counted, and kept within `LIMIT`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, PoisonError};

use super::ledger::in_pieces;
use super::ledgers::{self, Mark};
use crate::cuda::{self, Device, Ptr, SUCCESS, Status, Stream};
use crate::unpooled::{self, Room, What};
use crate::{driver, fork, pressure};

static HAS_HAD_BLOCKS: AtomicBool = AtomicBool::new(false);

/// The ledger and size of each live block, by its address.
fn with_blocks<T>(action: impl FnOnce(&mut BTreeMap<usize, (Mark, usize)>) -> T) -> T {
    static BLOCKS: Mutex<BTreeMap<usize, (Mark, usize)>> = Mutex::new(BTreeMap::new());
    fork::while_none_starts(|| action(&mut BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn read(ledger: Mark, which: std::ffi::c_int) -> Option<usize> {
    // SAFETY: the visit keeps the memory pool alive.
    ledger.visit(|handle| unsafe { driver::memory_pool_bytes(handle, which) }).flatten()
}

fn reserve(ledger: Mark, bytes: usize) -> Result<Room, Status> {
    unpooled::reserve(What::DRIVER_POOL, ledger.device(), bytes)
}

/// # Safety
/// `out`, which is not null, and `stream` are what `driver` passes on.
pub unsafe fn allocate(
    driver: impl Fn() -> Status,
    ledger: Mark,
    out: *mut Ptr,
    size: usize,
    stream: Stream,
) -> Status {
    // In this order, another thread's growth in between is not taken for this one's.
    let [used, held] = [cuda::USED, cuda::RESERVED].map(|which| read(ledger, which).unwrap_or(0));
    // The driver goes on counting a block that `cuMemFree` has freed.
    let foreseen_growth = in_pieces(used.min(ledger.used()) + size).saturating_sub(held);
    // SAFETY: the caller's promise.
    let refuse = |status| unsafe {
        out.write(null_mut());
        status
    };
    let room = match reserve(ledger, foreseen_growth) {
        Ok(room) => Cell::new(Some(room)),
        Err(refusal) => return refuse(refusal),
    };
    let growth = Cell::new(0);
    let status = pressure::retry(|| {
        let turn = ledger.counting.take();
        let (status, counted) = (driver(), ledger.held_by_driver.load(SeqCst));
        if let Some(held) = read(ledger, cuda::RESERVED).filter(|&held| status == SUCCESS && held != counted) {
            growth.set(held.saturating_sub(counted));
            publish(ledger, held, room.take());
            drop(turn);
            recount(ledger);
        }
        status
    });
    drop(room);
    if status != SUCCESS {
        return status;
    }
    // SAFETY: the driver has just written it.
    let block = unsafe { *out };
    // What seemed spare may have been in fragments, or in use on another stream. The limit may then be passed.
    if growth.get() > foreseen_growth
        && let Err(refusal) = reserve(ledger, 0)
    {
        // SAFETY: the program has not got the block.
        unsafe { driver::free_async(block, stream) };
        return refuse(refusal);
    }
    ledger.add(size);
    HAS_HAD_BLOCKS.store(true, Relaxed);
    with_blocks(|blocks| blocks.insert(block.addr(), (ledger, size)));
    SUCCESS
}

/// Makes the driver's call, which frees `ptr` if it succeeds.
pub fn free(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    // Taken beforehand: once it is freed, another thread may get the same address.
    let block = HAS_HAD_BLOCKS.load(Relaxed).then(|| with_blocks(|blocks| blocks.remove(&ptr.addr()))).flatten();
    let status = driver();
    match block {
        Some((ledger, size)) if status == SUCCESS => {
            ledger.remove(size);
            if ledger.is_destroyed() {
                recount(ledger);
            }
        }
        Some(block) => _ = with_blocks(|blocks| blocks.insert(ptr.addr(), block)),
        None => {}
    }
    status
}

/// What the driver holds now. It keeps the memory of a destroyed memory pool until the last free.
fn held_now(ledger: Mark) -> Option<usize> {
    if ledger.is_destroyed() && ledger.used() == 0 { Some(0) } else { read(ledger, cuda::RESERVED) }
}

/// The driver may give the handle to another memory pool at any time, so the count goes by the ledger's number.
fn publish(ledger: Mark, held: usize, room: Option<Room>) {
    let device = ledger.device();
    ledger.held_by_driver.store(held, SeqCst);
    unpooled::publish(What::DRIVER_POOL, ledger.number().into(), device, &ledger.held_by_driver, room);
}

/// What the driver holds, if that is not what is counted.
#[inline]
fn news(ledger: Mark) -> Option<usize> {
    let counted = Some(ledger.held_by_driver.load(SeqCst)).filter(|&counted| counted != 0)?;
    held_now(ledger).filter(|&held| held != counted)
}

/// Finds out whether the driver has given memory back. A thread that is counting looks again after its turn.
#[inline]
pub fn recount(ledger: Mark) {
    while news(ledger).is_some()
        && let Some(_turn) = ledger.counting.try_take()
    {
        news(ledger).inspect(|&held| publish(ledger, held, None));
    }
}

/// Recounts a device's memory pools. If it is short of room, they first give back what they can.
pub fn recount_device(device: Device, is_pressed: bool) {
    for ledger in ledgers::all().filter(|ledger| ledger.device() == device) {
        if is_pressed && ledger.held_by_driver.load(SeqCst) != 0 {
            // A request is about to be refused, so this count cannot be left to another thread.
            let _turn = ledger.counting.take();
            // SAFETY: the visit keeps the memory pool alive.
            ledger.visit(|handle| unsafe { driver::trim_memory_pool(handle) });
            news(ledger).inspect(|&held| publish(ledger, held, None));
        }
        recount(ledger);
    }
}
