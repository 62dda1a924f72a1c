//! What each thread keeps for itself: its slots, its tallies and its scopes.

use std::cell::{Cell, Ref, RefCell};
use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, OnceLock};

use super::binding::{Bound, is_alone};
use super::slot::Slot;
use super::stream::{Stream, StreamKey};
use super::{Pool, registry, settings};
use crate::base::solo::ThisThread;
use crate::base::{Kind, Result, invalid};
use crate::driver::{Driver, StreamHandle};
use crate::observe::{Label, Ledger, Tally, labels};
use crate::source::Source;

/// A thread that uses more streams than this in turn gives up a cache at each call.
const MOST_ROUTES: usize = 40;
const NOT_PLAIN: u64 = 0;

/// Changes with the settings. Threads then leave the fast path until they have looked at them again.
static GENERATION: AtomicU64 = AtomicU64::new(1);

pub fn reconfigure() {
    GENERATION.fetch_add(1, AcqRel);
}

pub struct Route {
    pub key: StreamKey,
    /// The handle that the stream last had. It is compared, and never given to the driver.
    pub handle: StreamHandle,
    /// A free on that handle need not check the stream's id: see `presumed_slot`.
    pub may_presume: bool,
    pub driver: &'static Driver,
    pub slot: Arc<Slot>,
}

#[derive(Default)]
pub struct Local {
    /// Equal to the generation while the fast path may be used.
    plain_in: u64,
    generation: u64,
    /// What the settings were in that generation.
    are_settings_plain: bool,
    pub thread: ThisThread,
    /// Newest first.
    pub routes: Vec<Route>,
    tallies: Vec<(&'static Pool, Arc<Tally>)>,
    scopes: Vec<&'static Label>,
}

// It has no destructor of Rust's, so it can be used at any time. A pthread key ends it, after C++'s destructors.
thread_local!(static LOCAL: Cell<Option<&'static RefCell<Local>>> = const { Cell::new(None) });

/// This thread's state, if it is set up and no feature needs the general path.
#[inline(always)]
pub fn plain() -> Option<Ref<'static, Local>> {
    LOCAL.get()?.try_borrow().ok().filter(|local| local.plain_in == GENERATION.load(Relaxed))
}

/// `work` must not come back here, nor call a user's code.
fn with<T>(work: impl FnOnce(&mut Local) -> T) -> T {
    work(&mut LOCAL.get().unwrap_or_else(begin).borrow_mut())
}

fn key() -> libc::pthread_key_t {
    unsafe extern "C" fn thread_ends(local: *mut c_void) {
        LOCAL.set(None);
        // SAFETY: this is the box leaked by `begin`, and the only other reference to it has just been cleared.
        let local = unsafe { Box::from_raw(local.cast::<RefCell<Local>>()) };
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| local.into_inner().end()));
    }
    extern "C" fn in_forked_child() {
        LOCAL.set(None);
        // SAFETY: the key exists, since it was made before this handler was registered.
        KEY.get().map(|&key| unsafe { libc::pthread_setspecific(key, std::ptr::null()) });
    }
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: neither handler unwinds, and the library is never unloaded.
        unsafe {
            assert_eq!(libc::pthread_key_create(&mut key, Some(thread_ends)), 0, "no thread key is left");
            libc::pthread_atfork(None, None, Some(in_forked_child));
        }
        key
    })
}

#[cold]
fn begin() -> &'static RefCell<Local> {
    let local = Box::into_raw(Box::default());
    // SAFETY: the key is valid, and the box lives until `thread_ends` has cleared this reference.
    let local = unsafe {
        libc::pthread_setspecific(key(), local as *const c_void);
        &*local
    };
    LOCAL.set(Some(local));
    local
}

impl Local {
    fn end(self) {
        for route in &self.routes {
            if route.handle == StreamHandle::PER_THREAD { route.bury() } else { route.slot.close() }
        }
        for (pool, tally) in &self.tallies {
            let mut state = pool.lock();
            state.ledger(Kind::Device).fold(tally);
            state.ledger(Kind::Device).absorb(tally);
            state.tallies.retain(|other| !Arc::ptr_eq(other, tally));
        }
    }

