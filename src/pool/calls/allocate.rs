//! The general allocation: any kind, with any feature.

use super::helper;
use super::process::{inspect_blocks_at_exit, start};
use super::request::{Placed, Request};
use super::tuned;
use crate::base::{ALIGNMENT, Addr, Address, Bytes, Code, Error, Kind, Result, Size, rank};
use crate::driver::{ArrayShape, driver};
use crate::observe::{self, Tag, callbacks, labels};
use crate::options;
use crate::pool::backing::whole;
use crate::pool::contexts::binding::device_or_current;
use crate::pool::live::debug::{self, Custody};
use crate::pool::live::details::{self, Details};
use crate::pool::live::users::Users;
use crate::pool::order::ticket::Order;
use crate::pool::policy::dispose::dispose;
use crate::pool::policy::neighbours::with_their_help;
use crate::pool::policy::obtain::{obtain, obtain_direct};
use crate::pool::policy::out_of_memory::explain;
use crate::pool::policy::recycle::abandon;
use crate::pool::policy::scratch::{Scratch, arena_for};
use crate::pool::policy::{spill, unpooled};
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::arenas::ArenaId;
use crate::pool::store::block::{Block, Need, Obtained, Origin};
use crate::pool::store::whole_blocks::Whole;
use crate::pool::thread::local::{self, lock_to_count};
use crate::ranges::Alignment;
use crate::source::Source;

/// A new block.
pub fn allocate(request: &Request) -> Result<Address> {
    let source = request.source()?;
    if matches!(source, Source::Pinned(_))
        && let Request { alignment: 0, name: "", device: None, stream: None, zero: false, exclusive: false, .. } =
            request
        && let Some(address) = tuned::allocate_pinned(Size(request.size), source)
    {
        return Ok(address.0);
    }
    allocate_from(source, request)
}

/// A CUDA array's handle. The request gives the name, device and stream.
pub fn allocate_array(shape: ArrayShape, request: &Request) -> Result<Address> {
    let Request { name, device, stream, .. } = *request;
    let (source, size) = (Source::Array(shape), shape.size()?);
    if let ("", None, None) = (name, device, stream)
        && let Some(address) = tuned::allocate_array(source, Size(size))
    {
        return Ok(address.0);
    }
    allocate_from(source, &Request { size, kind: Kind::Array, name, device, stream, ..Request::default() })
}

/// `height` rows of `request.size` bytes, each starting at a multiple of 512. It returns the block and the pitch.
pub fn allocate_pitched(request: &Request, height: u64) -> Result<(Address, Bytes)> {
    let pitch = request.size.checked_next_multiple_of(ALIGNMENT.0);
    let (pitch, size) = pitch.and_then(|pitch| Some((pitch, pitch.checked_mul(height)?))).ok_or_else(|| {
        let error = Error::new(Code::OUT_OF_MEMORY, format!("{height} rows of {} bytes overflow a size", request.size));
        Request { size: Bytes::MAX, ..*request }.emit_unplaced(&request.tag_of_refusal(), &error);
        error
    })?;
    Ok((allocate(&Request { size, ..*request })?, pitch))
}

fn allocate_from(source: Source, request: &Request) -> Result<Address> {
    start();
    request.padding()?;
    let tag = &Tag { name: labels::name(request.name)?, scope: local::scope() };
    if request.size == 0 {
        return Ok(0);
    }
    // A context's first use takes a little memory too.
    let placed = with_their_help(|| device_or_current(request.device).ok(), || request.place());
    let placed = placed.inspect_err(|error| request.emit_unplaced(tag, error))?;
    let need = request.need(source, &placed)?;
    let (pool, kind) = (placed.pool, need.kind());
    let graph = placed.order.as_ref().and_then(Order::graph).filter(|_| !is_uncached(kind));
    let arena = graph.and_then(|graph| arena_for(pool, &need, graph));
    let allocated = obtain_or_ask(request, &placed, &need, arena, tag)
        .and_then(|obtained| hand_out(obtained, request, &placed, &need, arena, tag));
    if allocated.as_ref().is_err_and(Error::is_out_of_memory) && is_put_off(request, pool, &need) {
        return allocated.map(|(address, _)| address.0);
    }
    drop(placed);
    if allocated.is_err() {
        pool.lock().counters(kind).failures += 1;
    }
    if observe::is_observed() {
        Request { kind, ..*request }.emit(allocated.as_ref().copied(), pool.account(kind).device(), tag);
    }
    allocated.map(|(address, _)| address.0)
}

