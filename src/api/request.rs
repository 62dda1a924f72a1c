//! The general allocation.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::block::{Block, keep, on, quickly_on};
use super::host::WRITE;
use super::types::{Element, Memory, size_of_many};
use super::{Buffer, DeviceBuffer, Group};
use crate::base::{ALIGNMENT, Addr, Address, Bytes, Kind, Result, Size, invalid};
use crate::driver::{StreamHandle, driver};
use crate::pool::{self, tuned};

/// How to allocate. The type of the result gives the kind of memory, and the stream gives the device.
///
/// ```
/// # use cudapool::{DeviceBuffer, Request, cudarc::driver::CudaContext};
/// # let stream = CudaContext::new(0)?.default_stream();
/// let weights: DeviceBuffer<f32> = Request::new().name("weights").alignment(4096).zeroed(&stream, 1000)?;
/// assert_eq!(weights.address() % 4096, 0);
/// assert_eq!(cudapool::name_usage("weights").bytes, 4000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct Request<'a> {
    name: &'a str,
    alignment: Bytes,
    exclusive: bool,
    shareable: bool,
    no_spill: bool,
    group: Option<&'a Group>,
}

impl<'a> Request<'a> {
    /// A request with no special features.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts the memory under a name of up to 1024 bytes.
    pub fn name(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    /// A power of two up to 1 GiB. Nothing is aligned to less than 512, or than its elements need.
    pub fn alignment(self, alignment: Bytes) -> Self {
        Self { alignment, ..self }
    }

    /// Gives the block a driver allocation of its own, so that it can be [detached](Buffer::detach).
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Fails rather than spill to host memory, whatever `SPILL` allows.
    pub fn no_spill(self) -> Self {
        Self { no_spill: true, ..self }
    }

    /// Takes memory like `cudaMalloc`'s, which works with the driver's own IPC, MPI and plain peer access.
    /// By default it is like `cudaMallocAsync`'s.
    pub fn shareable(self) -> Self {
        Self { shareable: true, ..self }
    }

    /// Makes the block a member of a group.
    pub fn group(self, group: &'a Group) -> Self {
        Self { group: Some(group), ..self }
    }

    pub(super) fn describe<T>(&self, kind: Kind, size: Bytes, stream: Option<StreamHandle>) -> pool::Request<'a> {
        let Self { name, exclusive, no_spill, .. } = *self;
        // A bad alignment is passed on as it is, to be refused.
        let is_valid = self.alignment == 0 || self.alignment.is_power_of_two();
        let alignment = if is_valid { self.alignment.max(align_of::<T>() as Bytes) } else { self.alignment };
        let stream = stream.filter(|_| !self.shareable);
        pool::Request { size, alignment, name, kind, stream, exclusive, no_spill, ..pool::Request::default() }
    }

    /// A block with one reference for the caller, beside its group's.
    pub(super) fn obtain(&self, request: &pool::Request) -> Result<Address> {
        let Some(group) = self.group else { return pool::allocate(request) };
        let address = group.0.allocate(request)?;
        if address != 0 {
            pool::retain(address)?;
        }
        Ok(address)
    }

    /// For what has a name but none of the other features.
    pub(super) fn only_name(&self, what: &str) -> Result<&'a str> {
        self.is_featureless().then_some(self.name).ok_or_else(|| invalid(format!("{what} takes only a name")))
    }

    #[inline]
    fn is_featureless(&self) -> bool {
        self.alignment == 0 && !self.exclusive && !self.shareable && !self.no_spill && self.group.is_none()
    }

    #[inline]
    fn buffer<T: Element, K: Memory>(&self, stream: &Arc<CudaStream>, len: usize, zero: bool) -> Result<Buffer<T, K>> {
        let (size, kept) = (size_of_many::<T>(len)?, keep(stream)?);
        let is_plain = K::KIND == Kind::Device && align_of::<T>() as Bytes <= ALIGNMENT.0 && self.name.is_empty();
        if is_plain
            && self.is_featureless()
            && let Some(address) = quickly_on(stream, |handle| tuned::allocate_outlined(size, handle))
        {
            let buffer = Buffer::of(Block { address, stream: kept }, len);
            if zero {
                // SAFETY: the block is ours in this stream's order, and is freed behind the fill.
                on(stream, |handle| unsafe { driver()?.fill(Addr(address), Size(size), 0, handle) })?;
            }
            return Ok(buffer);
        }
        let request = |handle| pool::Request { zero, ..self.describe::<T>(K::KIND, size, Some(handle)) };
        let address = on(stream, |handle| self.obtain(&request(handle)))?;
        let buffer = Buffer::of(Block { address, stream: kept }, len);
        if zero && K::KIND == Kind::Managed {
            buffer.expect_work(WRITE);
        }
        Ok(buffer)
    }

    /// `len` zeros.
    pub fn zeroed<T: Element, K: Memory>(&self, stream: &Arc<CudaStream>, len: usize) -> Result<Buffer<T, K>> {
        self.buffer(stream, len, true)
    }

    /// `len` elements with whatever the memory held before.
    ///
    /// # Safety
    /// No element may be read before it is written.
    #[inline]
    pub unsafe fn uninit<T: Element, K: Memory>(&self, stream: &Arc<CudaStream>, len: usize) -> Result<Buffer<T, K>> {
        self.buffer(stream, len, false)
    }

    /// A copy of `data`. It waits for the stream.
    pub fn copy_of<T: Element, K: Memory>(&self, stream: &Arc<CudaStream>, data: &[T]) -> Result<Buffer<T, K>> {
        let mut buffer = self.buffer(stream, data.len(), false)?;
        buffer.copy_from_slice(data).map(|()| buffer)
    }

    /// `height` rows of `width` zero bytes, each starting at a multiple of 512, and the pitch between them.
    pub fn pitched(&self, stream: &Arc<CudaStream>, width: usize, height: usize) -> Result<(DeviceBuffer<u8>, usize)> {
        let pitch = width.checked_next_multiple_of(ALIGNMENT.0 as usize);
        let (pitch, len) = (pitch.zip(pitch.and_then(|pitch| pitch.checked_mul(height))))
            .ok_or_else(|| invalid(format!("{height} rows of {width} bytes overflow a size")))?;
        Ok((self.zeroed(stream, len)?, pitch))
    }

    /// Grows the pool now, so that requests like this one need no driver call until `size` bytes are in use.
    pub fn reserve(&self, stream: &CudaStream, kind: Kind, size: Bytes) -> Result<()> {
        on(stream, |handle| pool::reserve(&self.describe::<u8>(kind, size, Some(handle))))
    }
}
