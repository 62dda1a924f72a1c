//! For memory that the program gets from the driver: what the other pooled processes on a card can do about it.

use super::helper;
use super::process::start;
use crate::base::{Device, Result};
use crate::pool::contexts::binding::device_or_current;
use crate::pool::order::gate;
use crate::pool::policy::neighbours;

/// From now on the pool is *watched*: the preload tells it of every capture, context and peer.
pub fn note_watched() {
    gate::note_watched();
    helper::thread::refresh();
}

/// While the driver is short of memory for `attempt`, has the neighbours give way. `None` is the current device.
pub fn with_neighbours_help<T>(device: Option<Device>, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    start();
    neighbours::with_their_help(|| device_or_current(device).ok(), attempt)
}
