//! Pooled CUDA arrays.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUarray;

use super::Request;
use super::block::{Block, keep, on};
use crate::base::Result;
use crate::driver::ArrayShape;
use crate::pool;

/// A 2D CUDA array, allocated and freed in a stream's order. It holds whatever its last owner left in it.
///
/// ```
/// # use cudapool::{Array, ArrayShape, cudarc::driver::{CudaContext, sys}};
/// # let stream = CudaContext::new(0)?.default_stream();
/// let format = sys::CUarray_format::CU_AD_FORMAT_FLOAT as u32;
/// let shape = ArrayShape { width: 640, height: 480, format, channels: 1, flags: 0 };
/// let first = Array::new(&stream, shape)?.as_raw();
/// assert_eq!(Array::new(&stream, shape)?.as_raw(), first);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Array {
    block: Block,
    shape: ArrayShape,
}

impl Request<'_> {
    /// An array. Of a request's features, it takes only the name.
    pub fn array(&self, stream: &Arc<CudaStream>, shape: ArrayShape) -> Result<Array> {
        let (name, kept) = (self.only_name("an array")?, keep(stream)?);
        let request = |handle| pool::Request { name, stream: Some(handle), ..pool::Request::default() };
        let address = on(stream, |handle| pool::allocate_array(shape, &request(handle)))?;
        Ok(Array { block: Block { address, stream: kept }, shape })
    }
}

impl Array {
    /// An array of this shape, from the cache if it has one.
    pub fn new(stream: &Arc<CudaStream>, shape: ArrayShape) -> Result<Self> {
        Request::new().array(stream, shape)
    }

    /// The driver's handle, for copies, textures and surfaces.
    pub fn as_raw(&self) -> CUarray {
        self.block.address as CUarray
    }

    /// As asked for.
    pub fn shape(&self) -> ArrayShape {
        self.shape
    }

    /// The stream that will free it.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.block.stream
    }

    /// See [`Buffer::record_stream`](super::Buffer::record_stream).
    pub fn record_stream(&self, user: &CudaStream) -> Result<()> {
        self.block.record_stream(user)
    }

    /// See [`Buffer::move_to_stream`](super::Buffer::move_to_stream).
    pub fn move_to_stream(&mut self, to: &Arc<CudaStream>) -> Result<()> {
        self.block.move_to_stream(to)
    }
}
