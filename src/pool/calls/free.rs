//! The general free: any block, in any order.

use std::sync::Arc;

use super::process::start;
use super::tuned;
use crate::base::{Addr, Address, Code, Kind, Result};
use crate::driver::{StreamHandle, driver};
use crate::options;
use crate::pool::contexts::binding::catch_up;
use crate::pool::contexts::resolve::{enter_owner_if_contextless, resolve};
use crate::pool::contexts::waits::{Waiter, wait_for_others, wait_to_free};
use crate::pool::live::details::{self, Details};
use crate::pool::live::find;
use crate::pool::live::members::Members;
use crate::pool::order::context::Context;
use crate::pool::order::stream::{Stream, StreamKey};
use crate::pool::order::ticket::Order;
use crate::pool::policy::postpone::{Naming, known_stream, park_behind_reach, postpone, presumed_stream};
use crate::pool::policy::recycle::{Barrier, recycle};
use crate::pool::policy::release::release_overgrowth;
use crate::pool::policy::shrink::enforce_limits_after_free;
use crate::pool::policy::{direct, loans};
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::block::Origin;
use crate::pool::store::index;
use crate::pool::thread::local;
use crate::source::Source;

/// What will become of a block, decided while it is still live so that a failure leaves it so.
enum Plan {
    Recycle(Barrier),
    /// The driver's own free orders it.
    FreeDirect,
    /// CUDA may not be called here. This is the free's stream, if that is known without asking.
    Postpone(Option<Arc<Stream>>),
    /// CUDA may be gone, so the block is never used again.
    Leak,
}

const WAITED: Plan = Plan::Recycle(Barrier::Wait(Waiter::Host));

/// One call that drops a group's references. Blocks that are not its members are left alone.
pub struct GroupFree<'a> {
    members: &'a Members,
    /// The waits and fences made so far. Each covers all members of that pool and source.
    waits: Vec<(&'static Pool, Source, Waiter)>,
}

impl<'a> GroupFree<'a> {
    pub fn of(members: &'a Members) -> Self {
        Self { members, waits: Vec::new() }
    }

    pub fn free(&mut self, address: Addr, stream: Option<StreamHandle>) -> Result<()> {
        free_for(address, stream, Some(self))
    }

    /// Runs `plan`, unless an earlier member's wait or fence will do.
    fn plan(&mut self, pool: &'static Pool, source: Source, plan: impl FnOnce() -> Result<Plan>) -> Result<Plan> {
        if let Some(&(.., waiter)) = self.waits.iter().find(|done| done.0 == pool && done.1 == source) {
            return Ok(Plan::Recycle(Barrier::Wait(waiter)));
        }
        let plan = plan()?;
        if let Plan::Recycle(Barrier::Wait(waiter)) = plan {
            self.waits.push((pool, source, waiter));
        }
        Ok(plan)
    }
}

/// Drops one reference to a block of any kind; the last one frees it. With no stream it is `cudaFree`.
///
/// If the block cannot be ordered, the call fails and the block stays live.
pub fn free(address: Address, stream: Option<StreamHandle>) -> Result<()> {
    free_for(Addr(address), stream, None)
}

/// `cudaFree` as the driver does it for stream-ordered memory. Where the pool could not find out later that the earlier
/// work has finished, it waits after all.
pub fn free_without_waiting(address: Address) -> Result<()> {
    let can_probe = |pool: &Pool| !pool.is_inherited() && !mode::is_exiting() && pool.progress.can_probe();
    let Some((pool, _)) = find::owner(Addr(address)).filter(|&(pool, _)| can_probe(pool)) else {
        return free(address, None);
    };
    let Some(details) = drop_reference(Addr(address), &Plan::Postpone(None), None)? else { return Ok(()) };
    details.end(Addr(address), None);
    park_behind_reach(details);
    enforce_limits_after_free(pool.budget(Kind::Device), false, None);
    Ok(())
}

/// Frees behind the stream with this id, which may be dead or another thread's. If the pool does not know that one, the
/// block waits for every context.
pub fn free_behind(address: Address, stream_id: u64) -> Result<()> {
    let address = Addr(address);
    if address == Addr(0) {
        return Ok(());
    }
    let (pool, _) = find::owner(address).ok_or_else(|| find::not_a_block(address))?;
    if pool.is_inherited() {
        return Ok(());
    }
    let stream = StreamKey::from_number(stream_id).and_then(known_stream);
    let Some(details) = drop_reference(address, &Plan::Postpone(stream.clone()), None)? else { return Ok(()) };
    details.end(address, None);
    postpone(details, stream, Naming::Certain);
    Ok(())
}

