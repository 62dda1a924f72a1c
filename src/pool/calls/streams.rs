//! The calls that concern only a live block's streams.

use super::inspect::query;
use super::process::start;
use crate::base::{Addr, Address, Device, Kind, Result, Size, invalid};
use crate::driver::{StreamHandle, driver};
use crate::pool::contexts::resolve::{enter_owner_if_contextless, enter_stream, resolve};
use crate::pool::live::{details, find};
use crate::pool::order::ticket::Order;

/// Says that `stream` also uses the block around `address`. Once freed, it is not reused until that stream has
/// finished what it had queued by then.
pub fn record_stream(address: Address, stream: StreamHandle) -> Result<()> {
    let start = Addr(query(address)?.address);
    let _entered = enter_owner_if_contextless(start, stream)?;
    let (_, order) = resolve(stream)?;
    details::update(start, |details| details.users.add(order)).ok_or_else(|| find::not_a_block(start))
}

/// A number that names `stream` even once it is destroyed. While it is capturing that is 0, which names none.
pub fn stream_id(stream: StreamHandle) -> Result<u64> {
    start();
    Ok(match resolve(stream)?.1 {
        Order::Running(stream) => stream.key.number(),
        Order::Capturing(_) => 0,
    })
}

/// Orders `to` behind all that `from` has queued, so that the block can be used and freed on `to`.
pub fn move_to_stream(address: Address, from: StreamHandle, to: StreamHandle) -> Result<()> {
    query(address)?;
    let ((_, context), _) = resolve(from)?;
    // Not a pooled event: one recorded during a capture could not be queried afterwards.
    let event = {
        let _inside = context.enter_relaxed()?;
        context.driver.create_event()?
    };
    let ordered = context.driver.record_event(event, from).and_then(|()| context.driver.stream_wait(to, event));
    ordered.and(context.driver.destroy_event(event))
}

/// Queues the migration of a managed block to a device, or with `None` to the host.
pub fn prefetch(address: Address, to: Option<Device>, stream: StreamHandle) -> Result<()> {
    let block = query(address)?;
    if block.kind != Kind::Managed {
        let kind = block.kind.name();
        return Err(invalid(format!("only managed memory can be prefetched, and {address:#x} is {kind}")));
    }
    let _entered = enter_owner_if_contextless(Addr(block.address), stream)?;
    let _stream = enter_stream(stream)?;
    let driver = driver()?;
    let to = to.map(|device| driver.check_device(device)).transpose()?;
    driver.prefetch(Addr(block.address), Size(block.size), to, stream)
}
