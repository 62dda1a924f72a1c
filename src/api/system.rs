//! Buffers of pageable host memory.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use cudarc::driver::{CudaStream, HostSlice, SyncOnDrop};

use super::Request;
use super::block::not_freed;
use super::types::{Element, elements, size_of_many};
use crate::base::{Address, Kind, Result};
use crate::pool;

/// A slice in pooled, pageable host memory. It needs no driver. cudarc's copies to and from it wait for their stream.
///
/// ```
/// let mut counts = cudapool::SystemBuffer::<u64>::zeroed(16)?;
/// counts[3] += 1;
/// assert_eq!(counts.iter().sum::<u64>(), 1);
/// # Ok::<(), cudapool::Error>(())
/// ```
#[derive(Debug)]
pub struct SystemBuffer<T> {
    address: Address,
    len: usize,
    element: PhantomData<T>,
}

impl Request<'_> {
    /// `len` zeros in pageable host memory.
    pub fn system<T: Element>(&self, len: usize) -> Result<SystemBuffer<T>> {
        let request = pool::Request { zero: true, ..self.describe::<T>(Kind::System, size_of_many::<T>(len)?, None) };
        self.obtain(&request).map(|address| SystemBuffer { address, len, element: PhantomData })
    }
}

impl<T: Element> SystemBuffer<T> {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Result<Self> {
        Request::new().system(len)
    }
}

impl<T> Deref for SystemBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block is ours and initialised, and no copy outlasts a borrow.
        unsafe { &*elements(self.address, self.len) }
    }
}

impl<T> DerefMut for SystemBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { &mut *elements(self.address, self.len) }
    }
}

impl<T> HostSlice<T> for SystemBuffer<T> {
    fn len(&self) -> usize {
        self.len
    }

    unsafe fn stream_synced_slice<'a>(&'a self, stream: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
        (self, SyncOnDrop::sync_stream(stream))
    }

    unsafe fn stream_synced_mut_slice<'a>(&'a mut self, stream: &'a CudaStream) -> (&'a mut [T], SyncOnDrop<'a>) {
        (self, SyncOnDrop::sync_stream(stream))
    }
}

impl<T> Drop for SystemBuffer<T> {
    fn drop(&mut self) {
        pool::free(self.address, None).unwrap_or_else(not_freed);
    }
}
