//! Streams that come and go. The pool takes a handle for the stream that it last saw there, until it is told otherwise.

use crate::cuda::{Status, Stream};
use crate::pool::Pool;
use crate::{capture, pressure};

pub fn announce_change() {
    Pool::get().inspect(|pool| (pool.hook_streams_change)());
}

/// The handle's last stream may have been destroyed by a library that goes round the preload.
pub fn create(driver: impl Fn() -> Status) -> Status {
    let status = pressure::retry(driver);
    announce_change();
    status
}

pub fn destroy(driver: impl Fn() -> Status, stream: Stream) -> Status {
    announce_change();
    capture::end_on_success(driver, stream)
}
