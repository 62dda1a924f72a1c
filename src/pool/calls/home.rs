//! Bringing spilled blocks home: their bytes move to the device, and their addresses stay.

use super::contexts::with_context;
use super::place::account;
use crate::base::{Addr, Bytes, Device, Kind, Result};
use crate::observe::{Action, trace};
use crate::pool::backing::mapping::Mapper;
use crate::pool::backing::pages::LARGEST_PAGE;
use crate::pool::backing::spills::{exchange, room_on_device};
use crate::pool::contexts::binding::inside;
use crate::pool::live::details;
use crate::pool::policy::dispose::finish_pending;
use crate::pool::policy::shrink::release_everything;
use crate::pool::registry::accounts::{self, pools_of};
use crate::pool::registry::pool::Pool;
use crate::pool::store::budget::Account;
use crate::pool::store::spills::Spill;

/// Moves spilled blocks to the device, as far as it has room, and returns how many bytes are still spilled. Their
/// addresses and contents stay. Blocks that were exported to another process stay where they are.
///
/// It first waits for the work that is queued on the device.
///
/// # Safety
/// Until it returns, nothing else may use a spilled block: no other thread may queue work, and no peer may run any.
pub unsafe fn bring_home(device: Option<Device>) -> Result<Bytes> {
    let account = account(Kind::Device, device)?;
    let spilled = || accounts::stats(account, |kind| kind == Kind::Device).spilled_bytes;
    if pools_of(account).any(|pool| pool.lock().spills().iter().next().is_some()) {
        // Blocks that have outlived their context need a new one for the copies.
        with_context(account.device(), |_| Ok(()))?;
        pools_of(account).try_for_each(|pool| pool.progress.wait().and_then(|()| finish_pending(pool)))?;
        pools_of(account).try_for_each(|pool| move_all(pool, account))?;
    }
    Ok(spilled())
}

fn move_all(pool: &Pool, account: Account) -> Result<()> {
    let (Some(context), Some(_inside)) = (pool.context(), inside(pool)?) else { return Ok(()) };
    let can_move = |spill: &Spill| !spill.is_exported && !spill.host_pages().is_empty();
    let starts: Vec<_> = pool.lock().spills().iter().filter(|it| can_move(it)).map(|spill| spill.start).collect();
    let mut has_released = false;
    for start in starts {
        loop {
            // Only under this lock can a spill not end.
            let mut mapper = Mapper::lock(pool);
            let Some(spill) = pool.lock().spills().around(start).filter(|it| can_move(it)).cloned() else { break };
            let room = room_on_device(pool)?;
            let moved = (room >= spill.host_pages()[0].size)
                .then(|| exchange(&mut mapper, &context, &spill, room.min(LARGEST_PAGE)));
            drop(mapper);
            match moved.filter(|moved| !moved.as_ref().is_err_and(|error| error.is_out_of_memory())) {
                Some(moved) => moved?.into_iter().for_each(log),
                None if std::mem::replace(&mut has_released, true) => return Ok(()),
                None => pools_of(account).try_for_each(release_everything)?,
            }
        }
    }
    Ok(())
}

fn log(block: Addr) {
    let table = details::lock();
    // A block with an alignment is listed at an address inside it.
    let found = table.range(block..).next().filter(|(_, details)| details.block.address == block);
    let row = found.map(|(&address, details)| (details.event(Action::Home, address, None), details.tag.clone()));
    drop(table);
    row.inspect(|(event, tag)| trace::log_home(event, tag));
}
