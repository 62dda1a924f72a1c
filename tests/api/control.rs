use std::sync::Arc;
use std::sync::mpsc::channel;

use cudapool::*;
use cudarc::driver::sys::{CUstreamCaptureMode, CUstreamCaptureStatus};

use crate::support::with_streams;

#[test]
fn scopes_and_names_reach_events_and_the_breakdown() {
    with_streams(|stream, _| {
        let (tell, events) = channel();
        set_event_callback(Some(Arc::new(move |event| {
            tell.send((event.action, event.tag.name(), event.tag.scope())).unwrap();
        })));
        let scope = Scope::enter("model/layer")?;
        let weights: DeviceBuffer<u8> = Request::new().name("weights").zeroed(stream, 1024)?;
        drop(scope);
        let _outside = DeviceBuffer::<u8>::zeroed(stream, 512)?;
        let parts = breakdown(None)?;
        assert_eq!(Vec::from_iter(parts.scopes().map(|(path, usage)| (path, usage.bytes))), [("model", 1024)]);
        assert_eq!(parts.unscoped_bytes, 512);
        drop(weights);
        set_event_callback(None);
        let named = |action| (action, "weights", "model/layer");
        assert_eq!(Vec::from_iter(events), [named(Action::Allocate), (Action::Allocate, "", ""), named(Action::Free)]);
        Ok(())
    });
}

#[test]
fn arrays_are_cached_until_a_trim() {
    with_streams(|stream, other| {
        let (tell, destroyed) = channel();
        set_array_callback(Some(Arc::new(move |array| tell.send(array).unwrap())));
        let shape = ArrayShape { width: 16, height: 16, format: 1, channels: 4, flags: 0 };
        assert!(Request::new().exclusive().array(stream, shape).is_err());
        let mut array = Request::new().name("image").array(stream, shape)?;
        assert_eq!(name_usage("image").bytes, 1024);
        array.move_to_stream(other)?;
        let handle = array.as_raw();
        drop(array);
        assert_eq!(Array::new(other, shape)?.as_raw(), handle);
        assert!(destroyed.try_recv().is_err());
        trim(Place::Current, 0)?;
        assert_eq!(destroyed.try_recv()?, handle as Address);
        Ok(())
    });
}

#[test]
fn reserved_memory_needs_no_driver_call() {
    with_streams(|stream, _| {
        Request::new().reserve(stream, Kind::Device, 256 << 20)?;
        let _buffer = DeviceBuffer::<u8>::zeroed(stream, 200 << 20)?;
        assert_eq!(stats(None)?.misses, 0);
        Ok(())
    });
}

#[test]
fn a_guarded_capture_survives_another_threads_wait() {
    with_streams(|stream, other| {
        let group = Group::new();
        Request::new().group(&group).zeroed::<u8, OnDevice>(other, 1)?;
        let _guard = CaptureGuard::begin();
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        std::thread::spawn(move || drop(group)).join().unwrap();
        assert_eq!(stream.capture_status()?, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE);
        // SAFETY: the stream is capturing.
        unsafe { cudarc::driver::result::stream::end_capture(stream.cu_stream())? };
        Ok(())
    });
}
