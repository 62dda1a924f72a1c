//! Stream handles. As in the real driver, a destroyed stream's handle is soon reused and its id never is.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

use crate::context::{Context, slot_index};
use crate::driver::new_id;
use crate::status::{Error, Status, ensure};
use crate::thread::THREAD;
use crate::violation;

const MAX_STREAMS: usize = 1 << 18;
const LEGACY_HANDLE: usize = 1;
const PER_THREAD_HANDLE: usize = 2;

pub type StreamHandle = usize;
pub type StreamId = u64;

struct Slot {
    /// 0 while no stream lives here.
    id: AtomicU64,
    context_slot: AtomicUsize,
    context_id: AtomicU64,
    blocking: AtomicBool,
    priority: AtomicI32,
}

static SLOTS: [Slot; MAX_STREAMS] = [const {
    Slot {
        id: AtomicU64::new(0),
        context_slot: AtomicUsize::new(0),
        context_id: AtomicU64::new(0),
        blocking: AtomicBool::new(false),
        priority: AtomicI32::new(0),
    }
}; MAX_STREAMS];

#[derive(Clone, Copy, PartialEq)]
pub struct Stream {
    pub id: StreamId,
    pub context: Context,
    /// Whether it takes turns with the legacy stream.
    pub blocking: bool,
    /// `None` for the default streams, and for the branches of a running graph.
    slot: Option<usize>,
}

impl Stream {
    pub fn from_handle(handle: StreamHandle) -> Status<Stream> {
        if handle > PER_THREAD_HANDLE {
            let stream = slot_index(&SLOTS, handle).ok_or(Error::INVALID_HANDLE).and_then(Stream::in_slot);
            return stream.inspect_err(|_| {
                violation::report(format!("stream handle {handle:#x} is destroyed or was never made"));
            });
        }
        let context = Context::current()?;
        let id = THREAD.with(|thread| {
            if handle == LEGACY_HANDLE || (handle == 0 && !thread.per_thread_call.get()) {
                return Ok(context.legacy_stream());
            }
            ensure(!context.is_green, Error::INVALID_HANDLE)?;
            let own = &thread.default_streams[context.slot];
            if own.get().0 != context.id {
                own.set((context.id, new_id()));
            }
            Ok(own.get().1)
        })?;
        Ok(Stream { id, context, blocking: true, slot: None })
    }

    fn in_slot(index: usize) -> Status<Stream> {
        let slot = &SLOTS[index];
        let id = slot.id.load(SeqCst);
        ensure(id != 0, Error::INVALID_HANDLE)?;
        let context = Context::in_slot(slot.context_slot.load(SeqCst))?;
        // A green context leaves its streams behind, and another may have taken its slot.
        ensure(context.id == slot.context_id.load(SeqCst), Error::CONTEXT_IS_DESTROYED)?;
        Ok(Stream { id, context, blocking: slot.blocking.load(SeqCst), slot: Some(index) })
    }

    /// A stream that has no handle, and that nothing else orders.
    pub fn branch(context: Context) -> Stream {
        Stream { id: new_id(), context, blocking: false, slot: None }
    }

    pub fn is_legacy(self) -> bool {
        self.id == self.context.legacy_stream()
    }

    pub fn is_destroyed(self) -> bool {
        self.slot.is_some_and(|slot| SLOTS[slot].id.load(SeqCst) != self.id)
    }

    pub fn priority(self) -> i32 {
        self.slot.map_or(0, |slot| SLOTS[slot].priority.load(SeqCst))
    }
}

/// Which slots are taken.
#[derive(Default)]
pub struct Streams {
    ever_used: usize,
    vacant: Vec<usize>,
}

impl Streams {
    pub fn create(&mut self, context: Context, blocking: bool, priority: i32) -> Status<StreamHandle> {
        if self.vacant.is_empty() && self.ever_used < MAX_STREAMS {
            self.vacant.push(self.ever_used);
            self.ever_used += 1;
        }
        let slot = &SLOTS[self.vacant.pop().ok_or(Error::OUT_OF_MEMORY)?];
        slot.context_slot.store(context.slot, SeqCst);
        slot.context_id.store(context.id, SeqCst);
        slot.blocking.store(blocking, SeqCst);
        slot.priority.store(priority, SeqCst);
        slot.id.store(new_id(), SeqCst);
        Ok(std::ptr::from_ref(slot).addr())
    }

    pub fn destroy(&mut self, stream: Stream) -> Status {
        ensure(!stream.is_destroyed(), Error::INVALID_HANDLE)?;
        self.vacate(stream.slot.ok_or(Error::INVALID_HANDLE)?);
        Ok(())
    }

    pub fn destroy_all(&mut self, context: Context) {
        for (index, slot) in SLOTS[..self.ever_used].iter().enumerate() {
            if slot.id.load(SeqCst) != 0 && slot.context_id.load(SeqCst) == context.id {
                self.vacate(index);
            }
        }
    }

    pub fn count(&self) -> usize {
        self.ever_used - self.vacant.len()
    }

    fn vacate(&mut self, index: usize) {
        SLOTS[index].id.store(0, SeqCst);
        self.vacant.push(index);
    }
}
