use std::sync::mpsc::channel;

use cudapool::*;
use cudarc::driver::{CudaContext, result};

use crate::support::{active, alone, run_again, with_streams};

#[test]
fn references_pass_through_raw_addresses() {
    with_streams(|stream, _| {
        let buffer = DeviceBuffer::from_slice(stream, &[4u32; 128])?;
        let address = buffer.retain()?;
        assert_eq!(buffer.into_raw(), address);
        // SAFETY: there are two references, and only the last two calls can take one.
        unsafe {
            assert!(DeviceBuffer::<u32>::from_raw(stream, address, 129).is_err());
            assert!(DeviceBuffer::<u32>::from_raw(stream, address + 4, 1).is_err());
            assert!(PinnedBuffer::<u32>::from_raw(stream, address, 128).is_err());
            drop(DeviceBuffer::<u32>::from_raw(stream, address, 128)?);
            assert_eq!(DeviceBuffer::<u32>::from_raw(stream, address, 128)?.to_vec()?, [4; 128]);
        }
        Ok(())
    });
}

#[test]
fn an_exclusive_block_leaves_and_comes_back() {
    with_streams(|stream, _| {
        assert_eq!(DeviceBuffer::<u8>::zeroed(stream, 8)?.detach().unwrap_err().code(), Code::NOT_SUPPORTED);
        let mut buffer: DeviceBuffer<u8> = Request::new().exclusive().copy_of(stream, &[6; 8])?;
        let address = buffer.detach()?;
        assert_eq!((buffer.len(), active(Kind::Device), kind_of(address)), (0, 0, None));

        let (deleted, deletions) = channel();
        let deleter = Box::new(move |address| deleted.send(address).unwrap());
        // SAFETY: the detached block is ours.
        let adopted = unsafe { DeviceBuffer::<u8>::adopt(stream, address, 8, Some(deleter))? };
        assert_eq!(adopted.to_vec()?, [6; 8]);
        assert!(deletions.try_recv().is_err());
        drop(adopted);
        clear()?;
        // SAFETY: the deleter has handed it back.
        unsafe { result::free_sync(deletions.try_recv()?)? };
        Ok(())
    });
}

#[test]
fn another_process_opens_an_exported_buffer() {
    alone(&[], || {
        let stream = CudaContext::new(0)?.default_stream();
        if let Ok(text) = std::env::var("EXPORTED") {
            let bytes = text.split(' ').map(str::parse).collect::<std::result::Result<Vec<u8>, _>>()?;
            // SAFETY: the parent keeps the buffer until this process has ended.
            let mut opened = unsafe { IpcBuffer::<u32>::open(&stream, &IpcHandle(bytes[..].try_into()?))? };
            assert_eq!(stream.clone_dtoh(&opened.view())?, [1, 2, 3]);
            return Ok(stream.memset_zeros(&mut opened.view_mut().slice_mut(..1))?);
        }
        for request in [Request::new(), Request::new().shareable()] {
            let _first: DeviceBuffer<u32> = request.zeroed(&stream, 3)?;
            let shared: DeviceBuffer<u32> = request.copy_of(&stream, &[1, 2, 3])?;
            stream.synchronize()?;
            run_again(&[("EXPORTED", &shared.ipc_export()?.0.map(|byte| byte.to_string()).join(" "))]);
            assert_eq!(shared.to_vec()?, [0, 2, 3]);
        }
        Ok(())
    });
}
