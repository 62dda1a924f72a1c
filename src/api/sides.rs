//! The bytes behind a mirrored buffer: a host side, a device side, and which of them are valid.
//!
//! Every copy has finished when its call returns. The host side may be the caller's array, which it can touch without
//! telling us, so no later wait could protect a copy in flight.
//!
//! Blocks are allocated and freed outside the lock, so that an out-of-memory callback may evict any mirror.

use crate::base::sync::{Mutex, MutexGuard};
use crate::base::{Addr, Address, Bytes, Code, Device, Error, Kind, Result, Size, invalid, rank};
use crate::driver::{Driver, StreamHandle, StreamId, driver};
use crate::pool::{self, Group, Request};

/// One of a mirror's two copies. The numbers are those of the C interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Side {
    Host = 0,
    Device = 1,
}

impl Side {
    fn other(self) -> Side {
        if self == Side::Host { Side::Device } else { Side::Host }
    }
}

/// What the caller will do with a side. Reading needs it up to date, and writing makes the other one stale.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Overwrite,
    Modify,
}

/// A mirror's flags and counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MirrorState {
    /// Of each side.
    pub size: Bytes,
    /// The host side is up to date.
    pub host_valid: bool,
    /// The device side is up to date.
    pub device_valid: bool,
    /// The device side has memory.
    pub device_allocated: bool,
    /// Where the device side is or was, if that is known yet.
    pub device: Option<Device>,
    /// Transfers from the host side to the device side.
    pub to_device: u64,
    /// Transfers from the device side to the host side.
    pub to_host: u64,
    /// Transfers from another mirror's device side.
    pub device_to_device: u64,
}

/// A block in a group of its own, which notices if the block is lost, and frees it otherwise.
struct Owned(Group, Address);

impl Owned {
    fn new(request: Request) -> Result<Self> {
        let group = Group::new(Bytes::MAX);
        group.allocate(&Request { zero: true, ..request }).map(|address| Self(group, address))
    }

    fn address(&self) -> Result<Address> {
        if self.1 != 0 && !self.0.still_has(self.1)? {
            return Err(invalid("the mirror's memory was freed behind its back, or lost in a device reset"));
        }
        Ok(self.1)
    }
}

#[derive(Default)]
struct Contents {
    state: MirrorState,
    name: String,
    alignment: Bytes,
    callers_array: Address,
    host: Option<Owned>,
    device: Option<Owned>,
    /// The only stream that may have work on the device side; `None` if any may.
    stream: Option<StreamId>,
}

/// The stream of one call, with its context current.
#[derive(Clone, Copy)]
struct Lane {
    driver: &'static Driver,
    handle: StreamHandle,
    device: Device,
    /// `None` during a capture.
    id: Option<StreamId>,
}

impl Contents {
    fn valid(&mut self, side: Side) -> &mut bool {
        if side == Side::Host { &mut self.state.host_valid } else { &mut self.state.device_valid }
    }

    fn address(&self, side: Side) -> Result<Address> {
        match side {
            Side::Host => self.host.as_ref().map_or(Ok(self.callers_array), Owned::address),
            Side::Device => self.device.as_ref().ok_or_else(|| invalid("the mirror has no device side yet"))?.address(),
        }
    }

    /// Orders the lane behind earlier uses of the device side. Their stream may be gone, so this waits for the device.
    fn hand_to(&mut self, lane: Lane) -> Result<()> {
        let address = self.address(Side::Device)?;
        if address != 0 && lane.id.is_some() && lane.id != self.stream {
            pool::wait_for_owner(address)?;
        }
        self.stream = lane.id;
        Ok(())
    }

    fn transfer(&self, to: Address, from: Address, lane: Lane) -> Result<()> {
        if lane.id.is_none() {
            return Err(Error::new(Code::CAPTURE_UNSUPPORTED, "a mirror cannot make a copy during a graph capture"));
        }
        if self.state.size > 0 {
            // SAFETY: both are sides of this size of locked mirrors, and the copy ends before the locks do.
            unsafe { lane.driver.copy(Addr(to), Addr(from), Size(self.state.size), lane.handle)? };
            lane.driver.synchronize_stream(lane.handle)?;
        }
        Ok(())
    }

