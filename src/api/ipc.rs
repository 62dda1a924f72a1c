//! Sharing device memory with other processes.

use std::sync::Arc;

use cudarc::driver::{CudaStream, CudaView, CudaViewMut};

use super::DeviceBuffer;
use super::block::{keep, not_freed, on, synchronize};
use super::lent::Lent;
use super::types::Element;
use crate::base::{Address, Bytes, Result, invalid};
use crate::pool::{self, Shared};

/// A buffer as another process can open it. The bytes are those of C's `pool_ipc_handle_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpcHandle(pub [u8; 128]);

const OFFSET_AT: usize = 64;
const SIZE_AT: usize = 72;
const NAME_AT: usize = 80;

impl IpcHandle {
    fn pack(shared: Shared) -> Self {
        let name = shared.name.map(u64::to_ne_bytes);
        let parts = [&shared.handle[..], &shared.offset.to_ne_bytes(), &shared.size.to_ne_bytes(), name.as_flattened()]
            .concat();
        Self(std::array::from_fn(|at| parts.get(at).copied().unwrap_or(0)))
    }

    fn unpack(&self) -> Shared {
        let number = |start: usize| u64::from_ne_bytes(std::array::from_fn(|at| self.0[start + at]));
        let name = std::array::from_fn(|word| number(NAME_AT + word * size_of::<u64>()));
        Shared { handle: std::array::from_fn(|at| self.0[at]), offset: number(OFFSET_AT), size: number(SIZE_AT), name }
    }
}

impl<T: Element> DeviceBuffer<T> {
    /// Names the buffer for other processes. A process that opens it can reach the whole segment or pages around it.
    /// It does not wait for the buffer's stream.
    pub fn ipc_export(&self) -> Result<IpcHandle> {
        pool::ipc_export(self.address()).map(|shared| IpcHandle::pack(Shared { size: self.size(), ..shared }))
    }
}

/// Another process's buffer. Dropping it waits for its stream, and closes it.
pub struct IpcBuffer<T> {
    /// Dropped first, which orders the stream behind other streams' uses.
    lent: Lent<T>,
    mapping: Mapping,
}

struct Mapping(Address, Arc<CudaStream>);

impl<T: Element> IpcBuffer<T> {
    /// Maps it into the stream's context, with as many whole elements as the handle covers.
    ///
    /// # Safety
    /// The handle must come from an export whose block outlives the result and holds valid elements. The processes must
    /// order their uses of it themselves.
    pub unsafe fn open(stream: &Arc<CudaStream>, handle: &IpcHandle) -> Result<Self> {
        let (shared, kept) = (handle.unpack(), keep(stream)?);
        let len = shared.size.checked_div(size_of::<T>() as Bytes).ok_or_else(|| invalid("elements need a size"))?;
        let mapping = Mapping(on(stream, |_| pool::ipc_open(&shared))?, kept);
        // SAFETY: the caller vouches for the elements, and the mapping outlasts the slice.
        Ok(Self { lent: unsafe { Lent::new(stream, mapping.0, len as usize) }, mapping })
    }

    /// Where it is in this process.
    pub fn address(&self) -> Address {
        self.mapping.0
    }

    /// For cudarc's copies and launches.
    pub fn view(&self) -> CudaView<'_, T> {
        self.lent.0.as_view()
    }

    /// Like [`view`](Self::view), for writing.
    pub fn view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.lent.0.as_view_mut()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        synchronize(&self.1).and_then(|()| pool::ipc_close(self.0)).unwrap_or_else(not_freed);
    }
}
