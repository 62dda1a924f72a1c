//! `DISABLE`: every block comes straight from the driver, and goes straight back.

use super::Pool;
use super::allocate::Request;
use super::block::{Block, Need, Origin};
use crate::base::{Kind, Result};
use crate::driver::{StreamHandle, driver};
use crate::source::Source;

impl Pool {
    /// Even with no cache, freed blocks may be parked behind streams and graphs.
    pub(super) fn obtain_direct(&'static self, need: &Need, request: &Request) -> Result<Block> {
        match self.allocate_direct(need, request) {
            Err(refusal) if refusal.is_out_of_memory() => {
                let _inside = self.inside()?;
                self.account(need.kind()).pools().try_for_each(Pool::finish_pending)?;
                self.allocate_direct(need, request)
            }
            allocated => allocated,
        }
    }

    /// Stream-ordered device memory comes from the driver's own pool. It is marked as pages, which it resembles.
    fn allocate_direct(&'static self, need: &Need, request: &Request) -> Result<Block> {
        let size = request.size.saturating_add(request.alignment.saturating_sub(crate::base::ALIGNMENT));
        let stream = request.stream.filter(|_| need.kind() == Kind::Device && !need.whole);
        let source = match need.source {
            Source::Segments | Source::Pages if stream.is_some() => Source::Pages,
            Source::Pages => Source::Segments,
            source => source,
        };
        let _entered = self.context().map(|context| context.enter()).transpose()?;
        let address = self.budget(need.kind()).spend(size.min(need.size), || match stream {
            Some(stream) => driver()?.allocate_async(size, stream),
            None => source.allocate(size),
        })?;
        self.lock().ledger(need.kind()).grew(size, 1);
        Ok(Block { pool: self, source, address, size, origin: Origin::Direct })
    }
}

impl Block {
    /// Gives a direct block to the driver's own free, which orders it.
    pub(super) fn free_direct(&self, stream: Option<StreamHandle>) -> Result<()> {
        match stream {
            Some(stream) if self.kind() == Kind::Device => driver()?.free_async(self.address, stream)?,
            _ => {
                let entered = self.pool.context().map(|context| context.enter()).transpose()?;
                // The driver's free does not wait for memory of its own pool.
                if self.source == Source::Pages || (stream.is_some() && self.source == Source::System) {
                    stream.map_or_else(|| self.pool.wait(), |stream| driver()?.synchronize_stream(stream))?;
                }
                // After a reset the memory is gone, and its address may be someone else's.
                if self.source == Source::Pages || !matches!(entered, Some(None)) {
                    self.destroy()?;
                }
            }
        }
        self.leave(1);
        Ok(())
    }
}
