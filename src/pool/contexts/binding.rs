//! Finds the pool of a context, and a context for a thread that has none.

use std::sync::Arc;

use super::reset;
use crate::base::sync::Mutex;
use crate::base::{Device, Kind, PerProcess, Result, rank};
use crate::driver::{ContextHandle, ContextId, Driver, driver};
use crate::pool::order::context::{Context, Entered, Inside, lacks_context};
use crate::pool::order::door::Door;
use crate::pool::order::gate;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::{add_pool, pools};
use crate::pool::registry::{accounts, mode};
use crate::pool::store::budget::Account;

/// Held while a pool gains or loses its context. It keeps the device of each handle seen, which a reset does not change.
static BINDING: PerProcess<Mutex<Vec<(ContextHandle, Device)>, rank::Binding>> = PerProcess::new();

/// A pool and the context that it serves.
pub type Bound = (&'static Pool, Arc<Context>);

pub fn bound_pools() -> impl Iterator<Item = Bound> {
    pools().filter_map(|pool| Some((pool, pool.context()?)))
}

/// The current context's pool. A thread with no usable context gets the one that CUDA's runtime would give it.
pub fn current_pool() -> Result<Bound> {
    let driver = driver()?;
    match bind_current(driver) {
        Err(error) if lacks_context(&error) => {
            let device = intended_device(driver)?;
            let primary = driver.retain_primary(device)?;
            if driver.current_context()?.is_some_and(|destroyed| destroyed != primary) {
                return Err(error);
            }
            driver.set_current(primary)?;
            bind_current(driver).inspect(|(_, context)| context.mark_retained())
        }
        bound => bound,
    }
}

/// The current context's device, even if that was reset; device 0 with no context.
fn intended_device(driver: &Driver) -> Result<Device> {
    let Some(handle) = driver.current_context()? else { return Ok(Device(0)) };
    driver.current_device().or_else(|error| {
        let known = BINDING.get().lock().iter().find(|seen| seen.0 == handle).map(|seen| seen.1);
        known.or((driver.device_count()? == 1).then_some(Device(0))).ok_or(error)
    })
}

/// Checks a device's number; `None` stands for the current one. It makes no context.
pub fn device_or_current(device: Option<Device>) -> Result<Device> {
    let driver = driver()?;
    device.map_or_else(|| intended_device(driver), |device| driver.check_device(device))
}

/// Keeps current a context on `device`: the thread's own if it is there, or else the device's primary one.
/// With no device named, it does nothing.
pub fn enter_device(device: Option<Device>) -> Result<Option<Entered>> {
    let driver = driver()?;
    let Some(device) = device.filter(|&device| !driver.current_device().is_ok_and(|current| current == device)) else {
        return Ok(None);
    };
    for (_, context) in bound_pools().filter(|(pool, context)| pool.device == Some(device) && context.is_retained()) {
        if let Some(entered) = context.enter()? {
            return Ok(Some(entered));
        }
    }
    let entered = driver.enter(driver.retain_primary(driver.check_device(device)?)?)?;
    bind_current(driver)?.1.mark_retained();
    Ok(Some(entered.into()))
}

fn bind_current(driver: &'static Driver) -> Result<Bound> {
    let id = driver.current_id()?;
    let find = || bound_pools().find(|(_, context)| context.id == id || context.has_green(id));
    if let Some(bound) = find() {
        return Ok(bound);
    }
    if let Some(primary) = driver.primary_of_green()? {
        let _entered = driver.enter(primary)?;
        return bind_current(driver).inspect(|(_, context)| context.add_green(id));
    }
    let mut seen = BINDING.get().lock();
    if let Some(bound) = find() {
        return Ok(bound);
    }
    unbind_dead()?;
    let bound = bind_new(driver, id)?;
    seen.retain(|seen| seen.0 != bound.1.handle);
    seen.extend(bound.0.device.map(|device| (bound.1.handle, device)));
    Ok(bound)
}

/// The binding lock must be held.
fn bind_new(driver: &'static Driver, id: ContextId) -> Result<Bound> {
    let device = Some(driver.current_device()?);
    accounts::open(Account::of(Kind::Device, device))?;
    let unbound = pools().find(|pool| pool.device == device && pool.context().is_none());
    let pool = unbound.map_or_else(|| add_pool(device), Ok)?;
    let context = Arc::new(Context::of_current(driver, id)?);
    pool.set_added(false);
    pool.progress.set_context(Some(context.clone()));
    mode::note_context_added();
    // Pages that the old context's streams freed are still in those streams' lanes, and no event will ever cover them.
    // They may have been used in this context since, so only a wait makes them clean.
    if pool.has_pending() {
        pool.progress.wait()?;
    }
    Ok((pool, context))
}

/// The binding lock must be held.
fn unbind_dead() -> Result<()> {
    for (pool, context) in bound_pools() {
        // The thread that has shut a door may need the binding lock, and looks for itself once it has opened it.
        if let Some(_visit) = pool.device.and_then(Door::of).and_then(Door::try_visit)
            && !context.is_alive()?
        {
            reset::forget_context(pool);
            mode::note_context_ended();
        }
    }
    Ok(())
}

/// Forgets the memory of contexts that are gone.
pub fn forget_dead() -> Result<()> {
    let _binding = BINDING.get().lock();
    unbind_dead()
}

/// Makes a pool's context current for driver calls. `None` if it has none, or that turns out to be dead.
pub fn inside(pool: &Pool) -> Result<Option<Inside>> {
    let Some(context) = pool.context() else { return Ok(None) };
    let inside = context.enter_relaxed_or_stay()?;
    if inside.is_none() {
        forget_dead()?;
    }
    Ok(inside)
}

/// Brings a pool up to date with a reset that nobody reported. Its pages may be in use in the device's new context.
pub fn catch_up(pool: &Pool) -> Result<()> {
    let Some(device) = pool.device else { return Ok(()) };
    if pool.context().map_or(Ok(false), |context| context.is_alive())? {
        return Ok(());
    }
    forget_dead()?;
    let driver = driver()?;
    if driver.current_id().is_ok() && driver.current_device()? == device {
        bind_current(driver)?;
    } else if !gate::is_watched() {
        let _visit = Door::of(device).and_then(Door::visit);
        if driver.primary_is_active(device)? {
            enter_device(Some(device))?;
        }
    }
    Ok(())
}
