//! Buffers that know their shape.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::shape::{Layout, Shard};
use super::types::{Element, Memory, OnDevice};
use super::{Buffer, Request};
use crate::base::Result;

/// A dense tensor, or one shard of it. It dereferences to its [`Buffer`].
///
/// ```
/// # use cudapool::{Request, Shard, Tensor, cudarc::driver::CudaContext};
/// # let stream = CudaContext::new(0)?.default_stream();
/// let mine: Tensor<f32> = Request::new().tensor(&stream, &[1024, 768], Shard { index: 1, count: 4 })?;
/// assert_eq!((mine.shape(), mine.len()), (&[256, 768][..], 256 * 768));
///
/// let error = Tensor::<f32>::zeroed(&stream, &[usize::MAX, 2]).unwrap_err();
/// assert_eq!(error.message(), "tensor f32[18446744073709551615, 2]: its size overflows");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Tensor<T, K = OnDevice> {
    buffer: Buffer<T, K>,
    shape: Vec<usize>,
    shard: Shard,
}

impl Request<'_> {
    /// One shard of a tensor of zeros. Overflow and uneven shards are refused, and any failure names type and shape.
    pub fn tensor<T: Element, K: Memory>(
        &self,
        stream: &Arc<CudaStream>,
        shape: &[usize],
        shard: Shard,
    ) -> Result<Tensor<T, K>> {
        let layout = Layout { element: std::any::type_name::<T>(), element_size: size_of::<T>(), shape, shard };
        let buffer = layout.allocate(|len, _| self.zeroed(stream, len))?;
        let mut shape = shape.to_vec();
        shape.iter_mut().take(1).for_each(|rows| *rows /= shard.count);
        Ok(Tensor { buffer, shape, shard })
    }
}

impl<T: Element, K: Memory> Tensor<T, K> {
    /// A whole tensor of zeros.
    pub fn zeroed(stream: &Arc<CudaStream>, shape: &[usize]) -> Result<Self> {
        Request::new().tensor(stream, shape, Shard::WHOLE)
    }

    /// The extents of this shard.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Which part of the whole it is.
    pub fn shard(&self) -> Shard {
        self.shard
    }

    /// Forgets the shape.
    pub fn into_buffer(self) -> Buffer<T, K> {
        self.buffer
    }
}

impl<T, K> Deref for Tensor<T, K> {
    type Target = Buffer<T, K>;

    fn deref(&self) -> &Buffer<T, K> {
        &self.buffer
    }
}

impl<T, K> DerefMut for Tensor<T, K> {
    fn deref_mut(&mut self) -> &mut Buffer<T, K> {
        &mut self.buffer
    }
}

impl<T: Element, K: Memory> fmt::Debug for Tensor<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} as {:?}", self.buffer, self.shape)
    }
}
