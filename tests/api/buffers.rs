use cudapool::*;
use cudarc::driver::{CudaContext, DevicePtr, DeviceRepr, ValidAsZeroBits};

use crate::support::{Outcome, Stream, alone, calls, launch, with_streams};

fn round_trip<K: Memory>(stream: &Stream) -> Outcome {
    let data = Vec::from_iter(1..=300u32);
    for _ in 0..3 {
        assert_eq!(Buffer::<u32, K>::zeroed(stream, 300)?.to_vec()?, [0; 300]);
        let buffer = Buffer::<u32, K>::from_slice(stream, &data)?;
        assert_eq!(query(buffer.address())?.kind, K::KIND);
        assert_eq!(stream.clone_dtoh(&buffer).and_then(|copy| stream.synchronize().map(|()| copy))?, data);
    }
    assert!(kind_stats(K::KIND, None)?.hits > 0);
    Ok(())
}

#[test]
fn every_kind_holds_data_and_is_zeroed_when_reused() {
    with_streams(|stream, _| {
        for stream in [stream, &stream.context().default_stream()] {
            round_trip::<OnDevice>(stream)?;
            round_trip::<Managed>(stream)?;
            round_trip::<Pinned>(stream)?;
            round_trip::<WriteCombined>(stream)?;
        }
        Ok(())
    });
}

#[test]
fn the_host_waits_for_copies_on_any_stream() {
    with_streams(|own, other| {
        let untracked = CudaContext::new(0)?.new_stream()?;
        for (value, stream) in (1..).zip([own, other, &untracked]) {
            let mut device = DeviceBuffer::from_slice(own, &[value; 64])?;
            let mut pinned = PinnedBuffer::<u32>::zeroed(own, 64)?;
            stream.memcpy_dtoh(&device, &mut pinned)?;
            assert_eq!(pinned.as_slice()?, [value; 64]);

            pinned.as_mut_slice()?.fill(77);
            stream.memcpy_htod(&pinned, &mut device)?;
            pinned.as_slice()?;
            pinned.as_mut_slice()?.fill(0);
            assert_eq!(device.to_vec()?, [77; 64]);
        }
        Ok(())
    });
}

#[test]
fn the_host_waits_for_a_managed_buffers_zeros_and_only_once() {
    with_streams(|stream, _| {
        for _ in 0..3 {
            let mut managed = ManagedBuffer::<u8>::zeroed(stream, 64)?;
            assert_eq!(managed.as_slice()?, [0; 64]);
            let waits = calls(c"cuStreamSynchronize");
            managed.as_mut_slice()?.fill(9);
            assert_eq!(calls(c"cuStreamSynchronize"), waits);
            managed.prefetch(Place::Host)?;
            drop(managed);
            stream.context().synchronize()?;
        }
        assert_eq!(calls(c"cuMemPrefetchAsync"), 3);
        Ok(())
    });
}

#[test]
fn a_block_is_not_reused_under_another_streams_copy() {
    with_streams(|own, other| {
        let source = DeviceBuffer::from_slice(own, &[5u8; 512])?;
        let mut copy = DeviceBuffer::<u8>::zeroed(other, 512)?;
        other.memcpy_dtod(&source, &mut copy)?;
        // This later read takes the place of the other stream's in cudarc's tracking.
        drop(source.device_ptr(own));
        drop(source);
        DeviceBuffer::<u8>::zeroed(own, 512)?.to_vec()?;
        assert_eq!(copy.to_vec()?, [5; 512]);
        Ok(())
    });
}

#[test]
fn views_and_moves_keep_order() {
    with_streams(|own, other| {
        let mut buffer = DeviceBuffer::from_slice(own, &[1u16; 4])?;
        launch(own, buffer.address(), 8);
        other.memset_zeros(&mut buffer.view_mut().slice_mut(1..3))?;
        assert_eq!(buffer.to_vec()?, [1, 0, 0, 1]);
        launch(own, buffer.address(), 8);
        buffer.move_to_stream(other)?;
        launch(other, buffer.address(), 8);
        assert_eq!(buffer.stream(), other);
        Ok(())
    });
}

#[test]
fn a_plain_buffer_takes_the_tuned_path() {
    with_streams(|stream, _| {
        let churn = || (0..500).try_for_each(|_| DeviceBuffer::<f32>::zeroed(stream, 100).map(drop));
        churn()?;
        // The general path asks for the stream's context.
        let slow_calls = || [c"cuStreamGetCtx", c"cuEventCreate", c"cuEventRecord"].map(calls);
        let before = slow_calls();
        churn()?;
        assert_eq!(slow_calls(), before);
        Ok(())
    });
}

#[test]
fn a_default_stream_means_its_own_device_on_any_thread() {
    alone(&[("CUDAPOOL_SIM_DEVICES", "2")], || {
        let (second, first) = (CudaContext::new(1)?.default_stream(), CudaContext::new(0)?.default_stream());
        let mut buffer = DeviceBuffer::from_slice(&second, &[3u8; 8])?;
        assert_eq!(query(buffer.address())?.device, Some(Device(1)));
        assert!(buffer.move_to_stream(&first).unwrap_err().message().contains("another context"));
        assert_eq!(std::thread::spawn(move || buffer.to_vec()).join().unwrap()?, [3; 8]);
        assert_eq!((stats(Some(Device(1)))?.frees, stats(Some(Device(0)))?.allocations), (1, 0));
        Ok(())
    });
}

#[derive(Clone, Copy)]
#[repr(C, align(4096))]
struct Page([u8; 4096]);
// SAFETY: it is plain bytes.
unsafe impl DeviceRepr for Page {}
// SAFETY: as above.
unsafe impl ValidAsZeroBits for Page {}

#[test]
fn odd_elements_and_sizes() {
    with_streams(|stream, _| {
        let _skew = (DeviceBuffer::<u8>::zeroed(stream, 1)?, SystemBuffer::<u8>::zeroed(1)?);
        assert_eq!(DeviceBuffer::<Page>::zeroed(stream, 2)?.address() % 4096, 0);
        assert!(SystemBuffer::<Page>::zeroed(2)?.as_ptr().is_aligned());
        assert!(PinnedBuffer::<u64>::zeroed(stream, 0)?.as_slice()?.is_empty());
        assert_eq!(PinnedBuffer::<[u8; 0]>::zeroed(stream, 5)?.as_mut_slice()?.len(), 5);
        let (rows, pitch) = Request::new().pitched(stream, 513, 3)?;
        assert_eq!((pitch, rows.len()), (1024, 3072));
        Ok(())
    });
}

#[test]
fn bad_requests_are_refused() {
    with_streams(|stream, _| {
        let refusal = |request: Request, stream, len| request.zeroed::<u64, OnDevice>(stream, len).unwrap_err();
        assert!(refusal(Request::new(), stream, usize::MAX / 4).message().contains("overflow"));
        assert!(refusal(Request::new().alignment(3), stream, 1).message().contains("power of two"));
        let per_thread = stream.context().per_thread_stream();
        assert!(refusal(Request::new(), &per_thread, 1).message().contains("per-thread"));
        assert!(DeviceBuffer::<u8>::zeroed(stream, 2)?.copy_from_slice(&[1]).is_err());
        assert!(Request::new().pitched(stream, 1, usize::MAX).is_err());
        Ok(())
    });
}