fn free_for(address: Addr, stream: Option<StreamHandle>, mut group: Option<&mut GroupFree>) -> Result<()> {
    if address == Addr(0) {
        return Ok(());
    }
    start();
    let (pool, source) = find::owner(address).ok_or_else(|| find::not_a_block(address))?;
    if pool.is_inherited() {
        return Ok(());
    }
    let entered = match stream {
        Some(handle) if !mode::is_exiting() && driver().is_ok() => enter_owner_if_contextless(address, handle),
        _ => Ok(None),
    };
    let plan = || entered.as_ref().map_err(Clone::clone).and_then(|_| plan(pool, source, address, stream));
    let plan = match group.as_mut().map_or_else(plan, |group| group.plan(pool, source, plan)) {
        Err(error) if error.code() == Code::SHUT_DOWN => Plan::Leak,
        Err(error) if error.code() == Code::NOT_PERMITTED => Plan::Postpone(stream.and_then(presumed_stream)),
        plan => plan?,
    };
    let Some(details) = drop_reference(address, &plan, group.map(|group| group.members))? else { return Ok(()) };
    let (kind, is_public) = (details.block.kind(), details.export.as_ref().is_some_and(|export| export.is_public()));
    details.end(address, stream);
    match &plan {
        Plan::Recycle(barrier) => recycle(details, barrier),
        Plan::FreeDirect => {
            direct::free(&details.block, stream).inspect_err(|_| details.begin(address, stream, None))?
        }
        Plan::Postpone(stream) => postpone(details, stream.clone(), Naming::Presumed),
        Plan::Leak => pool_by_id(details.block.pool).lock().leak(details.block),
    }
    if !mode::is_exiting() && !matches!(plan, Plan::Postpone(_)) {
        let has_waited = matches!(plan, Plan::Recycle(Barrier::Wait(Waiter::Host)));
        if has_waited && is_public {
            loans::release_spent(pool);
        }
        if has_waited {
            release_overgrowth(pool);
        }
        enforce_limits_after_free(pool.budget(kind), has_waited, stream);
    }
    Ok(())
}

/// With no stream, this is where the free waits.
fn plan(pool: &'static Pool, source: Source, address: Addr, stream: Option<StreamHandle>) -> Result<Plan> {
    if mode::is_exiting() {
        return Ok(if source == Source::System && stream.is_none() { WAITED } else { Plan::Leak });
    }
    let wait = |context: &Context| Ok(Plan::Recycle(Barrier::Wait(wait_to_free(pool, context, source, address)?)));
    if let Some(context) = stream.is_none().then(|| tuned::current_context(pool)).flatten() {
        return wait(&context);
    }
    catch_up(pool)?;
    let is_sole_direct = |details: &Details| {
        matches!(details.block.origin, Origin::Direct) && details.references == 1 && details.users.is_empty()
    };
    if options::DISABLE.is_on() && driver().is_ok() && details::lock().get(&address).is_some_and(is_sole_direct) {
        return Ok(Plan::FreeDirect);
    }
    match stream {
        // With no driver there are no streams, so code written for a GPU also runs on a machine without one.
        Some(handle) if source != Source::System || driver().is_ok() => {
            resolve(handle).map(|((pool, _), order)| Plan::Recycle(Barrier::Stream(pool, order, handle)))
        }
        _ if source == Source::System => Ok(WAITED),
        _ => {
            let context = pool.context();
            let entered = context.as_ref().map(|context| context.enter()).transpose()?.flatten();
            let Some((context, _entered)) = context.zip(entered) else {
                return wait_for_others(pool, None, source, address).map(|_| WAITED);
            };
            if source.kind() == Kind::Device {
                local::unordered_cache(pool, context.clone())?;
            }
            wait(&context)
        }
    }
}

/// Returns the block if that was its last reference, and so ends its life.
fn drop_reference(address: Addr, plan: &Plan, group: Option<&Members>) -> Result<Option<Details>> {
    let plain = index::find(address).filter(|listing| group.is_none() && !listing.entry.is_detailed());
    if let Some(listing) = plain.and_then(|listing| listing.claim(&pool_by_id(listing.entry.home().pool()).lock())) {
        return Ok(Some(Details::of_plain(listing)));
    }
    let mut table = details::lock();
    let Some(details) = table.get_mut(&address) else {
        drop(table);
        return Err(find::not_a_block(address));
    };
    if group.is_some_and(|members| details.membership.take_if(|it| it.is_of(members)).is_none()) {
        return Ok(None);
    }
    if details.references > 1 {
        details.references -= 1;
        let (pool, users) = (pool_by_id(details.block.pool), &mut details.users);
        match plan {
            Plan::Recycle(Barrier::Stream(_, order, _)) => users.add_dropped(order.clone(), pool),
            Plan::Postpone(Some(stream)) => users.add_dropped(Order::Running(stream.clone()), pool),
            Plan::Postpone(None) => users.add_dropped_anywhere(pool),
            _ => {}
        }
        return Ok(None);
    }
    if matches!(details.block.origin, Origin::Heap(..)) {
        index::find(details.block.address).and_then(|listing| listing.claim(&table));
    }
    Ok(table.remove(&address))
}
