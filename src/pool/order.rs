//! From a stream's handle to its place in the pool, and the calls that only concern order.

use std::sync::Arc;

use super::binding::{Bound, current_pool};
use super::park::Graph;
use super::stream::{Stream, StreamKey};
use super::{local, records, registry};
use crate::base::{Address, Device, Kind, Result, invalid};
use crate::driver::{Entered, StreamHandle, driver};

/// The stream that a call names.
#[derive(Clone)]
pub enum Order {
    Running(Arc<Stream>),
    Capturing(Graph),
}

/// Makes a stream's context current. A default stream is the current context's, if the thread has one.
pub fn enter_stream(handle: StreamHandle) -> Result<Option<Entered>> {
    let driver = driver()?;
    (!handle.is_default()).then(|| driver.enter(driver.stream_context(handle)?)).transpose()
}

/// Also records an event, if someone has asked this stream for one.
pub fn resolve(handle: StreamHandle) -> Result<(Bound, Order)> {
    let _entered = enter_stream(handle)?;
    let bound = current_pool()?;
    let driver = bound.1.driver;
    let order = match StreamKey::of(driver, handle)? {
        Some(key) => {
            let stream = local::slot(bound.clone(), Some((key, handle))).stream.clone().expect("the slot of a stream");
            if stream.is_requested() {
                stream.record(handle);
            }
            Order::Running(stream)
        }
        None => Order::Capturing(bound.0.graph(driver.capture_of(handle)?)?),
    };
    Ok((bound, order))
}

/// Says that `stream` also uses the block around `address`. Once freed, it is not reused until that stream has
/// finished what it had queued by then.
pub fn record_stream(address: Address, stream: StreamHandle) -> Result<()> {
    let block = records::query(address)?;
    let _entered = records::enter_owner_if_contextless(block.address, stream)?;
    let (_, order) = resolve(stream)?;
    records::update(block.address, |record| record.users.add(order))
}

/// Orders `to` behind all that `from` has queued, so that the block can be used and freed on `to`.
pub fn move_to_stream(address: Address, from: StreamHandle, to: StreamHandle) -> Result<()> {
    records::query(address)?;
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
    registry::start();
    let block = records::query(address)?;
    if block.kind != Kind::Managed {
        return Err(invalid(format!(
            "only managed memory can be prefetched, and {address:#x} is {}",
            block.kind.name()
        )));
    }
    let _entered = records::enter_owner_if_contextless(block.address, stream)?;
    let _stream = enter_stream(stream)?;
    let driver = driver()?;
    driver.prefetch(block.address, block.size, to.map(|device| driver.check_device(device)).transpose()?, stream)
}
