//! What each thread keeps for itself: its routes, its counters and its scopes.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use once_cell::race::OnceBox;

use super::cache::ThreadCache;
use super::last_route::LastRoute;
use super::routes::{Route, Routes};
use crate::base::{Result, invalid};
use crate::driver::StreamHandle;
use crate::observe::{Label, ThreadCounters, labels};
use crate::pool::order::context::Context;
use crate::pool::order::epoch::Epoch;
use crate::pool::order::stream::{Stream, StreamKey};
use crate::pool::registry::mode::{self, generation};
use crate::pool::registry::pool::{Pool, StateGuard};

/// Equal to no generation of the settings.
const NEVER: u64 = 0;

#[derive(Default)]
struct Local {
    /// The generation of the settings in which this thread may use the tuned path.
    tuned_in: u64,
    /// The last generation that it looked at, and what it found.
    generation: u64,
    settings_allow_tuned: bool,
    routes: Routes,
    counters: Vec<(&'static Pool, Arc<ThreadCounters>)>,
    scopes: Vec<Arc<Label>>,
}

// It has no Rust destructor, so it can be used at any time. A pthread key ends it instead, since those run after the
// destructors of C++'s thread-locals, which may free blocks.
thread_local!(static LOCAL: Cell<Option<&'static RefCell<Local>>> = const { Cell::new(None) });

/// Makes a route the thread's last one. `None` if there is none, or the tuned path is closed.
#[inline(always)]
fn select(is_it: impl Fn(&Route) -> bool, change: impl FnOnce(&mut Route)) -> Option<()> {
    let mut local = LOCAL.get()?.try_borrow_mut().ok().filter(|local| local.tuned_in == generation())?;
    let generation = local.tuned_in;
    let route = local.routes.find(is_it)?;
    change(route);
    LastRoute::get().set(route, generation);
    Some(())
}

#[cold]
#[inline(never)]
pub fn select_by_handle(handle: StreamHandle) -> Option<()> {
    select(|route| route.handle == handle, |_| {})
}

#[cold]
#[inline(never)]
pub fn select_by_key(key: StreamKey) -> Option<()> {
    select(|route| route.key == key, |_| {})
}

/// Says that the last route, which is that of `handle`, was verified in `epoch`.
#[cold]
#[inline(never)]
pub fn trust(handle: StreamHandle, epoch: Epoch) -> Option<()> {
    let last = LastRoute::get();
    select(|route| route.handle == handle && last.has_id(route.key.id), |route| route.trusted_in = epoch)
}

/// `work` must not come back here, nor call a user's code.
fn with<T>(work: impl FnOnce(&mut Local) -> T) -> T {
    LastRoute::get().clear();
    work(&mut LOCAL.get().unwrap_or_else(begin).borrow_mut())
}

/// Leaves the thread with no state, and gives what it had.
fn detach() -> Option<&'static RefCell<Local>> {
    LastRoute::get().clear();
    LOCAL.take()
}

fn key() -> libc::pthread_key_t {
    unsafe extern "C" fn thread_ends(local: *mut c_void) {
        detach();
        // SAFETY: this is the box leaked by `begin`, and the only other reference to it has just been cleared.
        let local = unsafe { Box::from_raw(local.cast::<RefCell<Local>>()) };
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| local.into_inner().end())).unwrap_or_default();
    }
    extern "C" fn in_forked_child() {
        detach();
        // SAFETY: the key exists, since it was made before this handler was registered.
        KEY.get().map(|&key| unsafe { libc::pthread_setspecific(key, std::ptr::null()) });
    }
    // A forked child could inherit a lock here. Threads that race make a key each, and all use the first.
    static KEY: OnceBox<libc::pthread_key_t> = OnceBox::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: neither handler unwinds, and the library is never unloaded.
        unsafe {
            assert_eq!(libc::pthread_key_create(&mut key, Some(thread_ends)), 0, "no thread key is left");
            libc::pthread_atfork(None, None, Some(in_forked_child));
        }
        Box::new(key)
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
        self.routes.close_destroyed(|route| route.handle == StreamHandle::PER_THREAD);
        self.routes.close_all();
        self.counters.iter().for_each(|(pool, counters)| pool.lock().counts_mut().remove_thread(counters));
    }

    fn refresh(&mut self) {
        let generation = generation();
        // What changed before the generation rose must be seen below.
        fence(Acquire);
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.routes.close_all();
            self.settings_allow_tuned = mode::allows_tuned_path();
        }
        self.tuned_in = if self.scopes.is_empty() && self.settings_allow_tuned { generation } else { NEVER };
    }

    fn counters(&mut self, pool: &'static Pool) -> Arc<ThreadCounters> {
        if let Some((_, counters)) = self.counters.iter().find(|entry| entry.0 == pool) {
            return counters.clone();
        }
        let counters = Arc::<ThreadCounters>::default();
        pool.lock().counts_mut().add_thread(counters.clone());
        self.counters.push((pool, counters.clone()));
        counters
    }
}