/// Gets a block, giving the user's callback its say before memory runs out.
fn obtain_or_ask(
    request: &Request,
    placed: &Placed,
    need: &Need,
    arena: Option<ArenaId>,
    tag: &Tag,
) -> Result<Obtained> {
    let (pool, kind) = (placed.pool, need.kind());
    let obtain = || match (arena, &placed.order, request.stream) {
        (Some(arena), Some(Order::Capturing(graph)), Some(handle)) => {
            Scratch::new(pool, arena, graph, handle).obtain(need)
        }
        _ => obtain(pool, need),
    };
    loop {
        let attempt = || match is_uncached(kind) && arena.is_none() {
            true => obtain_direct(pool, need, Size(request.size.saturating_add(request.padding()?.0)), request.stream),
            false => obtain(),
        };
        match with_their_help(|| pool.account(kind).device(), attempt) {
            Err(refusal) if refusal.is_out_of_memory() && unpooled::recount(pool.budget(kind), true) => {}
            Err(refusal) if refusal.is_out_of_memory() && is_put_off(request, pool, need) => return Err(refusal),
            Err(refusal) if refusal.is_out_of_memory() => {
                let device = pool.account(kind).device();
                let ask = callbacks::OUT_OF_MEMORY.get();
                if !ask.is_some_and(|ask| rank::call_user(|| ask(request.size, kind, device))) {
                    return spill_or_fail(request, placed, need, tag, &refusal);
                }
            }
            Ok(Obtained { block, is_miss: false }) if debug::leaving_cache(&block) == Custody::Lost => {
                whole::disown(&block);
            }
            Ok(obtained) if obtained.is_miss => {
                forget_superseded(&obtained.block);
                return Ok(obtained);
            }
            obtained => return obtained,
        }
    }
}

/// Whether a refusal is no failure, since the caller will ask again and may then spill.
fn is_put_off(request: &Request, pool: &Pool, need: &Need) -> bool {
    request.spill_later && spill::may_serve(pool, need)
}

fn spill_or_fail(request: &Request, placed: &Placed, need: &Need, tag: &Tag, refusal: &Error) -> Result<Obtained> {
    let pool = placed.pool;
    let failure = || explain(pool, need.kind(), Size(request.size), tag, refusal);
    if request.no_spill || !spill::may_serve(pool, need) {
        return Err(failure());
    }
    let obtained = spill::obtain(pool, need, placed.order.as_ref().and_then(Order::graph).zip(request.stream))
        .map_err(|cause| Error::new(Code::OUT_OF_MEMORY, format!("{}. It cannot spill: {cause}", failure())));
    // The helper thread gives idle host pages back.
    if obtained.is_ok() && spill::announce(pool.budget(Kind::Device), Size(request.size), tag, refusal) {
        helper::thread::refresh();
    }
    obtained
}

/// No call fills an array, so with `ZERO` each comes fresh from the driver.
fn is_uncached(kind: Kind) -> bool {
    options::DISABLE.is_on() || (kind == Kind::Array && options::ZERO.is_on())
}

/// In the debug mode: drops a block that was freed behind the pool's back, if the driver has given `fresh` its address.
fn forget_superseded(fresh: &Block) {
    let Some((old, address)) = debug::superseded(fresh) else { return };
    let live = details::lock().remove(&address);
    live.inspect(|details| details.end(address, None));
    let mut state = pool_by_id(old.pool).lock();
    state.whole_blocks_mut().take_this(Whole::of(&old));
    state.parking_mut().remove_if(|parked| parked.address == old.address);
    drop(state);
    // In the same pool, `fresh` has taken the old one's place among the whole blocks.
    if old.pool == fresh.pool { whole::let_go(&old, 0) } else { whole::disown(&old) }
}