    fn refresh(&mut self) {
        let generation = GENERATION.load(Acquire);
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.routes.drain(..).for_each(|route| route.slot.close());
            self.are_settings_plain = settings::is_plain();
        }
        self.plain_in = if self.scopes.is_empty() && self.are_settings_plain { generation } else { NOT_PLAIN };
    }

    fn tally(&mut self, pool: &'static Pool) -> Arc<Tally> {
        if let Some((_, tally)) = self.tallies.iter().find(|entry| entry.0 == pool) {
            return tally.clone();
        }
        let tally = Arc::<Tally>::default();
        pool.lock().add_tally(tally.clone());
        self.tallies.push((pool, tally.clone()));
        tally
    }
}

impl Route {
    /// Closes the route of a stream that is gone.
    fn bury(&self) {
        self.slot.close();
        if self.slot.stream.as_ref().is_some_and(|stream| !stream.is_young()) {
            self.slot.pool.lock().lanes.late_deaths += 1;
        }
    }
}

/// This thread's slot for a stream of the pool, or for calls with none. It opens the fast path for later calls.
pub fn slot((pool, context): Bound, stream: Option<(StreamKey, StreamHandle)>) -> Arc<Slot> {
    let (key, handle) = stream.unwrap_or((StreamKey::unordered(context.id), StreamHandle::NONE));
    let known = with(|local| {
        local.refresh();
        let route = local.routes.iter_mut().find(|route| route.key == key)?;
        // The legacy stream has two handles.
        route.handle = handle;
        Some(route.slot.clone())
    });
    known.unwrap_or_else(|| {
        let (driver, is_named) = (context.driver, stream.is_some() && !handle.is_default());
        let stream = stream.map(|_| pool.stream(key, &context));
        with(|local| {
            if let Some(recycled) = local.routes.iter().position(|route| route.handle == handle).filter(|_| is_named) {
                local.routes.remove(recycled).bury();
            }
            local.routes.drain(local.routes.len().min(MOST_ROUTES - 1)..).for_each(|route| route.slot.close());
            let slot = Slot::open(pool, context, stream, local.tally(pool));
            let may_presume = is_named && slot.source == Source::Pages && is_alone();
            local.routes.insert(0, Route { key, handle, may_presume, driver, slot: slot.clone() });
            slot
        })
    })
}

/// Makes the next call on this stream's handle ask the driver which stream that is.
pub fn forget(stream: &Stream) {
    with(|local| {
        if let Some(at) = local.routes.iter().position(|route| route.key == stream.key) {
            local.routes.remove(at).bury();
        }
    });
}

/// Adds this thread's cache hits to the pool's ledger.
pub fn fold(pool: &Pool, ledger: &mut Ledger) {
    if let Some(local) = LOCAL.get().and_then(|local| local.try_borrow().ok()) {
        local.tallies.iter().filter(|entry| entry.0 == pool).for_each(|(_, tally)| ledger.fold(tally));
    }
}

pub fn scope() -> Option<&'static Label> {
    LOCAL.get()?.borrow().scopes.last().copied()
}

/// Opens a scope on this thread, inside the one that is open.
pub fn push_scope(name: &str) -> Result<()> {
    registry::start();
    let inner = labels::scope(scope(), name)?;
    with(|local| {
        local.scopes.push(inner);
        local.plain_in = NOT_PLAIN;
    });
    Ok(())
}

/// Closes this thread's innermost scope.
pub fn pop_scope() -> Result<()> {
    with(|local| local.scopes.pop()).map(drop).ok_or_else(|| invalid("no scope is open on this thread"))
}

/// For tests whose tasks share one thread, and must each seem to have their own.
#[cfg(test)]
pub mod task {
    use super::*;

    /// Hides this task's state while `others` run.
    pub fn aside<T>(others: impl FnOnce() -> T) -> T {
        let own = LOCAL.take();
        let result = others();
        LOCAL.set(own);
        result
    }

    /// Does what a thread's exit does.
    pub fn exit() {
        // SAFETY: the key is valid. It is cleared, since it may hold a state that is about to be freed.
        unsafe { libc::pthread_setspecific(key(), std::ptr::null()) };
        if let Some(local) = LOCAL.take() {
            // SAFETY: this is the box leaked by `begin`, and its task makes no further use of it.
            unsafe { Box::from_raw(std::ptr::from_ref(local).cast_mut()) }.into_inner().end();
        }
    }
}
