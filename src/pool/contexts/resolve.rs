//! From a stream's handle to its context, its pool and its place there.

use super::binding::{Bound, current_pool, enter_device};
use crate::base::{Addr, Result};
use crate::driver::{StreamHandle, driver};
use crate::pool::live::find;
use crate::pool::order::context::Entered;
use crate::pool::order::stream::StreamKey;
use crate::pool::order::ticket::Order;
use crate::pool::thread::local;

/// Makes a stream's context current. A default stream is the current context's, if the thread has one.
pub fn enter_stream(handle: StreamHandle) -> Result<Option<Entered>> {
    let driver = driver()?;
    (!handle.is_default()).then(|| driver.enter(driver.stream_context(handle)?).map(Entered::from)).transpose()
}

/// On a thread with no context, a default stream means that of the block's own device.
pub fn enter_owner_if_contextless(block: Addr, stream: StreamHandle) -> Result<Option<Entered>> {
    if !stream.is_default() || driver()?.current_context()?.is_some() {
        return Ok(None);
    }
    let Some((pool, _)) = find::owner(block) else { return Ok(None) };
    let entered = pool.context().map(|context| context.enter()).transpose()?.flatten();
    entered.map_or_else(|| enter_device(pool.device), |entered| Ok(Some(entered)))
}

/// Also records an event, if someone has asked this stream for one.
pub fn resolve(handle: StreamHandle) -> Result<(Bound, Order)> {
    let _entered = enter_stream(handle)?;
    let (pool, context) = current_pool()?;
    let order = match StreamKey::of(context.driver, handle)? {
        Some(key) => {
            let cache = local::cache(pool, context.clone(), key, handle);
            let stream = cache.stream.clone().expect("the cache of a stream");
            stream.note_handle(handle);
            if stream.is_event_requested() {
                pool.announce(&stream, handle);
            }
            Order::Running(stream)
        }
        None => Order::Capturing(pool.graph(context.driver.capture_of(handle)?)?),
    };
    Ok(((pool, context), order))
}
