//! Finds the pool of a context, and a context for a thread that has none.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Pool;
use super::budget::Account;
use super::context::{Context, Inside};
use super::registry::{self, pools};
use crate::base::sync::Mutex;
use crate::base::{Code, Device, Error, Kind, PerProcess, Result};
use crate::driver::{ContextHandle, ContextId, Driver, Entered, driver};

/// Held while a pool gains or loses its context. It keeps the device of each handle seen, which a reset does not change.
static BINDING: PerProcess<Mutex<Vec<(ContextHandle, Device)>>> = PerProcess::new();
static BOUND: AtomicUsize = AtomicUsize::new(0);

pub type Bound = (&'static Pool, Arc<Context>);

/// Whether the pool knows of no second context.
#[inline(always)]
pub fn is_alone() -> bool {
    BOUND.load(Relaxed) <= 1
}

pub fn bound_pools() -> impl Iterator<Item = Bound> {
    pools().filter_map(|pool| Some((pool, pool.context()?)))
}

fn lacks_context(error: &Error) -> bool {
    [Code::INVALID_CONTEXT, Code::CONTEXT_DESTROYED].contains(&error.code())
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
            bind_current(driver).inspect(|(_, context)| context.retained.store(true, Relaxed))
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
    registry::start();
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
    bind_current(driver)?.1.retained.store(true, Relaxed);
    Ok(Some(entered))
}

/// Runs `work` with a context of `device`, or the thread's own, current. A thread with none is given one for good.
pub fn with_context<T>(device: Option<Device>, work: impl FnOnce(&'static Driver) -> Result<T>) -> Result<T> {
    registry::start();
    let _entered = enter_device(device)?;
    work(current_pool()?.1.driver)
}

fn bind_current(driver: &'static Driver) -> Result<Bound> {
    let id = driver.current_id()?;
    let find = || bound_pools().find(|(_, context)| context.id == id);
    if let Some(bound) = find() {
        return Ok(bound);
    }
    let mut seen = BINDING.get().lock();
    if let Some(bound) = find() {
        return Ok(bound);
    }
    retire_dead()?;
    let bound = bind_new(driver, id)?;
    seen.retain(|seen| seen.0 != bound.1.handle);
    seen.extend(bound.0.device.map(|device| (bound.1.handle, device)));
    Ok(bound)
}

fn bind_new(driver: &'static Driver, id: ContextId) -> Result<Bound> {
    let device = Some(driver.current_device()?);
    Account::of(Kind::Device, device).open()?;
    let widowed = pools().find(|pool| pool.device == device && pool.context().is_none());
    let pool = widowed.map_or_else(|| registry::add(device), Ok)?;
    let context = Arc::new(Context::of_current(driver, id)?);
    *pool.context.lock() = Some(context.clone());
    BOUND.fetch_add(1, SeqCst);
    super::local::reconfigure();
    // The old context's streams will never record again. Their pages may since have been freed on the new one's.
    if pool.has_pending() {
        pool.wait()?;
    }
    Ok((pool, context))
}

/// The binding lock must be held.
fn retire_dead() -> Result<()> {
    for (pool, context) in bound_pools() {
        if !context.is_alive()? {
            pool.retire();
            BOUND.fetch_sub(1, SeqCst);
        }
    }
    Ok(())
}

/// Forgets the memory of contexts that are gone.
pub fn forget_dead() -> Result<()> {
    let _binding = BINDING.get().lock();
    retire_dead()
}

/// Forgets the memory of contexts that were reset or destroyed, and gives back their idle pages.
pub fn check_contexts() -> Result<()> {
    registry::start();
    if registry::is_exiting() {
        return Ok(());
    }
    forget_dead()?;
    crate::observe::emit_deferred();
    pools().filter(|pool| pool.device.is_some() && pool.context().is_none()).try_for_each(Pool::release_everything)
}

/// Makes a context known, so that frees of memory that it can reach wait for it. `None` is the current one.
pub fn add_context(context: Option<ContextHandle>) -> Result<()> {
    registry::start();
    let _entered = context.map(|context| driver()?.enter(context)).transpose()?;
    current_pool().map(drop)
}

impl Pool {
    /// Makes the pool's context current for driver calls. `None` if it has none, or it turns out to be dead.
    pub(super) fn inside(&self) -> Result<Option<Inside>> {
        let Some(context) = self.context() else { return Ok(None) };
        let inside = context.enter_relaxed()?;
        if inside.is_none() {
            forget_dead()?;
        }
        Ok(inside)
    }

    /// Brings the pool up to date with a reset that nobody reported. Its pages may be in use in the device's new context.
    pub(super) fn catch_up(&self) -> Result<()> {
        let Some(device) = self.device else { return Ok(()) };
        if self.context().map_or(Ok(false), |context| context.is_alive())? {
            return Ok(());
        }
        forget_dead()?;
        let driver = driver()?;
        if driver.current_id().is_ok() && driver.current_device()? == device {
            bind_current(driver)?;
        } else if driver.primary_is_active(device)? {
            enter_device(Some(device))?;
        }
        Ok(())
    }
}
