//! Releases idle memory: gives it back to the driver, least recently used first.

use crate::base::{Kind, Result, Size};
use crate::driver::OrCount;
use crate::observe::callbacks;
use crate::pool::backing::mapping::Mapper;
use crate::pool::backing::whole::{self, Fate};
use crate::pool::contexts::binding::inside;
use crate::pool::order::launches::may_wait;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::Block;
use crate::pool::store::cells;
use crate::pool::store::extents::Extent;
use crate::pool::store::heap::Lifted;
use crate::pool::store::quota::{Choice, Quota};
use crate::pool::store::releasable::Victim;
use crate::pool::store::state::State;
use crate::pool::store::whole_blocks::Whole;
use crate::pool::thread::local::lock_to_count;
use crate::source::Source;

/// Releases idle memory whose work has finished, and returns how much. For anything but pages, the driver waits for the
/// device. What it refuses to take stays cached, and the first such error is returned.
pub fn release(pool: &Pool, chosen: impl Choice, quota: Quota) -> Result<Size> {
    release_noting(pool, chosen, quota, |_, _| {})
}

/// Likewise, in order to stay within the slack. That is soft: what the driver will not take back now stays cached.
pub fn release_excess(pool: &Pool, chosen: impl Choice, quota: Quota) {
    release_noting(pool, chosen, quota, State::note_release).or_count();
}

fn release_noting(pool: &Pool, chosen: impl Choice, quota: Quota, note: fn(&mut State, &Victim)) -> Result<Size> {
    let inside = inside(pool)?;
    let is_held_here = |kind| pool.device.is_some() != (kind == Kind::System);
    let _changes = Kind::ALL.map(|kind| is_held_here(kind).then(|| pool.budget(kind).begin_change()));
    pool.progress.poll_fences();
    let mut mapper = Mapper::lock(pool);

    let mut state = pool.lock();
    // A fence holds back neither an unmapping nor an array's callback.
    let is_fenced = pool.progress.has_open_fences();
    // With no context only pages are left. Anything else is a new context's, which this thread has not entered.
    let is_outside = inside.is_none() && pool.device.is_some();
    let must_stay = |source| {
        (is_fenced && matches!(source, Source::Pages | Source::Array(_))) || (is_outside && source != Source::Pages)
    };
    let victims = state.releasable().pick_victims(|source, heap| chosen(source, heap) && !must_stay(source), quota);
    victims.iter().for_each(|victim| note(&mut state, victim));
    let returning = (!victims.is_empty()).then(|| pool.returns.begin());
    drop(state);

    let (mut results, mut others, mut arrays) = (Vec::new(), Vec::new(), Vec::new());
    for victim in victims {
        if let Victim::Extent(_, lifted) = &victim {
            cells::vacate(lifted.start, lifted.extent.size);
        }
        match victim {
            Victim::Extent(heap, lifted @ Lifted { extent: Extent { size, page: Some(page), .. }, .. }) => {
                results.push(mapper.release_page(heap, lifted, page).map(|()| size));
            }
            Victim::Whole(Whole { source: Source::Array(_), .. }, _) => arrays.push(victim),
            _ => others.push(victim),
        }
    }
    drop(mapper);
    results.extend(others.into_iter().map(|victim| release_allocation(pool, victim)));
    // A refused request waits for this return, and the array callback could wait for that request. So arrays go last,
    // and if there is a callback the return ends before them.
    let _returning = returning.filter(|_| callbacks::ARRAY.get().is_none());
    results.extend(arrays.into_iter().map(|victim| release_allocation(pool, victim)));
    results.into_iter().sum()
}

/// For anything but a page.
fn release_allocation(pool: &Pool, victim: Victim) -> Result<Size> {
    if !may_wait() {
        pool.lock().releasable().restore(victim);
        return Ok(Size::ZERO);
    }
    let block = match victim {
        Victim::Extent(heap, lifted) => Block::whole(pool.id, heap.source(), lifted.start, lifted.extent.size),
        Victim::Whole(whole, _) => whole.block(pool.id),
    };
    let fate = whole::destroy(&block);
    if !matches!(fate, Ok(Fate::Gone)) {
        pool.lock().releasable().restore(victim);
        return fate.map(|_| Size::ZERO);
    }
    whole::let_go(&block, 1);
    Ok(block.size)
}

/// For after a free that has waited: releases the segments that a growth past the slack could not.
#[inline]
pub fn release_overgrowth(pool: &Pool) {
    if !pool.take_overgrown_mark() {
        return;
    }
    pool.settle_all();
    for kind in Kind::ALL {
        let excess = lock_to_count(pool).excess(kind, Size::ZERO);
        if excess > Size::ZERO {
            release_excess(pool, |source: Source, _| source.kind() == kind, Quota::of(excess));
        }
    }
}
