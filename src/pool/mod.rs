//! The pool: stream order, thread caches, budgets, ownership and life cycle. docs/architecture.md gives the picture.
//!
//! | To follow | Read |
//! |---|---|
//! | A hit | `fast`, `front`, `local`, `routes`, `slot`, `cache`, `index` |
//! | Any other allocation | `allocate`, `obtain`, then `grow` or `pages` within the `allowance`, and `rescue` if refused |
//! | Any other free | `free`, `wait`, `users`, `park` |
//! | What a pool holds | `state`, `block`, `heap`, `shelf`, `stitches`, `mapping` |
//! | Stream order | `order`, `stream`, `lanes` |
//! | Limits, and giving memory back | `budget`, `trim`, `release`, `returns`, `janitor` |
//! | Blocks that are more than plain | `records`, `ownership`, `group`, `ipc` |
//! | Contexts, resets and exit | `registry`, `binding`, `context`, `life` |
//! | Options, and looking inside | `settings`, `direct`, `debug`, `inspect`, `snapshot` |
//!
//! Locks are taken in this order: binding, mapping, a stream's timeline, a thread cache, records, a pool's state.
//! Only the first three are ever held during a driver call, and none during a user's callback.

mod allocate;
mod allowance;
mod binding;
mod block;
mod budget;
mod cache;
mod context;
mod debug;
mod direct;
pub mod fast;
mod free;
mod front;
mod group;
mod grow;
mod heap;
mod index;
mod inspect;
#[cfg(test)]
mod interleavings;
mod ipc;
mod janitor;
mod lanes;
mod life;
mod local;
mod mapping;
mod obtain;
mod order;
mod ownership;
mod pages;
mod park;
mod records;
mod registry;
mod release;
mod rescue;
mod returns;
mod routes;
mod scratch;
mod settings;
mod shelf;
mod slot;
mod snapshot;
mod state;
mod stitches;
mod stream;
mod trim;
mod users;
mod wait;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::base::sync::{AtomicBool, AtomicU64, Mutex};
use crate::base::{Device, Kind, SpinGuard, SpinLock, fork_count};
use crate::ranges::Tick;
pub use allocate::{Request, allocate, allocate_array, allocate_pitched, reserve};
pub use binding::{add_context, check_contexts, with_context};
pub use block::Deleter;
pub use budget::Limit;
use budget::{Account, Budget};
use context::Context;
pub use free::free;
pub use group::{Group, wait_for_owner};
pub use inspect::{Breakdown, breakdown, kind_stats, name_usage, releasable, reset_peaks, scope_usage, stats};
pub use ipc::{Shared, ipc_check, ipc_close, ipc_export, ipc_open};
pub use local::{pop_scope, push_scope};
pub use mapping::enable_peer_access;
pub use order::{move_to_stream, prefetch, record_stream};
pub use ownership::{adopt, detach, retain};
pub use records::{BlockInfo, kind_of, query};
pub use settings::{limit, set_array_callback, set_event_callback, set_limit, set_option, set_out_of_memory_callback};
pub use snapshot::snapshot;
use state::State;
pub use trim::{Place, clear, trim};
pub use wait::{capture_begin, capture_end};

/// All memory of one context, or all system memory. A pool outlives its context, and serves the device's next one.
struct Pool {
    /// Its place in the registry.
    id: u16,
    /// `None` for the pool of system memory.
    device: Option<Device>,
    forks: u32,
    context: SpinLock<Option<Arc<Context>>>,
    state: Apart<SpinLock<State>>,
    /// Advances with each free, under the state's lock. Whatever waits for work first reads it.
    clock: Apart<AtomicU64>,
    /// All work queued in the context before this tick has finished.
    passed: AtomicU64,
    /// How many frees were fenced, and how many of those fences have finished. While these differ, clean memory is
    /// safe for the GPU to reuse but not to unmap.
    fences: AtomicU64,
    fences_passed: AtomicU64,
    /// The pool grew past its slack while it could not return segments.
    overgrown: AtomicBool,
    mapping: Mutex<mapping::Mapping>,
    returns: returns::Returns,
}

/// Keeps what is often written off the cache lines of what is only read.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

impl Pool {
    fn new(id: u16, device: Option<Device>) -> Self {
        Self {
            id,
            device,
            forks: fork_count(),
            context: SpinLock::default(),
            state: Apart::default(),
            clock: Apart::default(),
            passed: AtomicU64::new(0),
            fences: AtomicU64::new(0),
            fences_passed: AtomicU64::new(0),
            overgrown: AtomicBool::new(false),
            mapping: Mutex::default(),
            returns: returns::Returns::default(),
        }
    }

    #[inline(always)]
    fn lock(&self) -> SpinGuard<'_, State> {
        self.state.0.lock()
    }

    /// Locks, and adds in this thread's cache hits, so that peaks are exact for a single thread.
    fn lock_to_count(&self) -> SpinGuard<'_, State> {
        let mut state = self.lock();
        if state.is_shared() {
            local::fold(self, state.ledger(Kind::Device))
        } else {
            state.fold_all()
        }
        state
    }

    fn now(&self) -> Tick {
        self.clock.0.load(Acquire)
    }

    /// The state is proof that the lock is held.
    #[inline(always)]
    fn tick(&self, _: &State) -> Tick {
        let tick = self.now() + 1;
        self.clock.0.store(tick, Release);
        tick
    }

    fn context(&self) -> Option<Arc<Context>> {
        self.context.lock().clone()
    }

    /// Whether it came from the parent of this forked process, whose threads may have held its locks.
    fn is_inherited(&self) -> bool {
        self.forks != fork_count()
    }

    fn account(&self, kind: Kind) -> Account {
        Account::of(kind, self.device)
    }

    fn budget(&self, kind: Kind) -> &'static Budget {
        self.account(kind).budget()
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}
