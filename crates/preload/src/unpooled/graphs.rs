//! The memory nodes of graphs. The driver reserves memory for them when a graph is uploaded or launched, and keeps it
//! until it is trimmed. Nothing says beforehand how much that will be.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::{What, count, reserve};
use crate::cuda::{Device, OUT_OF_MEMORY, Ptr, SUCCESS, Status, Stream};
use crate::pool::Pool;
use crate::{capture, driver, fork, launch, pressure};

/// A graph that is forgotten is only uploaded once more.
const MOST_ADMITTED: usize = 4096;
/// Making room may trim the graph itself, and it is then uploaded again.
const UPLOADS: usize = 3;

/// What the pool was last told, for each device.
static COUNTED: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; _];

/// The executable graphs that are known to fit within the limit, each with its stream.
fn with_admitted<T>(action: impl FnOnce(&mut BTreeSet<(usize, Stream)>) -> T) -> T {
    static ADMITTED: Mutex<BTreeSet<(usize, Stream)>> = Mutex::new(BTreeSet::new());
    fork::while_none_starts(|| action(&mut ADMITTED.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// What the driver has reserved, and what is counted.
fn figures(device: Device) -> Option<(usize, &'static AtomicUsize)> {
    Some((driver::graph_memory(device)?, COUNTED.get(device as usize)?))
}

/// If `is_pressed`, what no running graph uses goes back first.
pub fn recount(device: Device, is_pressed: bool) {
    if is_pressed && figures(device).is_some_and(|(reserved, _)| reserved != 0) {
        // Its own status says nothing that the figure below does not.
        driver::trim_graph_memory(device);
    }
    let Some(counted) = COUNTED.get(device as usize) else { return };
    let mut told = counted.load(Relaxed);
    // Threads may count out of order, so each looks again afterwards.
    while let Some(reserved) = driver::graph_memory(device).filter(|&reserved| reserved != told) {
        told = reserved;
        counted.store(reserved, Relaxed);
        with_admitted(BTreeSet::clear);
        count(What::GRAPHS, device as u64, device, reserved);
    }
}

/// `cuDeviceGraphMemTrim`.
pub fn trim(driver: impl Fn() -> Status, device: Device) -> Status {
    let status = driver();
    recount(device, false);
    status
}

/// The new graph may have the handle of one that was destroyed. One flag also uploads it.
pub fn instantiate(driver: impl Fn() -> Status) -> Status {
    let status = pressure::retry(driver);
    with_admitted(BTreeSet::clear);
    driver::current_device().inspect(|&device| recount(device, false));
    status
}

/// A launch or an upload.
///
/// # Safety
/// `graph` and `stream` are the arguments that `driver` passes on.
pub unsafe fn launch(driver: impl Fn() -> Status, graph: Ptr, stream: Stream) -> Status {
    // SAFETY: passed on from the caller.
    let device = unsafe { driver::device_of_running(stream) }.or_else(driver::current_device);
    let Some(device) = device else { return launch::announce_and_retry(driver) };
    // SAFETY: passed on from the caller.
    if has_limit(device) && !unsafe { admit(device, graph, stream) } {
        return OUT_OF_MEMORY;
    }
    let status = launch::announce_and_retry(driver);
    recount(device, false);
    status
}

fn has_limit(device: Device) -> bool {
    let mut total = usize::MAX;
    Pool::get().is_some_and(|pool| (pool.hook_within_limit)(device, &mut total) == SUCCESS) && total != usize::MAX
}

/// Uploads a graph, as its first launch would anyway, to learn what it takes. If the limit refuses that, it goes back.
///
/// # Safety
/// `graph` and `stream` are as the program gave them.
unsafe fn admit(device: Device, graph: Ptr, stream: Stream) -> bool {
    let key = (graph.addr(), stream);
    // SAFETY: passed on from the caller.
    if with_admitted(|all| all.contains(&key)) || (capture::is_any_open() && unsafe { driver::is_capturing(stream) }) {
        return true;
    }
    for _ in 0..UPLOADS {
        // SAFETY: as above. A failure is left for the program's own call to meet.
        let (SUCCESS, Some((reserved, counted))) = (unsafe { driver::upload(graph, stream) }, figures(device)) else {
            return true;
        };
        let growth = reserved.saturating_sub(counted.load(Relaxed));
        if growth == 0 {
            with_admitted(|all| {
                if all.len() == MOST_ADMITTED {
                    all.clear();
                }
                all.insert(key)
            });
            return true;
        }
        let Ok(room) = reserve(What::GRAPHS, device, growth) else { break };
        let reserved = driver::graph_memory(device).unwrap_or(reserved);
        counted.store(reserved, Relaxed);
        room.count(device as u64, reserved);
    }
    recount(device, true);
    false
}