    fn needs_copy(&mut self, side: Side, access: Access) -> Result<bool> {
        if access == Access::Overwrite || *self.valid(side) {
            return Ok(false);
        }
        self.valid(side.other()).then_some(true).ok_or_else(|| invalid("neither side of the mirror is valid"))
    }

    fn refresh(&mut self, side: Side, access: Access, lane: Lane) -> Result<()> {
        if self.needs_copy(side, access)? {
            self.hand_to(lane)?;
            self.transfer(self.address(side)?, self.address(side.other())?, lane)?;
            *(if side == Side::Host { &mut self.state.to_host } else { &mut self.state.to_device }) += 1;
            *self.valid(side) = true;
        }
        Ok(())
    }

    fn grant(&mut self, side: Side, access: Access) -> Result<Address> {
        let address = self.address(side)?;
        *self.valid(side) = true;
        *self.valid(side.other()) &= access == Access::Read;
        Ok(address)
    }
}

pub struct Sides(Mutex<Contents, rank::Mirror>);

type Locked<'a> = MutexGuard<'a, Contents, rank::Mirror>;

impl Sides {
    /// The request gives the size, alignment, name and device, and the kind of the host side, which starts as zeros and valid.
    /// With no GPU to pin it for, it is pageable.
    pub fn new(request: &Request) -> Result<Self> {
        let host = match Owned::new(*request) {
            Err(error) if [Code::NO_DRIVER, Code::NO_DEVICE].contains(&error.code()) => {
                Owned::new(Request { kind: Kind::System, ..*request })
            }
            host => host,
        };
        Ok(Self::with_host(request, Some(host?), 0))
    }

    /// # Safety
    /// `array` must hold `request.size` bytes for as long as the mirror is used, untouched during its calls.
    pub unsafe fn over(array: Address, request: &Request) -> Self {
        Self::with_host(request, None, array)
    }

    fn with_host(request: &Request, host: Option<Owned>, callers_array: Address) -> Self {
        let state = MirrorState { size: request.size, host_valid: true, device: request.device, ..Default::default() };
        Self(Mutex::new(Contents {
            state,
            name: request.name.to_owned(),
            alignment: request.alignment,
            callers_array,
            host,
            ..Contents::default()
        }))
    }

    pub fn state(&self) -> MirrorState {
        let contents = self.0.lock();
        MirrorState { device_allocated: contents.device.is_some(), ..contents.state }
    }

    /// A default stream is that of the mirror's device.
    fn on<T>(&self, handle: StreamHandle, work: impl FnOnce(Lane) -> Result<T>) -> Result<T> {
        let home = self.state().device;
        let driver = driver()
            .map_err(|error| Error::new(error.code(), format!("a mirror's device side needs a GPU: {error}")))?;
        let _entered = (!handle.is_default()).then(|| driver.enter(driver.stream_context(handle)?)).transpose()?;
        pool::with_context(home.filter(|_| handle.is_default()), |driver| {
            let device = driver.current_device()?;
            if let Some(home) = home.filter(|&home| home != device) {
                return Err(invalid(format!("the stream belongs to {device}, and the mirror to {home}")));
            }
            let id = (!driver.is_capturing(handle)?).then(|| driver.stream_id(handle)).transpose()?;
            work(Lane { driver, handle, device, id })
        })
    }

    /// Gives it a device side, unless another thread has done so meanwhile.
    fn provide(&self, lane: Lane) -> Result<()> {
        let contents = self.0.lock();
        let (size, alignment, name) = (contents.state.size, contents.alignment, contents.name.clone());
        drop(contents);
        let fresh = Owned::new(Request { size, alignment, name: &name, ..Request::default() })?;
        let mut contents = self.0.lock();
        if contents.device.is_none() && contents.state.size == size {
            (contents.device, contents.state.device, contents.stream) = (Some(fresh), Some(lane.device), lane.id);
        }
        Ok(())
    }

