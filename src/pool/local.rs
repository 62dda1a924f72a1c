//! What each thread keeps for itself: its slots, its tallies and its scopes.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, OnceLock};

use super::binding::Bound;
use super::routes::{Route, Routes};
use super::slot::Slot;
use super::stream::{Stream, StreamKey};
use super::{Pool, front, registry, settings};
use crate::base::{Kind, Result, invalid};
use crate::driver::StreamHandle;
use crate::observe::{Label, Ledger, Tally, labels};

const NOT_PLAIN: u64 = 0;

/// Changes with the settings. Threads then leave the fast path until they have looked at them again.
static GENERATION: AtomicU64 = AtomicU64::new(1);

pub fn reconfigure() {
    GENERATION.fetch_add(1, AcqRel);
}

#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

#[derive(Default)]
struct Local {
    /// Equal to the generation while the fast path may be used.
    plain_in: u64,
    generation: u64,
    /// What the settings were in that generation.
    are_settings_plain: bool,
    routes: Routes,
    tallies: Vec<(&'static Pool, Arc<Tally>)>,
    scopes: Vec<&'static Label>,
}

// It has no destructor of Rust's, so it can be used at any time. A pthread key ends it, after C++'s destructors.
thread_local!(static LOCAL: Cell<Option<&'static RefCell<Local>>> = const { Cell::new(None) });

/// Puts a route in front, and says whether there was one that the tuned path may use.
#[inline(always)]
fn bring(is_it: impl Fn(&Route) -> bool) -> bool {
    let local = LOCAL.get().and_then(|local| local.try_borrow_mut().ok());
    let Some(mut local) = local.filter(|local| local.plain_in == generation()) else { return false };
    let generation = local.plain_in;
    local.routes.find(is_it).map(|route| front::set(route, generation)).is_some()
}

#[cold]
#[inline(never)]
pub fn bring_handle(handle: StreamHandle) -> bool {
    bring(|route| route.handle == handle)
}

#[cold]
#[inline(never)]
pub fn bring_key(key: StreamKey) -> bool {
    bring(|route| route.key == key)
}

/// `work` must not come back here, nor call a user's code.
fn with<T>(work: impl FnOnce(&mut Local) -> T) -> T {
    front::clear();
    work(&mut LOCAL.get().unwrap_or_else(begin).borrow_mut())
}

/// Leaves the thread with no state, and gives what it had.
fn detach() -> Option<&'static RefCell<Local>> {
    front::clear();
    LOCAL.take()
}

fn key() -> libc::pthread_key_t {
    unsafe extern "C" fn thread_ends(local: *mut c_void) {
        detach();
        // SAFETY: this is the box leaked by `begin`, and the only other reference to it has just been cleared.
        let local = unsafe { Box::from_raw(local.cast::<RefCell<Local>>()) };
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| local.into_inner().end()));
    }
    extern "C" fn in_forked_child() {
        detach();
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
    fn end(mut self) {
        self.routes.bury(|route| route.handle == StreamHandle::PER_THREAD);
        self.routes.close_all();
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
            self.routes.close_all();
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

/// This thread's slot for a stream of the pool, or for calls with none. It opens the fast path for later calls.
pub fn slot((pool, context): Bound, stream: Option<(StreamKey, StreamHandle)>) -> Arc<Slot> {
    let (key, handle) = stream.unwrap_or((StreamKey::unordered(context.id), StreamHandle::UNORDERED));
    let known = with(|local| {
        local.refresh();
        let route = local.routes.find(|route| route.key == key)?;
        // The legacy stream has two handles.
        route.handle = handle;
        Some(route.slot.clone())
    });
    known.unwrap_or_else(|| {
        let stream = stream.map(|_| pool.stream(key, &context));
        with(|local| {
            let slot = Slot::open(pool, context, stream, local.tally(pool));
            local.routes.add(key, handle, slot.clone());
            slot
        })
    })
}

/// Makes the next call on this stream's handle ask the driver which stream that is.
pub fn forget(stream: &Stream) {
    with(|local| local.routes.bury(|route| route.key == stream.key));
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
        let own = detach();
        let result = others();
        detach();
        LOCAL.set(own);
        result
    }

    /// Does what a thread's exit does.
    pub fn exit() {
        // SAFETY: the key is valid. It is cleared, since it may hold a state that is about to be freed.
        unsafe { libc::pthread_setspecific(key(), std::ptr::null()) };
        if let Some(local) = detach() {
            // SAFETY: this is the box leaked by `begin`, and its task makes no further use of it.
            unsafe { Box::from_raw(std::ptr::from_ref(local).cast_mut()) }.into_inner().end();
        }
    }
}
