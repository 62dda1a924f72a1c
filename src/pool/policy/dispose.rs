//! The last step for a block that is not live: into the cache, or out of the pool.

use std::sync::Arc;

use super::direct;
use crate::base::{Result, rank, warn};
use crate::driver::OrCount;
use crate::pool::backing::{spills, whole};
use crate::pool::contexts::binding::{catch_up, inside};
use crate::pool::live::debug::{self, Custody};
use crate::pool::order::launches::may_wait;
use crate::pool::order::stream::Stream;
use crate::pool::order::ticket::Ticket;
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::block::{Block, Origin};
use crate::pool::store::parking::{Advanced, Parked};
use crate::pool::thread::cache::drain_caches;

/// Caches a block behind what `stream` has queued. A block that is never cached must have no work pending.
pub fn dispose(block: Block, stream: Option<&Arc<Stream>>) {
    let unlent = if mode::has_exported() { pool_by_id(block.pool).lock().loans_mut().keep(block) } else { Some(block) };
    let Some(block) = unlent else { return };
    match block.origin {
        Origin::Whole if debug::finished(&block) == Custody::Lost => whole::disown(&block),
        Origin::Heap(..) | Origin::Stitched | Origin::Whole => pool_by_id(block.pool).lock().put(&block, stream),
        Origin::Direct => _ = direct::free(&block, None).inspect_err(|error| warn(error)).or_count(),
        Origin::Spilled => spills::put(pool_by_id(block.pool), block.address),
        Origin::Adopted(_) => {
            whole::let_go(&block, 0);
            if let Origin::Adopted(deleter) = block.origin {
                rank::call_user(|| deleter(block.address.0));
            }
        }
    }
}

/// Disposes of the parked blocks whose tickets are done. Deleters of adopted blocks run here.
pub fn unpark(pool: &Pool) {
    if mode::has_exported() {
        let mut state = pool.lock();
        for block in state.loans_mut().take_returned() {
            state.parking_mut().add(Parked::ready(block));
        }
    }
    if !pool.lock().parking_mut().has_queued() {
        return;
    }
    // Entering the context drops the blocks that a reset has taken, and keeps a deleter from breaking a capture.
    let _inside = inside(pool).or_count();
    loop {
        let next = pool.lock().parking_mut().next_tickets();
        next.iter().for_each(Ticket::poll);
        let mut state = pool.lock();
        let Advanced { ready, requeued } = state.parking_mut().advance();
        let ready: Vec<_> = ready.into_iter().filter_map(|parked| state.return_to_arena(parked)).collect();
        let returning = (!ready.is_empty()).then(|| pool.returns.begin());
        drop(state);
        let (pooled, others): (Vec<_>, Vec<_>) = ready.into_iter().partition(Block::is_pooled);
        pooled.into_iter().for_each(|block| dispose(block, None));
        drop(returning);
        for block in others {
            // The driver's free waits for the device, and so may a deleter. After a reset it fails until the next context.
            let is_early = matches!(block.origin, Origin::Direct) && pool.device.is_some() && pool.context().is_none();
            if may_wait() && !is_early {
                dispose(block, None)
            } else {
                pool.lock().parking_mut().add(Parked::ready(block))
            }
        }
        if requeued == 0 {
            break;
        }
    }
}

/// Makes clean all that is known to have finished.
pub fn collect(pool: &Pool) {
    drain_caches(pool);
    unpark(pool);
    pool.settle_all();
}

/// Makes every cached block clean, waiting for the GPU if need be. What a graph holds stays held.
pub fn finish_pending(pool: &Pool) -> Result<()> {
    catch_up(pool)?;
    collect(pool);
    if pool.has_pending() && may_wait() {
        let awaited = pool.lock().parking_mut().awaited();
        let others = awaited.into_iter().filter(|&other| other != pool.progress);
        others.chain([pool.progress]).try_for_each(|progress| progress.wait())?;
        unpark(pool);
        pool.settle_all();
    }
    Ok(())
}
