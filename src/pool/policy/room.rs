//! What the pool does before it grows past its slack.

use super::lenders;
use super::release::release_excess;
use crate::base::Size;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need};
use crate::pool::store::heap::HeapId;
use crate::pool::store::quota::Quota;
use crate::pool::store::slack::FLOOR;
use crate::pool::store::state::State;
use crate::pool::thread::local::lock_to_count;
use crate::ranges::Effort;
use crate::source::Source;

/// Less idle memory than this is not worth a look at the device, nor the driver's time.
const WORTH_RELEASING: Size = Size::mib(16);

/// How much of the `excess` should go now.
fn due(state: &State, need: &Need, excess: Size) -> Size {
    let Some(small) = need.heap().filter(|heap| !heap.is_large()) else { return excess };
    // One growth for small blocks adds too little to be worth upsetting the places of the large ones.
    // Growths are of 2 MiB. Segments have a wider bound than pages, and cost more to give back.
    let (growths, most) = if need.source == Source::Pages { (4, WORTH_RELEASING) } else { (32, FLOOR) };
    if (state.heaps()[small].extents.len() + 1).is_multiple_of(growths) { excess.min(most) } else { Size::ZERO }
}

/// Releases idle memory that `need` cannot use. Looking at the device may turn up a block after all.
///
/// Releasing anything but pages waits for the device. That is done only if the device is seen to be idle, or at the
/// ceiling; otherwise it is left to the next free that waits anyway.
pub fn make_room(pool: &Pool, need: &Need) -> Option<Block> {
    let kind = need.kind();
    let mut state = lock_to_count(pool);
    state.note_growth(need);
    let (excess, allowed) = (state.excess(kind, need.size), state.allowed(kind, need.size));
    let due = due(&state, need, excess);
    drop(state);
    // Thread caches would fill all the slack with small blocks that only their own streams can use.
    let is_small = need.heap().is_some_and(|heap| !heap.is_large());
    let found = (excess > Size::ZERO || is_small).then(|| lenders::search_harder(pool, need)).flatten();
    if found.is_some() || due < WORTH_RELEASING {
        return found;
    }

    // Idle pages that the need may use are cheaper to stitch than to make again.
    let own_pages = need.heap().filter(|_| need.source == Source::Pages);
    let is_other =
        |source: Source, heap: Option<HeapId>| source.kind() == kind && (heap != own_pages || heap.is_none());
    let mut state = pool.lock();
    let idle = state.releasable().idle_sizes(is_other);
    let has_guarded = own_pages.is_some_and(|heap| state.heaps()[heap].has_idle_above(need.size));
    drop(state);
    let has_segments = idle.others >= WORTH_RELEASING && !need.capturing;
    let is_at_ceiling = excess.min(idle.others) > allowed + FLOOR * 2;
    let may_wait = has_segments && (is_at_ceiling || pool.progress.is_idle());
    if idle.others >= WORTH_RELEASING && !may_wait {
        pool.mark_overgrown();
    }
    if !(may_wait || has_guarded || idle.pages >= WORTH_RELEASING) {
        return None;
    }
    if let Some((stream, handle)) = need.stream.filter(|_| has_guarded || is_at_ceiling) {
        pool.announce(stream, handle);
    }
    pool.settle_all();
    let found = pool.lock().take(need, Effort::Careful);
    if found.is_none() {
        let chosen = |source: Source, _| source.kind() == kind && (may_wait || source == Source::Pages);
        release_excess(pool, chosen, Quota { spares: own_pages.map(|heap| (heap, need.size)), ..Quota::of(due) });
    }
    found
}
