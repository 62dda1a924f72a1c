//! A trace that begins while the program runs. Its first rows are the blocks that are live.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::{Result, sync};
use crate::observe::{Action, Event, trace};
use crate::pool::calls::snapshot::live_blocks;
use crate::pool::policy::unpooled;
use crate::pool::registry::mode;
use crate::pool::registry::pools::pools;

/// Time for calls on the tuned path, which log nothing, to come to their end.
const GRACE: Duration = Duration::from_millis(20);

/// Returns the file's path.
pub fn begin(pattern: &str) -> Result<PathBuf> {
    let list_live = || {
        mode::note_settings_changed();
        sync::sleep(GRACE);
        let live = pools().flat_map(|pool| live_blocks(pool).map(move |block| (pool, block)));
        live.map(|(pool, (kind, address, [size, spilled], tag))| {
            let (device, held_bytes) = (pool.account(kind).device(), pool.budget(kind).held().0);
            let event = Event::new(Action::Allocate, address.0, size.0, (kind, device), held_bytes);
            (Event { spilled_bytes: spilled.min(size).0, ..event }, tag)
        })
        .collect()
    };
    unpooled::log_live_after(|| trace::begin_late(pattern, list_live))
}
