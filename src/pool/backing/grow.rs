//! Picks the way to grow for a need.

use super::{pages, segments, whole};
use crate::base::Result;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Need, Obtained};
use crate::pool::store::slack::Fit;
use crate::source::Source;

/// It may turn out to be a hit, if another thread has grown the pool meanwhile.
pub fn grow(pool: &Pool, need: &Need, fit: Fit) -> Result<Obtained> {
    match need.heap() {
        Some(heap) if need.source == Source::Pages => pages::grow(pool, need, heap, fit).or_else(|error| {
            let lacks_addresses = pool.context().is_some_and(|context| context.lacks_addresses());
            if lacks_addresses { grow(pool, &Need { source: Source::Segments, ..*need }, fit) } else { Err(error) }
        }),
        Some(heap) => segments::grow(pool, need, heap, fit).map(Obtained::miss),
        None => whole::grow(pool, need).map(Obtained::miss),
    }
}
