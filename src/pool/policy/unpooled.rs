//! Device memory that the pool does not serve. The preload tells of it, and it counts against the device's budget like
//! the pool's own, so one limit bounds both.

use std::collections::BTreeMap;

use once_cell::race::OnceBox;

use super::give_way::spare;
use super::out_of_memory::blame_limit;
use super::shrink::{enforce_limits, release_for};
use crate::base::sync::Mutex;
use crate::base::{Address, Device, Kind, PerProcess, Result, Size, rank};
use crate::observe::{Action, Event, Tag, Unpooled, trace};
use crate::pool::registry::accounts::pools_of;
use crate::pool::registry::mode;
use crate::pool::store::budget::{Budget, Charge};
use crate::pool::thread::local;

/// Such memory has no one address. In a trace it gets a number from here on, where no pointer lies.
const FIRST_NUMBER: Address = 1 << 63;
/// Other threads may take the room that a round has made. After this many rounds the request is refused anyway.
const ROUNDS: u32 = 16;

/// One mapping's handle, array or pool of the driver's, at one size.
struct Entry {
    what: Unpooled,
    budget: &'static Budget,
    charge: Charge,
    number: Address,
    tag: Tag,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<(Unpooled, u64), Entry>,
    made: u64,
}

static TABLE: PerProcess<Mutex<Table, rank::Unpooled>> = PerProcess::new();

/// Gets a device, and whether its limit is about to refuse a request.
pub type RecountFn = dyn Fn(Device, bool) + Send + Sync;
static RECOUNT: OnceBox<Box<RecountFn>> = OnceBox::new();

/// The driver's pools shrink with no call that says so. `recount` is to read their sizes afresh. Only the first is kept.
pub fn recount_with(recount: Box<RecountFn>) {
    RECOUNT.get_or_init(|| Box::new(recount));
}

/// Brings the count up to date, and says whether that made room. If `is_pressed`, the driver's pools are trimmed first.
pub fn recount(budget: &Budget, is_pressed: bool) -> bool {
    let before = budget.unpooled.all.now();
    if let (Some(device), Some(recount), true) = (budget.account.device(), RECOUNT.get(), before > Size::ZERO) {
        rank::call_user(|| recount(device, is_pressed));
    }
    budget.unpooled.all.now() < before
}

/// Holds room under the limit for memory that the driver is about to be asked for. The cache gives way first.
pub fn reserve(budget: &'static Budget, what: Unpooled, size: Size) -> Result<Charge> {
    let mut reserved = budget.reserve(size);
    for _ in 0..ROUNDS {
        if reserved.is_ok() || size > budget.most_held() {
            break;
        }
        let has_made_room = release_for(budget, size)? || recount(budget, true);
        pools_of(budget.account).for_each(|pool| _ = pool.returns.wait());
        // Judged before the try, so that memory which another thread releases meanwhile is seen by one of the two.
        let is_hopeless = !has_made_room && spare(budget.account, |_| true) == Size::ZERO && !budget.is_changing();
        reserved = budget.reserve(size);
        if is_hopeless {
            break;
        }
    }
    reserved.inspect_err(|error| {
        blame_limit(budget, size);
        let tag = Tag { name: None, scope: local::scope() };
        trace::log_unpooled_failure(&event(Action::Failure, budget, what.kind(), 0, size), what, &tag, error);
    })
}

/// What `id` names now takes `size`, whatever the limit. `reserved` is what was held for it, or an empty charge.
pub fn count(budget: &'static Budget, what: Unpooled, id: u64, size: Size, mut reserved: Charge) -> Result<()> {
    // A stack is not taken under a lock, since that takes the dynamic loader's.
    let (tag, stack) = (Tag { name: None, scope: local::scope() }, trace::stack());
    let mut table = TABLE.get().lock();
    if table.entries.get(&(what, id)).is_some_and(|entry| entry.charge.size() == size) {
        return Ok(());
    }
    let old = table.entries.remove(&(what, id));
    if let Some(old) = old {
        old.leave(&mut reserved);
    }
    reserved.settle_at(size);
    budget.unpooled.replace(what, Size::ZERO, size);
    table.made += 1;
    let entry = Entry { what, budget, charge: reserved, number: FIRST_NUMBER + table.made, tag };
    entry.log(stack);
    table.entries.insert((what, id), entry);
    drop(table);
    if budget.held() <= budget.most_held() {
        return Ok(());
    }
    mode::note_settings_changed();
    enforce_limits(budget)
}

/// What `id` names is gone. An unknown one is ignored: a forked child knows none of its parent's.
pub fn forget(what: Unpooled, id: u64) {
    let mut table = TABLE.get().lock();
    if let Some(entry) = table.entries.remove(&(what, id)) {
        let mut nothing = entry.budget.charge(Size::ZERO);
        entry.leave(&mut nothing);
    }
}

/// Follows `begin_trace`, if that succeeds, with a row for each thing that is counted. None comes or goes in between.
pub fn log_live_after<T>(begin_trace: impl FnOnce() -> Result<T>) -> Result<T> {
    let table = TABLE.get().lock();
    begin_trace().inspect(|_| table.entries.values().for_each(|entry| entry.log("")))
}

impl Entry {
    fn log(&self, stack: &str) {
        let event = event(Action::Allocate, self.budget, self.what.kind(), self.number, self.charge.size());
        trace::log_unpooled(&event, self.what, &self.tag, stack);
    }

    /// Its bytes pass to `heir`, so that no other thread takes their room meanwhile.
    fn leave(self, heir: &mut Charge) {
        let Entry { what, budget, charge, number, tag } = self;
        let size = charge.size();
        budget.unpooled.replace(what, size, Size::ZERO);
        let mut event = event(Action::Free, budget, what.kind(), number, size);
        event.held_bytes = event.held_bytes.saturating_sub(size.0);
        trace::log_unpooled(&event, what, &tag, "");
        heir.absorb(charge);
    }
}

fn event(action: Action, budget: &Budget, kind: Kind, address: Address, Size(size): Size) -> Event {
    let (device, held_bytes) = (budget.account.device(), budget.held().0);
    Event::new(action, address, size, (kind, device), held_bytes)
}
