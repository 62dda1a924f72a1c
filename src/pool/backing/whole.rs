//! Whole driver allocations: making one that is cached whole, and giving one back.

use crate::base::{Kind, Result, rank};
use crate::observe::callbacks;
use crate::pool::live::debug::{self, Custody};
use crate::pool::order::launches::may_wait;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::block::{Block, Need};
use crate::pool::store::whole_blocks::Whole;
use crate::pool::thread::local::lock_to_count;

pub fn grow(pool: &Pool, need: &Need) -> Result<Block> {
    let (address, charge) = pool.budget(need.kind()).spend(need.size, || need.source.allocate(need.size))?;
    let whole = Whole { source: need.source, size: need.size, address };
    let mut state = lock_to_count(pool);
    state.hold(need.kind(), charge, 1);
    state.whole_blocks_mut().add(whole);
    Ok(whole.block(pool.id))
}

pub enum Fate {
    Gone,
    /// The helper's lull ended while the array callback ran.
    Kept,
}

/// Frees a block that is a whole driver allocation. It still counts as held.
pub fn destroy(block: &Block) -> Result<Fate> {
    if debug::leaving_cache(block) == Custody::Lost {
        return Ok(Fate::Gone);
    }
    if let Some(callback) = callbacks::ARRAY.get().filter(|_| block.kind() == Kind::Array) {
        rank::call_user(|| callback(block.address.0));
        if block.is_cached() && !may_wait() {
            return Ok(Fate::Kept);
        }
    }
    let _freeing = pool_by_id(block.pool).budget(block.kind()).begin_driver_free();
    // SAFETY: the pool owns this allocation, and no caller holds any of it.
    unsafe { block.source.free(block.address, block.size) }.map(|()| Fate::Gone)
}

/// Stops counting a whole allocation as held.
pub fn let_go(block: &Block, driver_frees: u64) {
    lock_to_count(pool_by_id(block.pool)).let_go(block.kind(), block.size, driver_frees);
}

/// Forgets a whole allocation that is no longer the pool's, without freeing it.
pub fn disown(block: &Block) {
    pool_by_id(block.pool).lock().whole_blocks_mut().remove(block.address);
    let_go(block, 0);
}
