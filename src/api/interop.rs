//! Passing buffers to cudarc's copies and launches.

use std::sync::Arc;

use cudarc::driver::sys::{CUdeviceptr, CUresult};
use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, DriverError, HostSlice, LaunchArgs, PushKernelArg, SyncOnDrop,
};

use super::buffer::Buffer;
use super::host::{ELSEWHERE, READ, WRITE};
use super::types::{Element, HostVisible, Memory, elements};
use crate::base::warn;

impl<T: Element, K: Memory> Buffer<T, K> {
    /// Notes work on a stream, and says whether that stream's order or cudarc's events will keep it in order.
    fn is_tracked_on(&self, stream: &CudaStream, access: u8) -> bool {
        if stream == &**self.stream() {
            self.expect_work(access);
            return true;
        }
        let context = self.stream().context();
        let is_tracked = Arc::ptr_eq(context, stream.context()) && context.is_managing_stream_synchronization();
        if is_tracked {
            self.expect_work(access | ELSEWHERE);
            if let Err(error) = self.record_stream(stream) {
                // These traits cannot fail. cudarc returns a recorded error from its next call.
                warn(error);
                context.record_err::<()>(Err(DriverError(CUresult::CUDA_ERROR_INVALID_VALUE)));
            }
        }
        is_tracked
    }

    /// For a stream that cudarc does not track: it starts behind the buffer's own, and the host waits for it.
    fn visit<'a>(&self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        stream.context().record_err(stream.join(self.stream()));
        (self.address(), SyncOnDrop::sync_stream(stream))
    }
}

impl<T: Element, K: Memory> DeviceSlice<T> for Buffer<T, K> {
    fn len(&self) -> usize {
        self.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.stream()
    }
}

impl<T: Element, K: Memory> DevicePtr<T> for Buffer<T, K> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        if self.is_tracked_on(stream, READ) {
            return self.lent().0.device_ptr(stream);
        }
        self.lent().gather_writes();
        self.visit(stream)
    }
}

impl<T: Element, K: Memory> DevicePtrMut<T> for Buffer<T, K> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        if self.is_tracked_on(stream, WRITE) {
            return self.lent_mut().0.device_ptr_mut(stream);
        }
        self.lent_mut().gather();
        self.visit(stream)
    }
}

impl<T: Element, K: HostVisible> HostSlice<T> for Buffer<T, K> {
    fn len(&self) -> usize {
        self.len()
    }

    unsafe fn stream_synced_slice<'a>(&'a self, stream: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
        let (address, guard) = self.device_ptr(stream);
        // SAFETY: the host can touch this kind, and the caller uses the slice only on the stream.
        (unsafe { &*elements(address, self.len()) }, guard)
    }

    unsafe fn stream_synced_mut_slice<'a>(&'a mut self, stream: &'a CudaStream) -> (&'a mut [T], SyncOnDrop<'a>) {
        let len = self.len();
        let (address, guard) = self.device_ptr_mut(stream);
        // SAFETY: as above, and the borrow is exclusive.
        (unsafe { &mut *elements(address, len) }, guard)
    }
}

// SAFETY: it is passed as cudarc's own slice, which lives as long as the borrow.
unsafe impl<'a, 'b: 'a, T: Element, K: Memory> PushKernelArg<&'b Buffer<T, K>> for LaunchArgs<'a> {
    fn arg(&mut self, buffer: &'b Buffer<T, K>) -> &mut Self {
        buffer.expect_work(READ | ELSEWHERE);
        self.arg(&*buffer.lent().0)
    }
}

// SAFETY: as above.
unsafe impl<'a, 'b: 'a, T: Element, K: Memory> PushKernelArg<&'b mut Buffer<T, K>> for LaunchArgs<'a> {
    fn arg(&mut self, buffer: &'b mut Buffer<T, K>) -> &mut Self {
        buffer.expect_work(WRITE | ELSEWHERE);
        self.arg(&mut *buffer.lent_mut().0)
    }
}
