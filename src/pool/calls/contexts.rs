//! What a program tells the pool of its contexts and devices.

use super::imports;
use super::process::start;
use crate::base::{Addr, Address, Code, Device, Error, Result, rank};
use crate::driver::{ContextHandle, Driver, OrCount, StreamHandle, driver};
use crate::observe;
use crate::pool::backing::mapping::Mapper;
use crate::pool::contexts::binding::{bound_pools, current_pool, device_or_current, enter_device, forget_dead, inside};
use crate::pool::live::find;
use crate::pool::order::door::Door;
use crate::pool::order::epoch::begin_epoch;
use crate::pool::policy::neighbours::with_their_help;
use crate::pool::policy::shrink::release_everything;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pools;
use crate::pool::registry::{accounts, mode};
use crate::pool::store::budget::Account;

/// Runs `work` with a context of `device`, or the thread's own, current. A thread with none is given one for good.
pub fn with_context<T>(device: Option<Device>, work: impl FnOnce(&'static Driver) -> Result<T>) -> Result<T> {
    start();
    let _entered = enter_device(device)?;
    work(current_pool()?.1.driver)
}

fn pool_of(context: Option<ContextHandle>) -> Result<&'static Pool> {
    start();
    let _entered = context.map(|context| driver()?.enter(context)).transpose()?;
    with_their_help(|| device_or_current(None).ok(), current_pool).map(|(pool, _)| pool)
}

/// Makes a context known, so that frees of memory that it can reach wait for it. `None` is the current one.
pub fn add_context(context: Option<ContextHandle>) -> Result<()> {
    pool_of(context).map(|pool| pool.set_added(true))
}

/// Makes a context known, with no claim that it uses another's memory.
pub fn note_context(context: Option<ContextHandle>) -> Result<()> {
    pool_of(context).map(drop)
}

/// What a call may reset or destroy.
pub enum Ending {
    Context(ContextHandle),
    /// Its primary context; `None` is the current device.
    Device(Option<Device>),
}

/// Runs `end` while no other thread of the pool is in a context of that device, and then forgets what went with it.
pub fn end_context<T>(ending: Ending, end: impl FnOnce() -> T) -> T {
    start();
    let device = match ending {
        Ending::Context(handle) => bound_pools().find(|(_, it)| it.handle == handle).and_then(|(pool, _)| pool.device),
        Ending::Device(device) => device.or_else(|| device_or_current(None).or_count()),
    };
    let door = device.and_then(Door::of);
    let shut = door.and_then(Door::shut);
    let result = rank::call_user(end);
    begin_epoch();
    drop(shut);
    // Under the preload this may run inside the program's own announcement, which checks once the door is open.
    if !door.is_some_and(Door::is_kept_by_this_thread) {
        check_contexts().or_count();
    }
    result
}

/// Like `capture_begin`, but it waits only for calls into the context of `stream`.
pub fn capture_begin_on(stream: StreamHandle) -> Result<()> {
    pool_of(Some(driver()?.stream_context(stream)?)).map(|pool| pool.progress.calls.0.give_way_to_capture())
}

/// Forgets the memory of contexts that were reset or destroyed, and gives back their idle pages.
pub fn check_contexts() -> Result<()> {
    start();
    if mode::is_exiting() {
        return Ok(());
    }
    forget_dead()?;
    imports::forget_dead()?;
    observe::emit_deferred();
    pools().filter(|pool| pool.device.is_some() && pool.context().is_none()).try_for_each(release_everything)
}

/// Waits for all work in the context that owns a block, without harming any graph capture.
pub fn wait_for_owner(address: Address) -> Result<()> {
    let (pool, _) = find::owner(Addr(address)).ok_or_else(|| find::not_a_block(Addr(address)))?;
    pool.progress.wait()
}

/// Lets kernels on `peer` use the pages of `device`, now and later. Segments follow `cudaDeviceEnablePeerAccess`.
pub fn enable_peer_access(device: Option<Device>, peer: Option<Device>) -> Result<()> {
    start();
    let (device, peer) = (device_or_current(device)?, device_or_current(peer)?);
    if device == peer {
        return Ok(());
    }
    if !driver()?.can_access_peer(peer, device)? {
        return Err(Error::new(Code::PEER_ACCESS_UNSUPPORTED, format!("{peer} cannot reach the memory of {device}")));
    }
    // Frees must wait for the peer's work, so its context has to be known.
    if !bound_pools().any(|(pool, _)| pool.device == Some(peer)) {
        with_context(Some(peer), |_| Ok(()))?;
    }
    let account = Account::Device(device);
    let budget = accounts::open(account)?;
    let was_peer = budget.has_peer(peer);
    budget.add_peer(peer);
    let granted = accounts::pools_of(account).try_for_each(|pool| {
        // A fence does not hold back another device.
        if pool.progress.has_open_fences() {
            pool.progress.wait()?;
        }
        let _inside = inside(pool)?;
        imports::grant_all(pool)?;
        Mapper::lock(pool).grant_all()
    });
    // Otherwise each later growth would ask for the same, and fail too.
    if granted.is_err() && !was_peer {
        budget.remove_peer(peer);
    }
    granted
}
