//! One allocation, free or failure, as observers see it.

use std::cell::Cell;

use super::{LastingTag, Tag, callbacks, trace};
use crate::base::{Address, Bytes, Device, Kind, PerProcess, SpinLock, rank};
use crate::driver::StreamHandle;
use crate::options::TRACE;

/// What happened. The numbers are those of the C interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Action {
    Allocate = 0,
    Free = 1,
    Failure = 2,
    /// A spilled block is now wholly on its device. Only the trace hears of this.
    #[doc(hidden)]
    Home = 3,
}

/// One allocation, free or failure.
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub action: Action,
    /// The block; 0 for a failure.
    pub address: Address,
    /// As asked for.
    pub size: Bytes,
    /// The stream of a stream-ordered call.
    pub stream: Option<StreamHandle>,
    /// The block's kind.
    pub kind: Kind,
    /// None for the host's kinds.
    pub device: Option<Device>,
    /// Its name and scope.
    pub tag: LastingTag,
    /// What counts against the limit of that device, or of that host kind.
    pub held_bytes: Bytes,
    /// How much of a new block lies in host memory.
    pub spilled_bytes: Bytes,
}

impl Event {
    /// With no stream, no tag and nothing spilled.
    pub(crate) fn new(
        action: Action,
        address: Address,
        size: Bytes,
        place: (Kind, Option<Device>),
        held: Bytes,
    ) -> Self {
        let ((kind, device), (stream, tag, spilled_bytes)) = (place, Default::default());
        Self { action, address, size, stream, kind, device, tag, held_bytes: held, spilled_bytes }
    }
}

/// Whether anyone wants to hear of every event.
pub fn is_observed() -> bool {
    callbacks::EVENT.is_set() || TRACE.is_on()
}

/// A free is emitted before its block can be reused, so that no observer sees one address live twice.
///
/// The event's own tag is filled in from `tag` only if a callback is to see it.
pub fn emit(event: Event, tag: &Tag) {
    emit_with_reason(event, tag, "");
}

/// The trace says why a request failed.
pub fn emit_with_reason(event: Event, tag: &Tag, reason: &str) {
    trace::log(&event, tag, reason);
    emit_deferred();
    call_back(event, tag);
}

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });
static DEFERRED: PerProcess<SpinLock<Vec<(Event, Tag)>, rank::Leaf>> = PerProcess::new();

/// For where a user's code may not run. The callback hears of it before the next event, or at `emit_deferred`.
pub fn emit_under_lock(event: Event, tag: &Tag) {
    trace::log(&event, tag, "");
    if callbacks::EVENT.is_set() {
        DEFERRED.get().lock().push((event, tag.clone()));
    }
}

pub fn emit_deferred() {
    if callbacks::EVENT.is_set() && !IN_CALLBACK.get() {
        let events = std::mem::take(&mut *DEFERRED.get().lock());
        events.into_iter().for_each(|(event, tag)| call_back(event, &tag));
    }
}

fn call_back(event: Event, tag: &Tag) {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IN_CALLBACK.set(false);
        }
    }
    // What the callback itself allocates is not reported to it, or it would never return.
    if let Some(callback) = callbacks::EVENT.get()
        && !IN_CALLBACK.replace(true)
    {
        let _leave = Leave;
        rank::call_user(|| callback(&Event { tag: tag.lasting(), ..event }));
    }
}
