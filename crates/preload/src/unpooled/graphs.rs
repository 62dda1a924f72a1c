//! The memory nodes of graphs. The driver reserves memory for them when a graph is uploaded or launched, and keeps it
//! until it is trimmed. Nothing says beforehand how much that will be.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use super::{Room, What, plain_graphs, publish, reserve};
use crate::cuda::{Device, OUT_OF_MEMORY, Ptr, SUCCESS, Status, Stream};
use crate::pool::Pool;
use crate::turn::Turns;
use crate::{capture, driver, fork, launch, pressure};

/// A graph that is forgotten is only uploaded once more.
const MOST_ADMITTED: usize = 4096;
/// Making room may trim the graph itself, and it is then uploaded again.
const UPLOADS: usize = 4;

/// The graph memory of one device.
struct Tally {
    /// What the pool is told.
    counted: AtomicUsize,
    /// The count rises only in a turn, so that an upload's growth is counted once, and only if the limit allows it.
    raising: Turns,
}

static TALLIES: [Tally; 64] = [const { Tally { counted: AtomicUsize::new(0), raising: Turns::new() } }; _];
static TRIMS_BEGUN: AtomicUsize = AtomicUsize::new(0);
static TRIMS_ENDED: AtomicUsize = AtomicUsize::new(0);

impl Tally {
    fn of(device: Device) -> Option<&'static Self> {
        TALLIES.get(device as usize)
    }

    fn set(&self, device: Device, reserved: usize, room: Option<Room>) {
        self.counted.store(reserved, SeqCst);
        with_admitted(BTreeSet::clear);
        publish(What::GRAPHS, device as u64, device, &self.counted, room);
    }
}

