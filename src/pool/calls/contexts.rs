//! What a program tells the pool of its contexts and devices.

use super::imports;
use super::process::start;
use crate::base::{Addr, Address, Code, Device, Error, Result};
use crate::driver::{ContextHandle, Driver, driver};
use crate::observe;
use crate::pool::backing::mapping::Mapper;
use crate::pool::contexts::binding::{bound_pools, current_pool, device_or_current, enter_device, forget_dead, inside};
use crate::pool::live::find;
use crate::pool::policy::shrink::release_everything;
use crate::pool::registry::pools::pools;
use crate::pool::registry::{accounts, mode};
use crate::pool::store::budget::Account;

/// Runs `work` with a context of `device`, or the thread's own, current. A thread with none is given one for good.
pub fn with_context<T>(device: Option<Device>, work: impl FnOnce(&'static Driver) -> Result<T>) -> Result<T> {
    start();
    let _entered = enter_device(device)?;
    work(current_pool()?.1.driver)
}

/// Makes a context known, so that frees of memory that it can reach wait for it. `None` is the current one.
pub fn add_context(context: Option<ContextHandle>) -> Result<()> {
    start();
    let _entered = context.map(|context| driver()?.enter(context)).transpose()?;
    current_pool().map(drop)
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
    accounts::open(account)?.add_peer(peer);
    for pool in accounts::pools_of(account) {
        // A fence does not hold back another device.
        if pool.progress.has_open_fences() {
            pool.progress.wait()?;
        }
        let _inside = inside(pool)?;
        Mapper::lock(pool).grant_all()?;
    }
    Ok(())
}
