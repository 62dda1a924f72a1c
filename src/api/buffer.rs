//! Typed buffers in a stream's order.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, OnceLock};

use cudarc::driver::{CudaStream, CudaView, CudaViewMut};

use super::Request;
use super::block::{Block, copy_now};
use super::lent::Lent;
use super::types::*;
use crate::base::{Address, Bytes, Result, invalid};
use crate::pool::{self, Place};

/// Elements in pooled memory of the kind `K`, allocated and freed in the order of a stream that the buffer keeps alive.
///
/// It goes wherever cudarc takes a `CudaSlice`, and cudarc orders its uses on other streams in the same way. cudarc
/// tracks only the last launch that reads a slice: if kernels on several streams read a buffer at once, name those
/// streams with [`record_stream`](Self::record_stream).
///
/// ```
/// # use cudapool::{DeviceBuffer, cudarc::driver::CudaContext};
/// let stream = CudaContext::new(0)?.default_stream();
/// let source = DeviceBuffer::from_slice(&stream, &[1.0f32, 2.0, 3.0])?;
/// let mut target = DeviceBuffer::zeroed(&stream, 4)?;
/// stream.memcpy_dtod(&source, &mut target)?;
/// assert_eq!(target.to_vec()?, [1.0, 2.0, 3.0, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Buffer<T, K> {
    /// Made on first use by cudarc. It is dropped first, which orders the block's free behind other streams' uses.
    pub(super) lent: OnceLock<Box<Lent<T>>>,
    pub(super) block: Block,
    len: usize,
    /// What the host must wait for, if it can touch this kind.
    pub(super) pending: AtomicU8,
    kind: PhantomData<fn() -> K>,
}

/// Device memory.
pub type DeviceBuffer<T> = Buffer<T, OnDevice>;
/// Managed memory. Where a device lacks concurrent managed access, CUDA forbids the host to touch it during any kernel.
pub type ManagedBuffer<T> = Buffer<T, Managed>;
/// Pinned host memory.
pub type PinnedBuffer<T> = Buffer<T, Pinned>;
/// Pinned host memory that the host writes quickly and reads slowly.
pub type WriteCombinedBuffer<T> = Buffer<T, WriteCombined>;

impl<T: Element, K: Memory> Buffer<T, K> {
    /// The block must hold `len` elements of this kind.
    #[inline]
    pub(super) fn of(block: Block, len: usize) -> Self {
        Self { lent: OnceLock::new(), block, len, pending: AtomicU8::new(0), kind: PhantomData }
    }

    /// `len` zeros. [`Request`] has more choices.
    pub fn zeroed(stream: &Arc<CudaStream>, len: usize) -> Result<Self> {
        Request::new().zeroed(stream, len)
    }

    /// `len` elements with whatever the memory held before.
    ///
    /// # Safety
    /// No element may be read before it is written.
    #[inline]
    pub unsafe fn uninit(stream: &Arc<CudaStream>, len: usize) -> Result<Self> {
        // SAFETY: passed on from the caller.
        unsafe { Request::new().uninit(stream, len) }
    }

    /// A copy of `data`. It waits for the stream.
    pub fn from_slice(stream: &Arc<CudaStream>, data: &[T]) -> Result<Self> {
        Request::new().copy_of(stream, data)
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of its elements.
    pub fn size(&self) -> Bytes {
        (self.len * size_of::<T>()) as Bytes
    }

    /// Where it starts; 0 if its size is. Work that is given this address is not tracked.
    pub fn address(&self) -> Address {
        self.block.address
    }

    /// The stream that will free it.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.block.stream
    }

    /// Overwrites it with as many elements. It waits for the stream.
    pub fn copy_from_slice(&mut self, data: &[T]) -> Result<()> {
        if data.len() != self.len {
            return Err(invalid(format!("cannot copy {} elements into a buffer of {}", data.len(), self.len)));
        }
        self.lent.get_mut().into_iter().for_each(|lent| lent.gather());
        // SAFETY: both have this size, and the buffer is borrowed exclusively.
        unsafe { copy_now(self.address(), data.as_ptr() as Address, self.size(), self.stream()) }
    }

    /// Copies it to the host. It waits for the stream.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.lent.get().into_iter().for_each(|lent| lent.gather_writes());
        let mut data = Vec::with_capacity(self.len);
        // SAFETY: the vector has room for this size, and the copy fills it with valid elements.
        unsafe {
            copy_now(data.as_mut_ptr() as Address, self.address(), self.size(), self.stream())?;
            data.set_len(self.len);
        }
        Ok(data)
    }

    /// Says that another stream also uses it. Once freed, it is not reused before that stream's work is done.
    pub fn record_stream(&self, user: &CudaStream) -> Result<()> {
        self.block.record_stream(user)
    }

    /// Ties it to another stream of its context, behind all that its present stream has queued.
    pub fn move_to_stream(&mut self, to: &Arc<CudaStream>) -> Result<()> {
        self.lent.take();
        self.block.move_to_stream(to)
    }

    pub(super) fn lent(&self) -> &Lent<T> {
        // SAFETY: the block holds these elements, and `lent` is cleared before the block or its stream changes.
        self.lent.get_or_init(|| Box::new(unsafe { Lent::new(self.stream(), self.address(), self.len) }))
    }

    pub(super) fn lent_mut(&mut self) -> &mut Lent<T> {
        self.lent();
        self.lent.get_mut().expect("it has just been made")
    }

    /// Gives up its reference to the block, and becomes empty.
    pub(super) fn disown(&mut self) -> Address {
        self.lent.take();
        self.len = 0;
        std::mem::take(&mut self.block.address)
    }
}

impl<T: Element> DeviceBuffer<T> {
    /// A cudarc view of all of it, which can be sliced further.
    pub fn view(&self) -> CudaView<'_, T> {
        self.lent().0.as_view()
    }

    /// Like [`view`](Self::view), for writing.
    pub fn view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.lent_mut().0.as_view_mut()
    }
}

impl<T: Element> ManagedBuffer<T> {
    /// Queues its migration to a device or the host.
    pub fn prefetch(&self, to: Place) -> Result<()> {
        self.block.if_any(|address, stream| pool::prefetch(address, to.device()?, stream))
    }
}

impl<T: Element, K: Memory> fmt::Debug for Buffer<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}] in {} memory at {:#x}", std::any::type_name::<T>(), self.len, K::KIND.name(), self.address())
    }
}
