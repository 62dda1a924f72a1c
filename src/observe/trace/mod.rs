//! `TRACE`: a CSV row for each event. docs/traces.md describes the format.
//!
//! A row is written at once, so that a crash cannot lose it, unless rows come faster than that is worth. They are
//! then gathered, and a thread writes them within `GATHERING`. A mapped file would lose none, but would kill the
//! program when the disk fills or someone truncates it.

mod file;
mod name;
mod row;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::stack::Stack;
use super::{Action, Event, Tag, Unpooled};
use crate::base::sync::Mutex;
use crate::base::{Address, Code, Error, PerProcess, Result, SpinLock, rank, spawn_quietly};
use crate::options::{TRACE, TRACE_STACKS};
use file::TraceFile;
use row::Notes;

const GATHERING: Duration = Duration::from_millis(1);
/// So many rows in a burst are written one by one. After that, one for each `GATHERING` that passes.
const BURST: u32 = 512;
/// With this much gathered, a thread waits for the file rather than adding more.
const MOST_GATHERED: usize = 1 << 20;

#[derive(Default)]
struct Queue {
    rows: Vec<u8>,
    /// Nothing is logged before the first request, which makes the file.
    has_begun: bool,
    /// Each row that is written at once moves this on by `GATHERING`.
    paid_until: Duration,
    /// The live blocks are being listed, under the lock of the output.
    is_listing: bool,
    listings: u64,
    /// Those of the last listing that have had no row since.
    listed: HashSet<Address>,
}

#[derive(Default)]
struct Output {
    file: TraceFile,
    /// Changes places with the queue's rows.
    rows: Vec<u8>,
}

#[derive(Default)]
struct Tracer {
    /// Taken before `queue`, so that batches reach the file in order.
    output: Mutex<Output, rank::TraceFile>,
    queue: SpinLock<Queue, rank::TraceQueue>,
    writer: OnceLock<Option<Thread>>,
    is_exiting: AtomicBool,
}

static TRACER: PerProcess<Tracer> = PerProcess::new();

pub(super) fn log(event: &Event, tag: &Tag, reason: &str) {
    if TRACE.is_on() {
        let stack = if event.action == Action::Free { "" } else { stack() };
        append(event, tag, Notes { stack, unpooled: None, reason });
    }
}

/// Only the trace hears of unpooled memory: a callback would take its number for a block.
pub fn log_unpooled(event: &Event, what: Unpooled, tag: &Tag, stack: &str) {
    if TRACE.is_on() {
        append(event, tag, Notes { stack, unpooled: Some(what), reason: "" });
    }
}

pub fn log_unpooled_failure(event: &Event, what: Unpooled, tag: &Tag, error: &Error) {
    if TRACE.is_on() {
        append(event, tag, Notes { stack: stack(), unpooled: Some(what), reason: error.message() });
    }
}

pub fn log_home(event: &Event, tag: &Tag) {
    if TRACE.is_on() {
        append(event, tag, Notes::default());
    }
}

/// The caller's stack, if the trace wants it.
pub fn stack() -> &'static str {
    if TRACE.is_on() && TRACE_STACKS.is_on() { Stack::capture().text() } else { "" }
}

fn append(event: &Event, tag: &Tag, notes: Notes) {
    let is_request = matches!(event.action, Action::Allocate | Action::Failure);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let tracer = TRACER.get();
    let mut figures = row::Figures::default();
    figures.fill(event, now);

    let mut queue = tracer.queue.lock();
    let listings = queue.listings;
    while queue.is_listing {
        drop(queue);
        drop(tracer.output.lock());
        queue = tracer.queue.lock();
    }
    // A block is logged just after it has become live or ceased to be, so the listing may have seen that already.
    let is_listed = event.action != Action::Home && !queue.listed.is_empty() && queue.listed.remove(&event.address);
    let is_old_news = if is_request { is_listed } else { queue.listings != listings && !is_listed };
    queue.has_begun |= is_request;
    if !queue.has_begun || is_old_news {
        return;
    }
    let is_first = queue.rows.is_empty();
    figures.append_row(&mut queue.rows, tag, notes);
    let is_affordable = queue.paid_until < now + GATHERING * BURST;
    if is_affordable {
        queue.paid_until = queue.paid_until.max(now) + GATHERING;
    }
    let is_full = queue.rows.len() >= MOST_GATHERED;
    drop(queue);

    // A failure is often a program's last act.
    let is_urgent = is_affordable || is_full || event.action == Action::Failure || tracer.is_exiting.load(Relaxed);
    if is_urgent {
        tracer.flush(&mut tracer.output.lock());
    } else if is_first {
        tracer.flush_soon();
    }
}

impl Tracer {
    fn flush(&self, output: &mut Output) {
        std::mem::swap(&mut self.queue.lock().rows, &mut output.rows);
        output.file.write(&output.rows);
        output.rows.clear();
    }

    fn flush_soon(&'static self) {
        let keep_writing = || {
            loop {
                std::thread::park();
                std::thread::sleep(GATHERING);
                self.flush(&mut self.output.lock());
            }
        };
        let spawn = || spawn_quietly("cudapool-trace", keep_writing);
        match self.writer.get_or_init(|| spawn().ok().map(|handle| handle.thread().clone())) {
            Some(writer) => writer.unpark(),
            None => self.flush(&mut self.output.lock()),
        }
    }
}

/// `TRACE` was set by a call: completes the file so far. The next request opens the new one.
pub fn restart() {
    let tracer = TRACER.get();
    let output = &mut *tracer.output.lock();
    tracer.flush(output);
    output.file.close();
    let queue = &mut *tracer.queue.lock();
    (queue.has_begun, queue.paid_until, queue.listed) = (!queue.rows.is_empty(), Duration::ZERO, HashSet::new());
    name::begin_run(&TRACE.text());
}

/// Sets `TRACE`, and begins its file now with the blocks that `list_live` finds. Other events wait meanwhile. It returns
/// the file's path. If that cannot be made, any earlier trace goes on.
pub fn begin_late(pattern: &str, list_live: impl FnOnce() -> Vec<(Event, Tag)>) -> Result<PathBuf> {
    struct Listing(&'static Tracer);
    impl Drop for Listing {
        fn drop(&mut self) {
            self.0.queue.lock().is_listing = false;
        }
    }
    let tracer = TRACER.get();
    let output = &mut *tracer.output.lock();
    tracer.queue.lock().is_listing = true;
    let _listing = Listing(tracer);
    tracer.flush(output);
    let failure = |error| Error::new(Code::OPERATING_SYSTEM, format!("cannot write the trace {pattern}: {error}"));
    let path = output.file.begin_afresh(pattern).map_err(failure)?;
    TRACE.set(pattern)?;

    let (live, now) = (list_live(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
    for (event, tag) in &live {
        let mut figures = row::Figures::default();
        figures.fill(event, now);
        figures.append_row(&mut output.rows, tag, Notes::default());
    }
    output.file.write(&std::mem::take(&mut output.rows));
    let listed = live.iter().map(|(event, _)| event.address).collect();
    let mut queue = tracer.queue.lock();
    (queue.has_begun, queue.listings, queue.listed) = (true, queue.listings + 1, listed);
    Ok(path)
}

/// The process is ending: writes what was gathered, and gathers no more.
pub fn finish() {
    if TRACE.is_on() {
        let tracer = TRACER.get();
        tracer.is_exiting.store(true, Relaxed);
        let output = &mut *tracer.output.lock();
        tracer.flush(output);
        output.file.stamp();
    }
}
