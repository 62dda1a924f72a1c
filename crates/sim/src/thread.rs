//! What the driver keeps for each thread. Nothing here has a destructor, so calls work while a thread exits.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::capture::Mode;
use crate::context::MAX_CONTEXTS;
use crate::order::Ticket;
use crate::status::{Error, Status};
use crate::stream::StreamId;

const MAX_CONTEXT_DEPTH: usize = 256;

pub struct Thread {
    number: Cell<u64>,
    /// Context slots; the current one is at `depth - 1`.
    contexts: [Cell<u8>; MAX_CONTEXT_DEPTH],
    depth: Cell<usize>,
    /// By context slot: the id of the context, and of this thread's default stream in it.
    pub default_streams: [Cell<(u64, StreamId)>; MAX_CONTEXTS],
    /// Whether the call in progress came by a `_ptsz` or `_ptds` name.
    pub per_thread_call: Cell<bool>,
    pub capture_mode: Cell<Mode>,
    /// On a thread that runs a callback: its place among all queued work.
    pub callback: Cell<Option<Ticket>>,
}

thread_local! {
    pub static THREAD: Thread = const {
        Thread {
            number: Cell::new(0),
            contexts: [const { Cell::new(0) }; MAX_CONTEXT_DEPTH],
            depth: Cell::new(0),
            default_streams: [const { Cell::new((0, 0)) }; MAX_CONTEXTS],
            per_thread_call: Cell::new(false),
            capture_mode: Cell::new(Mode::Global),
            callback: Cell::new(None),
        }
    };
}

impl Thread {
    /// Never 0, and never given to another thread.
    pub fn number(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.number.get() == 0 {
            self.number.set(NEXT.fetch_add(1, Relaxed));
        }
        self.number.get()
    }

    pub fn context(&self) -> Option<usize> {
        Some(self.contexts[self.depth.get().checked_sub(1)?].get().into())
    }

    pub fn push_context(&self, slot: usize) -> Status {
        self.contexts.get(self.depth.get()).ok_or(Error::OUT_OF_MEMORY)?.set(slot as u8);
        self.depth.set(self.depth.get() + 1);
        Ok(())
    }

    pub fn pop_context(&self) -> Option<usize> {
        self.context().inspect(|_| self.depth.set(self.depth.get() - 1))
    }
}

/// Runs a user's function on a thread of its own, where it may block and most driver calls are refused.
pub fn spawn_callback(ticket: Ticket, callback: impl FnOnce() + Send + 'static) {
    std::thread::spawn(move || {
        THREAD.with(|thread| thread.callback.set(Some(ticket)));
        callback();
    });
}