/// Makes a block ready and live. It gives the caller's address, and how much of the block lies in host pages.
fn hand_out(
    obtained: Obtained,
    request: &Request,
    placed: &Placed,
    need: &Need,
    arena: Option<ArenaId>,
    tag: &Tag,
) -> Result<(Addr, Size)> {
    // A spilled block is never scratch, and has no guard.
    let is_spilled = obtained.block.is_spilled();
    let arena = arena.filter(|_| !is_spilled);
    let (pool, address, size) = (placed.pool, request.align(obtained.block.address), Size(request.size));
    if need.watched && !is_spilled {
        debug::allocated(&obtained.block, address, size, tag);
        pool.device.inspect(|_| inspect_blocks_at_exit());
    }
    if let Err(error) = prepare(pool, &obtained, address, request) {
        abandon(obtained.block, placed.order.as_ref(), arena);
        return Err(error);
    }
    let Obtained { block, is_miss } = obtained;
    let mut state = lock_to_count(pool);
    let spilled = state.count_allocated(&block);
    state.counters(block.kind()).misses += u64::from(is_miss);
    state.counters(block.kind()).large_allocations += u64::from(need.alignment == Alignment::Page);
    drop(state);
    let graph = placed.order.as_ref().and_then(Order::graph);
    let is_plain =
        address == block.address && graph.is_none() && tag.labels().next().is_none() && !observe::is_observed();
    match block.listing() {
        Some(listing) if is_plain => listing.publish(size),
        _ => {
            let mut details = Details::new(block, size, tag.clone());
            (details.born_in, details.arena) = (graph.map(|graph| graph.capture), arena);
            details.users = graph.cloned().map(Users::starting_with).unwrap_or_default();
            details::insert(address, details);
        }
    }
    Ok((address, spilled))
}

/// Leaves no trace of the block's last owner, and zeroes it if asked to.
fn prepare(pool: &Pool, Obtained { block, is_miss }: &Obtained, address: Addr, request: &Request) -> Result<()> {
    let context = pool.context();
    if let (Source::Managed(flags), Origin::Whole, Some(context), false) =
        (block.source, &block.origin, &context, is_miss)
        && mode::may_have_advised()
    {
        context.run_now(|stream| context.driver.reset_managed(block.address, block.size, flags, stream))?;
    }
    // SAFETY: the block is not yet the caller's, and its last owner's work is finished or ordered before `stream`.
    let fill = |stream| unsafe { driver()?.fill(address, Size(request.size), 0, stream) };
    let is_for_all = options::ZERO.is_on() && block.kind() != Kind::Array;
    // A program that does not know of the fill would not wait for it before the host touches the block.
    match (request.stream.filter(|_| !(is_for_all && block.kind().host_can_touch())), context) {
        _ if !request.zero && !is_for_all => Ok(()),
        (Some(stream), _) if !block.kind().is_host() => fill(stream),
        (None, Some(context)) if !block.kind().is_host() => context.run_now(fill),
        _ => {
            // SAFETY: it is host memory of at least this size, with no work pending.
            unsafe { (address.0 as *mut u8).write_bytes(0, request.size as usize) };
            Ok(())
        }
    }
}

/// Grows the pool now, so that requests like this one need no driver call until `request.size` is in use.
/// The memory stays until a trim, a limit or a refusal takes it.
pub fn reserve(request: &Request) -> Result<()> {
    start();
    let source = request.source()?;
    if request.size == 0 || options::DISABLE.is_on() {
        return Ok(());
    }
    let placed = request.place()?;
    let (pool, need) = (placed.pool, Need { stream: None, ..request.need(source, &placed)? });
    let device = || pool.account(need.kind()).device();
    let Obtained { block, .. } =
        with_their_help(device, || obtain(pool, &need)).map_err(|error| match error.is_out_of_memory() {
            true => explain(pool, need.kind(), Size(request.size), &Tag::default(), &error),
            false => error,
        })?;
    pool.lock().reserve(&block);
    dispose(block, None);
    Ok(())
}
