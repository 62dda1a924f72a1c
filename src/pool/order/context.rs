//! One life of a CUDA context: from when the pool first sees it until it is reset or destroyed.

use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::OnceCell;

use crate::base::sync::AtomicBool;
use crate::base::{Addr, Code, Error, Result, Size, SpinLock, rank};
use crate::driver::{ContextHandle, ContextId, Driver, Entered, Event, OrCount, RelaxedMode, StreamHandle};
use crate::options::{self, Backing};
use crate::source::Source;

type Stock<T> = SpinLock<Vec<T>, rank::Leaf>;

pub struct Context {
    pub driver: &'static Driver,
    pub handle: ContextHandle,
    pub id: ContextId,
    can_map: bool,
    /// The pool has retained it as its device's primary context.
    retained: AtomicBool,
    /// A one-byte allocation and its buffer id. It keeps room for the spare on a full device, and asking for its id
    /// tells whether the context still lives without passing the driver a handle that may be dead.
    anchor: (Addr, Option<u64>),
    /// Single bytes to free when a wait must not break graph captures: one for each thread that has waited at once.
    spares: Stock<Addr>,
    events: Stock<Event>,
    /// Kept apart, since an event that was last recorded in a capture cannot be queried.
    capture_events: Stock<Event>,
    whole_event: OnceCell<Event>,
    own_stream: OnceCell<StreamHandle>,
}

/// While it lives, the context is current and this thread may call the driver even during a capture.
pub struct Inside {
    _relaxed: RelaxedMode,
    _entered: Entered,
}

impl Context {
    /// Describes the current context.
    pub fn of_current(driver: &'static Driver, id: ContextId) -> Result<Self> {
        let _relaxed = driver.relax()?;
        let handle = driver.current_context()?.ok_or_else(|| Error::new(Code::UNKNOWN, "the context vanished"))?;
        let can_map = driver.can_map(driver.current_device()?)?;
        let anchor = driver.allocate(Size(1))?;
        let buffer_id = driver.buffer_id(anchor).or_else(|error| driver.free(anchor).and(Err(error)))?;
        // If this fails, the first wait makes a spare.
        let spares = Stock::new(Vec::from_iter(driver.allocate(Size(1)).or_count()));
        Ok(Self {
            driver,
            handle,
            id,
            can_map,
            retained: false.into(),
            anchor: (anchor, buffer_id),
            spares,
            events: SpinLock::default(),
            capture_events: SpinLock::default(),
            whole_event: OnceCell::new(),
            own_stream: OnceCell::new(),
        })
    }

    /// Each call gets memory that can do what its CUDA twin's can, unless `BACKING` says otherwise.
    pub fn device_source(&self, stream_ordered: bool) -> Source {
        let wants_pages = match options::backing() {
            Backing::Auto => stream_ordered,
            backing => backing == Backing::Pages,
        };
        if wants_pages && self.can_map { Source::Pages } else { Source::Segments }
    }

    fn is_current(&self) -> bool {
        self.driver.current_id().is_ok_and(|id| id == self.id)
    }

    pub fn is_alive(&self) -> Result<bool> {
        Ok(self.is_current() || self.driver.buffer_id(self.anchor.0)? == self.anchor.1)
    }

    /// `None` if the context is dead.
    pub fn enter(&self) -> Result<Option<Entered>> {
        self.is_alive()?.then(|| self.driver.enter(self.handle)).transpose()
    }

    /// `None` if the context is dead.
    pub fn enter_relaxed(&self) -> Result<Option<Inside>> {
        self.enter()?.map(|entered| Ok(Inside { _relaxed: self.driver.relax()?, _entered: entered })).transpose()
    }

    /// Makes driver calls inside the context, which must be alive.
    fn call<T>(&self, call: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        let _inside =
            self.enter_relaxed()?.ok_or_else(|| Error::new(Code::CONTEXT_DESTROYED, "the context is gone"))?;
        call(self.driver)
    }

    pub fn event(&self) -> Result<Event> {
        self.event_from(&self.events)
    }

    pub fn capture_event(&self) -> Result<Event> {
        self.event_from(&self.capture_events)
    }

    pub fn return_capture_event(&self, event: Event) {
        self.capture_events.lock().push(event);
    }

    fn event_from(&self, events: &Stock<Event>) -> Result<Event> {
        let pooled = events.lock().pop();
        pooled.map_or_else(|| self.call(Driver::create_event), Ok)
    }

    pub fn return_event(&self, event: Event) {
        self.events.lock().push(event);
    }

    /// The event that stands for all of the context's work. Recording it again only makes it cover more.
    pub fn whole_event(&self) -> Result<Event> {
        self.whole_event.get_or_try_init(|| self.call(Driver::create_event)).copied()
    }

    /// Does some work on a stream of the pool's own, and waits for that alone.
    pub fn run_now(&self, work: impl FnOnce(StreamHandle) -> Result<()>) -> Result<()> {
        let stream = *self.own_stream.get_or_try_init(|| self.call(Driver::create_stream))?;
        self.call(|driver| work(stream).and_then(|()| driver.synchronize_stream(stream)))
    }

    /// Waits for the context, which must be current, as `cudaFree` does: by freeing something. The free runs in the
    /// thread's own capture mode, so it fails exactly where `cudaFree` would.
    pub fn wait_by_freeing(&self) -> Result<()> {
        let make_spare = || self.call(|driver| driver.allocate(Size(1)));
        let spare = self.spares.lock().pop();
        let spare = spare.map_or_else(make_spare, Ok)?;
        let waited = self.driver.free(spare);
        // If no spare can be made now, the next wait tries again.
        let next = if waited.is_ok() { make_spare().or_count() } else { Some(spare) };
        self.spares.lock().extend(next);
        waited
    }

    pub fn mark_retained(&self) {
        self.retained.store(true, Relaxed);
    }

    pub fn is_retained(&self) -> bool {
        self.retained.load(Relaxed)
    }
}