/// This thread's cache for calls with no stream. The pool's context, or one of its green contexts, must be current.
pub fn unordered_cache(pool: &'static Pool, context: Arc<Context>) -> Result<Arc<ThreadCache>> {
    let key = StreamKey::unordered(context.driver.current_id()?);
    Ok(cache(pool, context, key, StreamHandle::UNORDERED))
}

/// This thread's cache for a stream of the pool. It opens the tuned path for later calls.
pub fn cache(pool: &'static Pool, context: Arc<Context>, key: StreamKey, handle: StreamHandle) -> Arc<ThreadCache> {
    let known = with(|local| {
        local.refresh();
        let route = local.routes.find(|route| route.key == key)?;
        // The legacy stream has two handles.
        route.handle = handle;
        Some(route.cache.clone())
    });
    known.unwrap_or_else(|| {
        let stream = (handle != StreamHandle::UNORDERED).then(|| pool.stream(key, &context));
        with(|local| {
            let cache = ThreadCache::open(pool, context, stream, local.counters(pool));
            local.routes.add(key, handle, cache.clone());
            cache
        })
    })
}

/// Makes the next call on this stream's handle ask the driver which stream that is.
pub fn forget(stream: &Stream) {
    with(|local| local.routes.close_destroyed(|route| route.key == stream.key));
}

/// Locks a pool in order to change its figures. What this thread has counted by itself is merged in first, so that the
/// peaks are exact for a single thread.
pub fn lock_to_count(pool: &Pool) -> StateGuard<'_> {
    let mut state = pool.lock();
    if !state.counts_mut().is_shared() {
        state.counts_mut().merge_threads();
    } else {
        let local = LOCAL.get().and_then(|local| local.try_borrow().ok());
        let own = local.as_ref().and_then(|local| local.counters.iter().find(|entry| entry.0 == pool));
        state.counts_mut().merge_own(own.map(|(_, counters)| &**counters));
    }
    state
}

pub fn scope() -> Option<Arc<Label>> {
    LOCAL.get()?.borrow().scopes.last().cloned()
}

/// Opens a scope on this thread, inside the one that is open.
pub fn push_scope(name: &str) -> Result<()> {
    let inner = labels::scope(scope(), name)?;
    with(|local| {
        local.scopes.push(inner);
        local.tuned_in = NEVER;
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
    use crate::base::rank::HELD;
    use crate::base::scheduled::TASK;

    /// Hides this task's state while `others` run.
    pub fn aside<T>(others: impl FnOnce() -> T) -> T {
        let route = LastRoute::get().clone();
        let (own, locks, id) = (detach(), HELD.take(), TASK.get());
        let result = others();
        detach();
        LOCAL.set(own);
        LastRoute::get().swap(&route);
        HELD.set(locks);
        TASK.set(id);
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
