//! One allocation, free or failure, as observers see it.

use std::cell::Cell;

use super::{Label, callbacks, trace};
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
}

/// Who a block belongs to.
#[derive(Clone, Copy, Default)]
pub struct Tag {
    pub(crate) name: Option<&'static Label>,
    pub(crate) scope: Option<&'static Label>,
}

impl Tag {
    /// The name given with the request; empty if there was none.
    pub fn name(&self) -> &'static str {
        self.name.map_or("", |label| label.text)
    }

    /// The path of the scope that was open, such as `model/optimizer`; empty if none was.
    pub fn scope(&self) -> &'static str {
        self.scope.map_or("", |label| label.text)
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = &'static Label> + use<> {
        self.name.into_iter().chain(self.scope)
    }
}

/// Reads as the end of a sentence: ` named "weights" in scope "model"`.
impl std::fmt::Display for Tag {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.name.map_or(Ok(()), |name| write!(f, " named {:?}", name.text))?;
        self.scope.map_or(Ok(()), |scope| write!(f, " in scope {:?}", scope.text))
    }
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
    pub tag: Tag,
    /// What the pool holds for that device, or of that host kind.
    pub held_bytes: Bytes,
}

/// Whether anyone wants to hear of every event.
pub fn is_observed() -> bool {
    callbacks::EVENT.is_set() || TRACE.is_on()
}

/// A free is emitted before its block can be reused, so that no observer sees one address live twice.
pub fn emit(event: &Event) {
    trace::log(event);
    emit_deferred();
    call_back(event);
}

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });
static DEFERRED: PerProcess<SpinLock<Vec<Event>, rank::Leaf>> = PerProcess::new();

/// For where a user's code may not run. The callback hears of it before the next event, or at `emit_deferred`.
pub fn emit_under_lock(event: Event) {
    trace::log(&event);
    if callbacks::EVENT.is_set() {
        DEFERRED.get().lock().push(event);
    }
}

pub fn emit_deferred() {
    if callbacks::EVENT.is_set() && !IN_CALLBACK.get() {
        let events = std::mem::take(&mut *DEFERRED.get().lock());
        events.iter().for_each(call_back);
    }
}

fn call_back(event: &Event) {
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
        rank::call_user(|| callback(event));
    }
}
