//! Passing a buffer's memory to and from other owners. Within Rust, share a buffer with `Arc`.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::block::{Block, keep, on};
use super::buffer::Buffer;
use super::host::{ELSEWHERE, WRITE};
use super::types::{Element, Memory, size_of_many};
use crate::base::{Address, Result, invalid};
use crate::pool::{self, Deleter};

impl<T: Element, K: Memory> Buffer<T, K> {
    /// Adds a reference to its block, which C code drops with `pool_release`. The last reference frees the block.
    pub fn retain(&self) -> Result<Address> {
        self.block.if_any(|address, _| pool::retain(address)).map(|()| self.address())
    }

    /// Gives its reference away: to C's `pool_free`, or to [`from_raw`](Self::from_raw).
    pub fn into_raw(mut self) -> Address {
        self.disown()
    }

    /// Takes over a reference to a block of the pool. The block's kind, size and alignment are checked.
    ///
    /// # Safety
    /// The caller must own that reference. The block must belong to the stream's context and hold `len` valid elements
    /// in the stream's order, which nothing else changes, or reads while this buffer changes them.
    pub unsafe fn from_raw(stream: &Arc<CudaStream>, address: Address, len: usize) -> Result<Self> {
        let size = size_of_many::<T>(len)?;
        if address != 0 || size != 0 {
            let block = pool::query(address)?;
            if block.address != address || block.kind != K::KIND || block.size < size {
                return Err(invalid(format!("{address:#x} does not start {size} bytes of {} memory", K::KIND.name())));
            }
        }
        Self::check_alignment(address)?;
        Ok(Self::inherit(Block { address, stream: keep(stream)? }, len))
    }

    /// Makes memory from elsewhere a buffer. It is counted but never cached: once its last free is finished, `deleter`
    /// gets its address. With `None`, the driver's free for its kind is used. After a failure it is still the caller's.
    /// The deleter can run inside a later allocation or free, and the driver's free waits for the device.
    ///
    /// # Safety
    /// The caller must own `len` elements of this kind at `address`, as for [`from_raw`](Self::from_raw). With no
    /// deleter they must be a whole allocation of the driver.
    pub unsafe fn adopt(
        stream: &Arc<CudaStream>,
        address: Address,
        len: usize,
        deleter: Option<Deleter>,
    ) -> Result<Self> {
        let (size, kept) = (size_of_many::<T>(len)?, keep(stream)?);
        Self::check_alignment(address)?;
        // SAFETY: passed on from the caller.
        on(stream, |_| unsafe { pool::adopt(address, size, K::KIND, deleter) })?;
        Ok(Self::inherit(Block { address, stream: kept }, len))
    }

    /// Takes its block out of the pool, and leaves it empty. The caller then frees the memory with the driver.
    /// Only [exclusive](super::Request::exclusive), managed and adopted blocks with no other reference can leave.
    pub fn detach(&mut self) -> Result<Address> {
        self.block.if_any(|address, _| pool::detach(address)).map(|()| self.disown())
    }

    fn check_alignment(address: Address) -> Result<()> {
        let misaligned = || invalid(format!("{address:#x} is not aligned for {}", std::any::type_name::<T>()));
        (address as *const T).is_aligned().then_some(()).ok_or_else(misaligned)
    }

    /// Its last owner may have left any work on it.
    fn inherit(block: Block, len: usize) -> Self {
        let buffer = Self::of(block, len);
        buffer.expect_work(WRITE | ELSEWHERE);
        buffer
    }
}