/// The executable graphs that are known to fit within the limit, each with its stream.
fn with_admitted<T>(action: impl FnOnce(&mut BTreeSet<(usize, Stream)>) -> T) -> T {
    static ADMITTED: Mutex<BTreeSet<(usize, Stream)>> = Mutex::new(BTreeSet::new());
    fork::while_none_starts(|| action(&mut ADMITTED.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn trimming(trim: impl FnOnce() -> Status) -> Status {
    TRIMS_BEGUN.fetch_add(1, SeqCst);
    let status = trim();
    TRIMS_ENDED.fetch_add(1, SeqCst);
    status
}

/// The result tells whether there has been a trim since now. One would hide what a graph has taken.
fn watch_for_trims() -> impl Fn() -> bool {
    let ended = TRIMS_ENDED.load(SeqCst);
    move || TRIMS_BEGUN.load(SeqCst) != ended
}

/// If `is_pressed`, what no running graph uses goes back first. It returns what the driver has reserved.
pub fn recount(device: Device, is_pressed: bool) -> Option<usize> {
    let tally = Tally::of(device)?;
    if is_pressed && driver::graph_memory(device)? != 0 {
        // Its own status says nothing that the figure below does not.
        trimming(|| driver::trim_graph_memory(device));
    }
    // A figure may be stale by the time that it is counted, so each thread looks again afterwards.
    loop {
        let (counted, reserved) = (tally.counted.load(SeqCst), driver::graph_memory(device)?);
        if reserved < counted {
            tally.set(device, reserved, None);
        } else if reserved > counted
            && let Some(_turn) = tally.raising.try_take()
        {
            // What was just read may have included an upload that has since been refused.
            tally.set(device, driver::graph_memory(device)?, None);
        } else {
            return Some(reserved);
        }
    }
}

/// `cuDeviceGraphMemTrim`.
pub fn trim(driver: impl Fn() -> Status, device: Device) -> Status {
    let status = trimming(driver);
    recount(device, false);
    status
}

/// The new graph may have the handle of one that was destroyed.
pub fn instantiate(driver: impl Fn() -> Status) -> Status {
    let status = pressure::retry(driver);
    with_admitted(BTreeSet::clear);
    plain_graphs::clear();
    // One flag also uploads it. If that has passed the limit, making room trims it, and its launch is judged as any other.
    if let Some(device) = driver::current_device()
        && recount(device, false).is_some_and(|reserved| reserved != 0)
    {
        drop(reserve(What::GRAPHS, device, 0));
    }
    status
}

/// A launch or an upload.
///
/// # Safety
/// `graph` and `stream` are the arguments that `driver` passes on.
#[inline]
pub unsafe fn launch(driver: impl Fn() -> Status, graph: Ptr, stream: Stream) -> Status {
    if plain_graphs::contains(graph) {
        return launch::announce_and_retry(driver);
    }
    // SAFETY: passed on from the caller.
    unsafe { launch_and_count(driver, graph, stream) }
}

#[inline(never)]
unsafe fn launch_and_count(driver: impl Fn() -> Status, graph: Ptr, stream: Stream) -> Status {
    // SAFETY: passed on from the caller.
    let running_on = unsafe { driver::device_of_running(stream) };
    let Some(device) = running_on.or_else(driver::current_device) else { return launch::announce_and_retry(driver) };
    // SAFETY: passed on from the caller.
    if has_limit(device) && !unsafe { admit(device, graph, stream) } {
        return OUT_OF_MEMORY;
    }
    let was_trimmed = watch_for_trims();
    let status = launch::announce_and_retry(driver);
    if recount(device, false) == Some(0) && status == SUCCESS && running_on.is_some() && !was_trimmed() {
        plain_graphs::insert(graph);
    }
    status
}

fn has_limit(device: Device) -> bool {
    let mut total = usize::MAX;
    Pool::get().is_some_and(|pool| (pool.hook_within_limit)(device, &mut total) == SUCCESS) && total != usize::MAX
}

/// Whether the limit has room for the graph's memory. If not, that goes back.
///
/// # Safety
/// `graph` and `stream` are as the program gave them.
unsafe fn admit(device: Device, graph: Ptr, stream: Stream) -> bool {
    let key = (graph.addr(), stream);
    // SAFETY: passed on from the caller.
    if with_admitted(|all| all.contains(&key)) || (capture::is_any_open() && unsafe { driver::is_capturing(stream) }) {
        return true;
    }
    let Some(tally) = Tally::of(device) else { return true };
    let turn = tally.raising.take();
    // SAFETY: passed on from the caller.
    match unsafe { upload_within_limit(tally, device, graph, stream) } {
        // A failure is left for the program's own call to meet.
        None => true,
        Some(true) => {
            with_admitted(|all| {
                if all.len() == MOST_ADMITTED {
                    all.clear();
                }
                all.insert(key)
            });
            true
        }
        Some(false) => {
            recount(device, true);
            // Growth that others saw during the turn was left to this thread.
            drop(turn);
            recount(device, false);
            false
        }
    }
}

/// Uploads a graph, as its first launch would anyway, until all that it takes is counted or the limit has refused that.
///
/// # Safety
/// As for `admit`.
unsafe fn upload_within_limit(tally: &Tally, device: Device, graph: Ptr, stream: Stream) -> Option<bool> {
    let mut refused = None;
    for round in 1..=UPLOADS {
        let was_trimmed = watch_for_trims();
        // SAFETY: passed on from the caller.
        (unsafe { driver::upload(graph, stream) } == SUCCESS).then_some(())?;
        match driver::graph_memory(device)?.saturating_sub(tally.counted.load(SeqCst)) {
            0 if was_trimmed() && round < UPLOADS => {}
            0 => return Some(true),
            // Asking for room trims other graphs too, so a refusal stands only if this one still needs as much.
            growth if refused.is_some_and(|refused| growth >= refused) => break,
            growth => match reserve(What::GRAPHS, device, growth) {
                Ok(room) => tally.set(device, driver::graph_memory(device)?, Some(room)),
                Err(_) => refused = Some(growth),
            },
        }
    }
    Some(false)
}