    /// The address of a side, ready for `access`. The device side is usable in the stream's order.
    /// The stream is not looked at when the host side needs no copy.
    pub fn access(&self, side: Side, access: Access, stream: StreamHandle) -> Result<Address> {
        let mut contents = self.0.lock();
        if !contents.needs_copy(side, access)? && side == Side::Host {
            return contents.grant(side, access);
        }
        drop(contents);
        self.on(stream, |lane| {
            let mut contents = self.0.lock();
            while side == Side::Device && contents.device.is_none() {
                MutexGuard::unlocked(&mut contents, || self.provide(lane))?;
            }
            if side == Side::Device {
                contents.hand_to(lane)?;
            }
            contents.refresh(side, access, lane)?;
            contents.grant(side, access)
        })
    }

    /// Only changes the flag.
    pub fn set_valid(&self, side: Side, valid: bool) -> Result<()> {
        let mut contents = self.0.lock();
        if valid {
            contents.address(side)?;
        }
        *contents.valid(side) = valid;
        Ok(())
    }

    /// Frees the device side, after copying it to the host if it is the only valid one.
    pub fn evict(&self, stream: StreamHandle) -> Result<()> {
        let mut contents = self.0.lock();
        while contents.state.device_valid && !contents.state.host_valid {
            MutexGuard::unlocked(&mut contents, || self.access(Side::Host, Access::Read, stream))?;
        }
        contents.state.device_valid = false;
        let evicted = contents.device.take();
        drop(contents);
        evicted.map_or(Ok(()), |evicted| evicted.0.clear(None))
    }

    /// Locks two different mirrors, always in the same order.
    fn lock_with<'a>(&'a self, other: &'a Self) -> (Locked<'a>, Locked<'a>) {
        if std::ptr::from_ref(self) < std::ptr::from_ref(other) {
            return (self.0.lock(), other.0.lock());
        }
        let theirs = other.0.lock();
        (self.0.lock(), theirs)
    }

    /// Copies device to device if the source's device side is valid, and host to host otherwise.
    pub fn copy_from(&self, source: &Self, stream: StreamHandle) -> Result<()> {
        while !std::ptr::eq(self, source) && !self.try_copy(source, None)? {
            let copied = self.on(stream, |lane| {
                if !self.state().device_allocated {
                    self.provide(lane)?;
                }
                self.try_copy(source, Some(lane))
            })?;
            if copied {
                break;
            }
        }
        Ok(())
    }

    /// It says `false` if the copy needs a stream or a device side that it lacks.
    fn try_copy(&self, source: &Self, lane: Option<Lane>) -> Result<bool> {
        let (mut to, mut from) = self.lock_with(source);
        let size = from.state.size;
        if to.state.size != size {
            return Err(invalid(format!("cannot copy a mirror of {size} bytes into one of {}", to.state.size)));
        }
        let side = if from.state.device_valid { Side::Device } else { Side::Host };
        from.needs_copy(side, Access::Read)?;
        if side == Side::Device {
            let Some(lane) = lane.filter(|_| to.device.is_some()) else { return Ok(false) };
            from.hand_to(lane).and_then(|()| to.hand_to(lane))?;
            to.transfer(to.address(side)?, from.address(side)?, lane)?;
            to.state.device_to_device += 1;
        } else if size > 0 {
            // SAFETY: both host sides have this size, and no copy is in flight. Callers' arrays may overlap.
            unsafe { std::ptr::copy(from.address(side)? as *const u8, to.address(side)? as *mut u8, size as usize) };
        }
        to.grant(side, Access::Overwrite).map(|_| true)
    }

    /// Takes all that `source` has, and leaves it empty.
    pub fn take_from(&self, source: &Self) {
        if !std::ptr::eq(self, source) {
            let (mut to, mut from) = self.lock_with(source);
            let taken = std::mem::take(&mut *from);
            from.state.host_valid = true;
            let replaced = std::mem::replace(&mut *to, taken);
            drop((to, from));
            drop(replaced);
        }
    }
}
