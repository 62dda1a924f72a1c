//! Mirrored buffers.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::{CudaStream, CudaView, CudaViewMut};

use super::Request;
use super::block::{keep, keep_instead, on};
use super::lent::Lent;
use super::sides::{Access, MirrorState, Side, Sides};
use super::types::{Element, elements, size_of_many};
use crate::base::{Address, Kind, Result};
use crate::driver::StreamHandle;

/// The same elements on the host and on a device. A side is copied only when it is read while stale, and the copy has
/// finished when the call returns. The device side is allocated on first need; the host side needs no driver.
///
/// ```
/// # use cudapool::{Mirror, cudarc::driver::CudaContext};
/// # let stream = CudaContext::new(0)?.default_stream();
/// let mut samples = [1.0f32, 2.0, 3.0];
/// let mut mirror = Mirror::over(&mut samples);
/// stream.memset_zeros(&mut mirror.device_mut(&stream)?.slice_mut(..1))?;
/// assert_eq!(mirror.host()?, [0.0, 2.0, 3.0]);
/// mirror.device(&stream)?; // still valid, so there is no copy
/// assert_eq!((mirror.state().to_device, mirror.state().to_host), (1, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Mirror<'a, T> {
    /// The device side as cudarc sees it, and its address.
    lent: Option<(Lent<T>, Address)>,
    sides: Sides,
    /// The last stream named. It is dropped last, since it keeps alive the context that the sides' memory belongs to.
    stream: Option<Arc<CudaStream>>,
    len: usize,
    callers_array: PhantomData<&'a mut [T]>,
}

impl Request<'_> {
    /// A mirror of `len` zeros. Given a stream, its host side is pinned in that stream's context, which makes copies
    /// faster. Of a request's features, it takes only the name.
    pub fn mirror<T: Element>(&self, pin_for: Option<&Arc<CudaStream>>, len: usize) -> Result<Mirror<'static, T>> {
        self.only_name("a mirror")?;
        let size = size_of_many::<T>(len)?;
        let sides = |kind| Sides::new(&self.describe::<T>(kind, size, None));
        match pin_for {
            Some(stream) => Ok(Mirror::of(on(stream, |_| sides(Kind::Pinned))?, Some(keep(stream)?), len)),
            None => Ok(Mirror::of(sides(Kind::System)?, None, len)),
        }
    }
}

impl<'a, T: Element> Mirror<'a, T> {
    fn of(sides: Sides, stream: Option<Arc<CudaStream>>, len: usize) -> Self {
        Self { lent: None, sides, stream, len, callers_array: PhantomData }
    }

    /// `len` zeros, with a pageable host side. [`Request::mirror`] can name and pin it.
    pub fn zeroed(len: usize) -> Result<Self> {
        Request::new().mirror(None, len)
    }

    /// Uses `array` as the host side. Dropping the mirror copies nothing back: call [`host`](Self::host) first.
    pub fn over(array: &'a mut [T]) -> Self {
        let request = Request::new().describe::<T>(Kind::System, size_of_val(array) as u64, None);
        // SAFETY: the mirror borrows the array exclusively.
        Self::of(unsafe { Sides::over(array.as_mut_ptr() as Address, &request) }, None, array.len())
    }

    /// How many elements each side has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its flags and counters.
    pub fn state(&self) -> MirrorState {
        self.sides.state()
    }

    /// Runs `work` on the last stream named, behind cudarc's uses of the device side.
    fn ordered<R>(&mut self, work: impl FnOnce(&Sides, StreamHandle) -> Result<R>) -> Result<R> {
        self.lent.iter_mut().for_each(|(lent, _)| lent.gather());
        match &self.stream {
            Some(stream) => on(stream, |handle| work(&self.sides, handle)),
            // There is no device side yet, so the stream is not looked at.
            None => work(&self.sides, StreamHandle::LEGACY),
        }
    }

    fn host_for(&mut self, access: Access) -> Result<&mut [T]> {
        let address = self.ordered(|sides, stream| sides.access(Side::Host, access, stream))?;
        // SAFETY: both sides always hold valid elements, no copy is in flight, and the mirror is borrowed exclusively.
        Ok(unsafe { &mut *elements(address, self.len) })
    }

    fn device_for(&mut self, access: Access, stream: &Arc<CudaStream>) -> Result<&mut Lent<T>> {
        if self.stream.as_ref() != Some(stream) {
            let kept = self.stream.as_ref().map_or_else(|| keep(stream), |old| keep_instead(old, stream))?;
            (self.lent, self.stream) = (None, Some(kept));
        }
        let address = self.ordered(|sides, stream| sides.access(Side::Device, access, stream))?;
        self.lent.take_if(|(_, lent_address)| *lent_address != address);
        // SAFETY: the device side holds these elements in the stream's order, and `lent` is cleared before it is freed.
        Ok(&mut self.lent.get_or_insert_with(|| (unsafe { Lent::new(stream, address, self.len) }, address)).0)
    }

    /// The host side, up to date.
    pub fn host(&mut self) -> Result<&[T]> {
        self.host_for(Access::Read).map(|host| &*host)
    }

    /// The host side, up to date. The device side becomes stale.
    pub fn host_mut(&mut self) -> Result<&mut [T]> {
        self.host_for(Access::Modify)
    }

    /// The host side as it is, to be written in full. The device side becomes stale.
    pub fn overwrite_host(&mut self) -> Result<&mut [T]> {
        self.host_for(Access::Overwrite)
    }

    /// The device side, up to date. All streams must be of one context, and a change of stream waits for the device.
    pub fn device(&mut self, stream: &Arc<CudaStream>) -> Result<CudaView<'_, T>> {
        self.device_for(Access::Read, stream).map(|lent| lent.0.as_view())
    }

    /// The device side, up to date. The host side becomes stale.
    pub fn device_mut(&mut self, stream: &Arc<CudaStream>) -> Result<CudaViewMut<'_, T>> {
        self.device_for(Access::Modify, stream).map(|lent| lent.0.as_view_mut())
    }

    /// The device side as it is, to be written in full. The host side becomes stale.
    pub fn overwrite_device(&mut self, stream: &Arc<CudaStream>) -> Result<CudaViewMut<'_, T>> {
        self.device_for(Access::Overwrite, stream).map(|lent| lent.0.as_view_mut())
    }

    /// Marks a side as valid, with no copy. A device side must have been allocated.
    pub fn validate(&mut self, side: Side) -> Result<()> {
        self.sides.set_valid(side, true)
    }

    /// Marks a side as stale. While both are, reading either is an error.
    pub fn invalidate(&mut self, side: Side) -> Result<()> {
        self.sides.set_valid(side, false)
    }

    /// Frees the device side, after copying it to the host if it is the only valid one.
    pub fn evict(&mut self) -> Result<()> {
        self.lent = None;
        self.ordered(Sides::evict)
    }

    /// Copies from a mirror of the same length: device to device if that side of it is valid, and host to host if not.
    pub fn copy_from(&mut self, source: &Mirror<T>) -> Result<()> {
        source.lent.iter().for_each(|(lent, _)| lent.gather_writes());
        if self.stream.is_none() && source.state().device_valid {
            self.stream.clone_from(&source.stream);
        }
        self.ordered(|sides, stream| sides.copy_from(&source.sides, stream))
    }
}
