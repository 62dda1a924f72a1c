//! What a free with no stream does so that the block is safe to reuse.

use super::binding::bound_pools;
use crate::base::{Addr, Kind, Result};
use crate::options::{self, FreeMode};
use crate::pool::live::debug;
use crate::pool::order::context::Context;
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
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
    let others = if mode::has_one_context() { 0 } else { wait_for_others(pool, source, address)? };
    let may_fence = options::free_mode() == FreeMode::Fence
        && !source.kind().host_can_touch()
        && others == 0
        && !debug::was_on()
        && !mode::has_exported()
        && context.driver.has_context_events();
    match may_fence.then(|| pool.progress.fence(context)).flatten() {
        Some(fenced) => fenced.map(|()| Waiter::Gpu),
        None => pool.progress.wait_as_free(context).map(|()| Waiter::Host),
    }
}

/// Waits for every other known context that can reach a block, and returns how many there were.
pub fn wait_for_others(pool: &Pool, source: Source, address: Addr) -> Result<usize> {
    let mut count = 0;
    for (other, context) in bound_pools().filter(|(other, _)| *other != pool) {
        let Some(_entered) = context.enter()? else { continue };
        let reaches = match source.kind() {
            Kind::Device if source == Source::Pages => {
                pool.budget(Kind::Device).users().any(|device| Some(device) == other.device)
            }
            Kind::Device => context.driver.can_reach(address)?,
            Kind::Array => false,
            _ => true,
        };
        if reaches {
            other.progress.wait_as_free(&context)?;
            count += 1;
        }
    }
    Ok(count)
}
