//! One life of a CUDA context: from when the pool first sees it until it is reset or destroyed.

use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::OnceCell;

use super::door::{Door, Visit};
use super::turns::{Turns, Wait};
use crate::base::sync::AtomicBool;
use crate::base::{Addr, Code, Device, Error, Result, Size, SpinLock, rank};
use crate::driver::{self, ContextHandle, ContextId, Driver, Event, OrCount, RelaxedMode, StreamHandle, insist};
use crate::options::{self, Backing};
use crate::source::Source;

/// Nothing tells of a green context's end, so only the newest are remembered. Any other is recognised again.
const MOST_GREENS: usize = 64;

type Stock<T> = SpinLock<Vec<T>, rank::Leaf>;

pub struct Context {
    pub driver: &'static Driver,
    pub handle: ContextHandle,
    pub id: ContextId,
    device: Device,
    door: &'static Door,
    can_map: bool,
    /// The process has no addresses left to reserve for pages.
    lacks_addresses: AtomicBool,
    /// The green contexts that are parts of this one. They share its memory and events, and a wait for it covers them.
    greens: Stock<ContextId>,
    has_greens: AtomicBool,
    /// A bit for each device that can have access to this one's memory.
    possible_peers: OnceCell<u64>,
    /// The pool has retained it as its device's primary context.
    retained: AtomicBool,
    /// A one-byte allocation and its buffer id. It keeps room for the spare on a full device, and asking for its id
    /// tells whether the context still lives without passing the driver a handle that may be dead.
    anchor: (Addr, Option<u64>),
    /// A single byte to free when a wait must not break graph captures.
    spare: SpinLock<Option<Addr>, rank::Leaf>,
    turns: Turns,
    events: Stock<Event>,
    /// Kept apart, since an event that was last recorded in a capture cannot be queried.
    capture_events: Stock<Event>,
    whole_event: OnceCell<Event>,
    own_stream: OnceCell<StreamHandle>,
}

/// While it lives, a context is current and is not reset or destroyed.
#[derive(Default)]
pub struct Entered {
    _current: Option<driver::Entered>,
    _visit: Option<Visit>,
}

/// For a context that the caller has named, and so keeps alive.
impl From<driver::Entered> for Entered {
    fn from(current: driver::Entered) -> Self {
        Self { _current: Some(current), _visit: None }
    }
}

