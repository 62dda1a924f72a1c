//! What becomes of an exported block after its free. `store::loans` has the rules.

use super::dispose::{collect, dispose};
use super::release::release;
use crate::base::Size;
use crate::driver::OrCount;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::block::{Block, Origin};
use crate::pool::store::quota::Quota;
use crate::sharing::Export;
use crate::source::Source;

/// For a block that is being freed. Returns whether it must be kept from the cache.
pub fn begin(block: &Block, export: Export) -> bool {
    export.withdraw();
    let is_lent = match block.origin {
        // The driver's free looks after its importers.
        Origin::Direct => false,
        Origin::Adopted(_) if export.is_public() => false,
        _ => export.is_public() || export.is_held(),
    };
    if is_lent {
        pool_by_id(block.pool).lock().loans_mut().expect(block.address, export);
    }
    is_lent
}

/// For after a free that has waited: gives back the segments that only a public block keeps, which ends its handle.
pub fn release_spent(pool: &Pool) {
    collect(pool);
    // The free itself has succeeded; what the driver will not take back now stays cached.
    release(pool, |source, _| source == Source::Segments, Quota::of(Size::ZERO)).or_count();
}

/// The last resort when memory has run out: caches the public blocks that live neighbours keep from the driver. CUDA
/// forbids an importer to keep a block open past its free, and those that are known to have are still respected.
pub fn call_in(pool: &Pool) {
    let blocks = pool.lock().loans_mut().take_unheld();
    blocks.into_iter().for_each(|block| dispose(block, None));
}
