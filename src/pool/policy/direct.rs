//! Direct blocks come straight from the driver, and go straight back. With `DISABLE`, all do.

use crate::base::{Kind, Result, Size};
use crate::driver::{StreamHandle, driver};
use crate::pool::backing::whole;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::block::{Block, Need, Origin};
use crate::source::Source;

/// Stream-ordered device memory comes from the driver's own pool. It is marked as pages, which it resembles.
/// `size` is not rounded, so that tools which check bounds see the true one.
pub fn allocate(pool: &Pool, need: &Need, size: Size, stream: Option<StreamHandle>) -> Result<Block> {
    let stream = stream.filter(|_| need.kind() == Kind::Device && !need.whole);
    let source = match need.source {
        Source::Segments | Source::Pages if stream.is_some() => Source::Pages,
        Source::Pages => Source::Segments,
        source => source,
    };
    let _entered = pool.context().map(|context| context.enter()).transpose()?;
    let (address, charge) = pool.budget(need.kind()).spend(size, || match stream {
        Some(stream) => driver()?.allocate_async(size, stream),
        None => source.allocate(size),
    })?;
    pool.lock().hold(need.kind(), charge, 1);
    Ok(Block { pool: pool.id, source, address, size, origin: Origin::Direct })
}

/// Gives a direct block to the driver's own free, which orders it.
pub fn free(block: &Block, stream: Option<StreamHandle>) -> Result<()> {
    let pool = pool_by_id(block.pool);
    match stream {
        Some(stream) if block.kind() == Kind::Device => driver()?.free_async(block.address, stream)?,
        _ => {
            let entered = pool.context().map(|context| context.enter()).transpose()?;
            // The driver's free does not wait for memory of its own pool.
            if block.source == Source::Pages || (stream.is_some() && block.source == Source::System) {
                stream.map_or_else(|| pool.progress.wait(), |stream| driver()?.synchronize_stream(stream))?;
            }
            // After a reset the memory is gone, and its address may be someone else's.
            if block.source == Source::Pages || !matches!(entered, Some(None)) {
                whole::destroy(block)?;
            }
        }
    }
    whole::let_go(block, 1);
    Ok(())
}
