//! The pools of this process. None is ever dropped.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

use super::pool::Pool;
use crate::base::sync::AtomicUsize;
use crate::base::{Code, Device, Error, PerProcess, Result};
use crate::pool::order::progress::PoolId;
use crate::pool::store::index::MOST_POOLS;

static POOLS: [OnceLock<&'static Pool>; MOST_POOLS] = [const { OnceLock::new() }; MOST_POOLS];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static ON_NEW_POOL: OnceBox<fn()> = OnceBox::new();

/// Lets a higher layer hear of each new pool, in this process and in those forked from it.
pub fn on_new_pool(hook: fn()) {
    ON_NEW_POOL.get_or_init(|| Box::new(hook));
}

/// Those that this process made itself.
pub fn pools() -> impl Iterator<Item = &'static Pool> {
    let made = &POOLS[..COUNT.load(Acquire).min(MOST_POOLS)];
    made.iter().filter_map(|pool| pool.get().copied()).filter(|pool| !pool.is_inherited())
}

/// It may be inherited.
pub fn pool_by_id(id: PoolId) -> &'static Pool {
    POOLS[usize::from(id.0)].get().expect("a pool is registered before its blocks")
}

pub fn add_pool(device: Option<Device>) -> Result<&'static Pool> {
    let id = COUNT.fetch_add(1, AcqRel);
    let place =
        POOLS.get(id).ok_or_else(|| Error::new(Code::NOT_SUPPORTED, format!("more than {MOST_POOLS} contexts")))?;
    let pool = place.get_or_init(|| Box::leak(Box::new(Pool::new(PoolId(id as u16), device))));
    ON_NEW_POOL.get().inspect(|hook| hook());
    Ok(pool)
}

pub fn system_pool() -> Result<&'static Pool> {
    static SYSTEM: PerProcess<OnceCell<&'static Pool>> = PerProcess::new();
    SYSTEM.get().get_or_try_init(|| add_pool(None)).copied()
}