/// Whether an error says only that there is no live context.
pub fn lacks_context(error: &Error) -> bool {
    [Code::INVALID_CONTEXT, Code::CONTEXT_DESTROYED].contains(&error.code())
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
        let device = driver.current_device()?;
        let door = Door::of(device).expect("a device with a budget has a door");
        let can_map = driver.can_map(device)?;
        let anchor = driver.allocate(Size(1))?;
        let buffer_id = driver.buffer_id(anchor).or_else(|error| insist(|| driver.free(anchor)).and(Err(error)))?;
        // If this fails, the first wait makes a spare.
        let spare = SpinLock::new(driver.allocate(Size(1)).or_count());
        Ok(Self {
            driver,
            handle,
            id,
            device,
            door,
            can_map,
            lacks_addresses: false.into(),
            greens: SpinLock::default(),
            has_greens: false.into(),
            possible_peers: OnceCell::new(),
            retained: false.into(),
            anchor: (anchor, buffer_id),
            spare,
            turns: Turns::default(),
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
        if wants_pages && self.can_map && !self.lacks_addresses() { Source::Pages } else { Source::Segments }
    }

    /// A live allocation of the driver's in this context, which no caller has.
    pub fn anchor(&self) -> Addr {
        self.anchor.0
    }

    pub fn lacks_addresses(&self) -> bool {
        self.lacks_addresses.load(Relaxed)
    }

    /// Returns what was known before.
    pub fn set_lacks_addresses(&self, lacks: bool) -> bool {
        self.lacks_addresses.swap(lacks, Relaxed)
    }

    pub fn add_green(&self, green: ContextId) {
        let mut greens = self.greens.lock();
        greens.truncate(MOST_GREENS - 1);
        greens.insert(0, green);
        self.has_greens.store(true, Relaxed);
    }

    pub fn has_greens(&self) -> bool {
        self.has_greens.load(Relaxed)
    }

    pub fn has_green(&self, id: ContextId) -> bool {
        self.has_greens() && self.greens.lock().contains(&id)
    }

    /// Makes this context current, given that it or one of its green contexts is.
    pub fn leave_green(&self) -> Result<Option<driver::Entered>> {
        self.has_greens().then(|| self.driver.enter(self.handle)).transpose()
    }

    pub fn can_have_peer(&self, peer: Device) -> Result<bool> {
        let ask = |number| Ok(u64::from(self.driver.can_access_peer(Device(number), self.device)?) << number);
        let others = || Ok((0..self.driver.device_count()?.min(u64::BITS as i32)).filter(|&it| it != self.device.0));
        let peers =
            self.possible_peers.get_or_try_init(|| others().and_then(|others| others.map(ask).sum::<Result<u64>>()))?;
        Ok(peers >> peer.0 & 1 != 0)
    }

    /// `None` if the thread has no live context. In a host function it fails, before anything could wait.
    fn current_id(&self) -> Result<Option<ContextId>> {
        match self.driver.current_id() {
            Err(error) if error.code() == Code::NOT_PERMITTED => Err(error),
            id => Ok(id.ok()),
        }
    }

    /// Runs `work` if the context is alive. A reset that nobody announced may still come in between.
    fn visit<T>(&self, work: impl FnOnce(Option<Visit>) -> Result<T>) -> Result<Option<T>> {
        let visit = self.door.visit();
        let is_alive = self.driver.buffer_id(self.anchor.0).map(|id| id == self.anchor.1);
        match is_alive.and_then(|is_alive| is_alive.then(|| work(visit)).transpose()) {
            Err(error) if lacks_context(&error) => Ok(None),
            result => result,
        }
    }

    pub fn is_alive(&self) -> Result<bool> {
        Ok(self.current_id()? == Some(self.id) || self.visit(|_| Ok(()))?.is_some())
    }

    /// `None` if the context is dead.
    pub fn enter(&self) -> Result<Option<Entered>> {
        if self.current_id()? == Some(self.id) {
            return Ok(Some(Entered::default()));
        }
        self.visit(|_visit| Ok(Entered { _current: Some(self.driver.enter(self.handle)?), _visit }))
    }

    /// `None` if the context is dead.
    pub fn enter_relaxed(&self) -> Result<Option<Inside>> {
        self.enter()?.map(|entered| self.relax(entered)).transpose()
    }

    /// Likewise, but one of its green contexts stays current, so that a default stream keeps its meaning.
    pub fn enter_relaxed_or_stay(&self) -> Result<Option<Inside>> {
        if self.has_greens() && self.current_id()?.is_some_and(|id| self.has_green(id)) {
            return self.relax(Entered::default()).map(Some);
        }
        self.enter_relaxed()
    }

    fn relax(&self, entered: Entered) -> Result<Inside> {
        Ok(Inside { _relaxed: self.driver.relax()?, _entered: entered })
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
        self.turns.share(self)
    }

    fn make_spare(&self) -> Result<Addr> {
        self.call(|driver| driver.allocate(Size(1)))
    }

    pub fn mark_retained(&self) {
        self.retained.store(true, Relaxed);
    }

    pub fn is_retained(&self) -> bool {
        self.retained.load(Relaxed)
    }
}

impl Wait for Context {
    fn check(&self) -> Result<()> {
        // This waits for nothing, but a capture forbids it like any free.
        self.driver.free(Addr(0))
    }

    fn wait(&self) -> Result<()> {
        let spare = self.spare.lock().take();
        let spare = spare.map_or_else(|| self.make_spare(), Ok)?;
        self.driver.free(spare).inspect_err(|_| *self.spare.lock() = Some(spare))
    }

    fn prepare_next(&self) {
        // If no spare can be made now, the next wait tries again.
        let next = self.make_spare().or_count();
        *self.spare.lock() = next;
    }
}
