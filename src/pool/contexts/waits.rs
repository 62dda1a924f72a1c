//! What a free with no stream does so that the block is safe to reuse.

use crate::base::{Addr, Kind, Result};
use crate::options::{self, FreeMode};
use crate::pool::live::debug;
use crate::pool::order::context::{Context, lacks_context};
use crate::pool::order::gate;
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pools;
use crate::source::Source;

/// Who has been held back until the earlier work finishes.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiter {
    /// The host has waited, so that work has finished.
    Host,
    /// A fence holds back the GPU's later work, and the host has run on.
    Gpu,
}

/// Makes a block safe to reuse, by the `FREE` mode. `context` is that of its pool, and must be current.
pub fn wait_to_free(pool: &Pool, context: &Context, source: Source, address: Addr) -> Result<Waiter> {
    let others = if mode::has_one_context() { 0 } else { wait_for_others(pool, Some(context), source, address)? };
    let may_fence = options::free_mode() == FreeMode::Fence
        && !source.kind().host_can_touch()
        && others == 0
        && !debug::was_on()
        && !mode::has_exported()
        && context.driver.has_context_events()
        // A fence makes each stream wait for all others, where a wait holds up only its own thread.
        && !pool.progress.fencers.take_turn();
    match may_fence.then(|| pool.progress.fence(context)).flatten() {
        Some(fenced) => fenced.map(|()| Waiter::Gpu),
        None => pool.progress.wait_as_free(context).map(|()| Waiter::Host),
    }
}

/// Whether the context of `other` may have been given access to a block of `pool`. It costs no driver call but the first.
///
/// The driver's free waits for no context that merely exists, even for pinned and managed memory.
fn may_reach(pool: &Pool, owner: Option<&Context>, other: &Pool, source: Source) -> Result<bool> {
    let Some(device) = other.device else { return Ok(false) };
    let is_peer = || pool.budget(Kind::Device).has_peer(device);
    Ok(match (source, owner) {
        (Source::Array(_), _) => false,
        // Pages outlive their context, and then serve any other of the device.
        (Source::Pages, _) => is_peer() || (other.device == pool.device && (other.is_added() || owner.is_none())),
        // Unless it is watched, the pool does not hear of `cudaDeviceEnablePeerAccess`.
        (Source::Segments, Some(owner)) if !gate::is_watched() => other.is_added() || owner.can_have_peer(device)?,
        _ => other.is_added(),
    })
}

/// Waits for the other contexts that can reach a block, and returns how many there were. `owner` is the block's, if alive.
pub fn wait_for_others(pool: &Pool, owner: Option<&Context>, source: Source, address: Addr) -> Result<usize> {
    let wait = |other: &Pool, context: &Context| {
        let Some(_entered) = context.enter()? else { return Ok(0) };
        let reaches = source != Source::Segments || context.driver.can_reach(address)?;
        if reaches { other.progress.wait_as_free(context).map(|()| 1) } else { Ok(0) }
    };
    let mut count = 0;
    for other in pools().filter(|&other| other != pool) {
        if may_reach(pool, owner, other, source)?
            && let Some(context) = other.context()
        {
            // A context that has just ended has no work left.
            count += wait(other, &context).or_else(|error| if lacks_context(&error) { Ok(0) } else { Err(error) })?;
        }
    }
    Ok(count)
}
