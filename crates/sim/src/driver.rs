//! The driver's state, under one lock that is let go whenever a call waits.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::capture::Captures;
use crate::context::Context;
use crate::event::Event;
use crate::graph::Graphs;
use crate::memory::{Memory, Region};
use crate::order::{Clock, Timelines};
use crate::settings::MAX_DEVICES;
use crate::status::Status;
use crate::stream::Streams;

/// Names an event, graph, array or the like. Never reused.
pub type Handle = u64;

#[derive(Default)]
pub struct Driver {
    pub primary_retains: [u32; MAX_DEVICES],
    pub streams: Streams,
    pub events: BTreeMap<Handle, Event>,
    pub timelines: Timelines,
    pub memory: Memory,
    pub captures: Captures,
    pub graphs: Graphs,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
/// Signalled whenever queued work has finished.
pub static PROGRESS: Condvar = Condvar::new();

pub struct Locked(MutexGuard<'static, Driver>);

pub fn lock() -> Locked {
    Locked(DRIVER.lock())
}

/// Locks for a call that needs a current context, and that a capture in progress may forbid.
pub fn lock_outside_capture() -> Status<(Locked, Context)> {
    let mut driver = lock();
    let context = Context::current()?;
    driver.captures.check_unsafe_call()?;
    Ok((driver, context))
}

/// Locks for a call that gives memory up. A capture may forbid it, but it works without a current context.
pub fn lock_for_free() -> Status<Locked> {
    let mut driver = lock();
    Context::current_if_any()?;
    driver.captures.check_unsafe_call()?;
    Ok(driver)
}

pub fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Looks like an aligned pointer, and lies clear of all device addresses.
pub fn new_handle() -> Handle {
    0x2000_0000_0000 + new_id() * 16
}

impl Locked {
    /// Blocks until the work in `clock` has finished. Other calls may change the state meanwhile.
    pub fn wait(&mut self, clock: &Clock) {
        self.timelines.demand(clock);
        PROGRESS.wait_while(&mut self.0, |driver| !driver.timelines.finished(clock));
        self.timelines.observe(clock);
    }

    pub fn wait_for_context(&mut self, context: Context) {
        let clock = self.timelines.context_clock(context);
        self.wait(&clock);
    }

    /// Waits for a removed region's owner, and for other contexts' work on it, and then releases it.
    pub fn release_when_idle(&mut self, region: Region) {
        let mut clock = region.users.clone();
        region.owner.into_iter().for_each(|owner| clock.join(&self.timelines.context_clock(owner)));
        self.wait(&clock);
        self.memory.release(region);
    }
}

impl Deref for Locked {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.0
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Driver {
        &mut self.0
    }
}
