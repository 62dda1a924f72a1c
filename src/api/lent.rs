//! Memory as cudarc sees it.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};

use crate::base::Address;

/// A `CudaSlice` that does not own its memory. Only through one can a launch say which stream it ran on: cudarc records
/// that in the slice's events. Users get views of it and never the slice, which they could swap out and drop.
pub(super) struct Lent<T>(pub ManuallyDrop<CudaSlice<T>>);

impl<T> Lent<T> {
    /// # Safety
    /// The elements must be usable in the stream's order for as long as the result is.
    pub unsafe fn new(stream: &Arc<CudaStream>, address: Address, len: usize) -> Self {
        // SAFETY: passed on from the caller; the slice is never dropped.
        let mut lent = Self(ManuallyDrop::new(unsafe { stream.upgrade_device_ptr(address, len) }));
        // Other streams must not run ahead of the allocation, or of what was queued on the memory since.
        lent.gather();
        lent
    }

    /// Orders its own stream behind the uses that cudarc has tracked, and later uses behind its own stream.
    pub fn gather(&mut self) {
        let stream = self.0.stream().clone();
        drop(self.0.device_ptr_mut(&stream));
    }

    /// Orders its own stream behind the last write.
    pub fn gather_writes(&self) {
        // The guard would record over the event of another stream's read.
        std::mem::forget(self.0.device_ptr(self.0.stream()));
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again. `leak` orders its stream behind the tracked uses, and frees nothing.
        unsafe { ManuallyDrop::take(&mut self.0) }.leak();
    }
}
