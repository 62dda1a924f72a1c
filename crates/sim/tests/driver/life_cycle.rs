//! Starting up, looking functions up, resetting and forking.

use std::ffi::CStr;

use crate::support::*;

fn look_up(name: &CStr, version: u64, flags: u64) -> (u64, u32) {
    let (mut function, mut why) = (1u64, 9u32);
    ok!(cuGetProcAddress_v2(name.as_ptr(), &raw mut function, version, flags, &raw mut why));
    (function, why)
}

#[test]
fn lookups_follow_version_and_flags() {
    isolated(&[], || {
        for (name, version, flags, expected) in [
            (c"cuGetProcAddress", 11030, 0, "cuGetProcAddress"),
            (c"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"),
            (c"cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset"),
            (c"cuCtxCreate", 12040, 0, "cuCtxCreate_v3"),
            (c"cuMemFreeAsync", 13000, 1, "cuMemFreeAsync"),
            (c"cuMemFreeAsync", 13000, 2, "cuMemFreeAsync_ptsz"),
            (c"cuMemAlloc", 13000, 2, "cuMemAlloc_v2"),
        ] {
            assert_eq!(look_up(name, version, flags), (symbol(expected), 0), "{expected}");
        }
        assert_eq!([look_up(c"", 0, 0), look_up(c"cuCtxWaitEvent", 12000, 0)], [(0, 1), (0, 2)]);
        assert_eq!(status!(cuGetProcAddress(c"cuNothing".as_ptr(), [0u64].as_mut_ptr(), 11030, 0)), 500);
    });
}

#[test]
fn an_old_driver_lacks_newer_calls() {
    on_device(&[("VERSION", "12000"), ("DLSYM_IN_INIT", "1")], || {
        assert_eq!(get!(cuDriverGetVersion()), 12000);
        assert_eq!(look_up(c"cuCtxRecordEvent", 12000, 0), (0, 1));
        assert_eq!(status!(cuCtxRecordEvent(0, get!(cuEventCreate(0)))), 801);
        expect_violation("cuCtxRecordEvent does not exist");
    });
}

#[test]
fn without_a_device_nothing_starts() {
    isolated(&[("DEVICES", "0")], || {
        assert_eq!([status!(cuInit(0)), status!(cuCtxSynchronize())], [100, 3]);
        let mut name = 0u64;
        ok!(cuGetErrorName(100, &raw mut name));
        assert_eq!(text(name), "CUDA_ERROR_NO_DEVICE");
    });
}

#[test]
fn a_bad_setting_is_named_and_stops_the_start() {
    let Some(output) = in_child(&[("MEMORY", "lots")]) else { return assert_eq!(status!(cuInit(0)), 1) };
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("CUDAPOOL_SIM_MEMORY is \"lots\""));
}

#[test]
fn a_reset_keeps_the_handle_and_mapped_memory() {
    on_device(&[], || {
        let context_id = || {
            let mut id = 0u64;
            (status!(cuCtxGetId(0, &raw mut id)), id)
        };
        let (context, (_, id)) = (get!(cuCtxGetCurrent()), context_id());
        let mapped = get!(cuMemAddressReserve(4 * MIB, 0, 0, 0));
        map(mapped, 2 * MIB, new_chunk(2 * MIB));
        ok!(cuMemsetD8_v2(mapped, 7, 1));
        let before = resources();
        let (block, spare) = (get!(cuMemAlloc_v2(1)), new_chunk(2 * MIB));
        map(mapped + 2 * MIB, 2 * MIB, spare);
        ok!(cuMemRelease(spare));
        get!(cuMemAllocHost_v2(1));
        recorded_event(new_stream());
        assert_ne!(resources(), before);

        ok!(cuDevicePrimaryCtxReset(0));
        assert_eq!((context_id().0, get!(cuCtxGetDevice())), (709, 0));
        ok!(cuMemUnmap(mapped + 2 * MIB, 2 * MIB));
        assert_eq!(get!(cuDevicePrimaryCtxRetain(0)), context);
        assert!(context_id().1 > id);
        assert_eq!((resources(), status!(cuMemFree_v2(block)), download(mapped, 1)), (before, 1, vec![7]));
    });
}

#[test]
fn streams_and_pointers_answer_without_a_context() {
    on_device(&[], || {
        const BUFFER_ID: u64 = 7;
        let (context, stream, block) = (get!(cuCtxGetCurrent()), new_stream(), get!(cuMemAlloc_v2(1)));
        let (id, mut answer) = (stream_id(stream), 0u64);
        ok!(cuCtxSetCurrent(0));
        assert_eq!(status!(cuCtxGetId(0, &raw mut answer)), 201);
        ok!(cuStreamIsCapturing(stream, &raw mut answer));
        ok!(cuStreamGetCtx(stream, &raw mut answer));
        assert_eq!((answer, stream_id(stream)), (context, id));
        assert_ne!(get!(cuPointerGetAttribute(BUFFER_ID, block)), 0);
    });
}

#[test]
fn an_idle_contexts_event_is_ready_at_once() {
    on_device(&[], || {
        let event = get!(cuEventCreate(2));
        pause();
        ok!(cuCtxRecordEvent(get!(cuCtxGetCurrent()), event));
        ok!(cuEventQuery(event));
    });
}

#[test]
fn created_contexts_stack() {
    on_device(&[("DEVICES", "2")], || {
        let (primary, created) = (get!(cuCtxGetCurrent()), get!(cuCtxCreate_v4(0, 0, 1)));
        assert_eq!([get!(cuCtxGetCurrent()), get!(cuCtxGetDevice())], [created, 1]);
        ok!(cuCtxDestroy_v2(created));
        assert_eq!(get!(cuCtxPopCurrent_v2()), primary);
        assert_eq!([status!(cuCtxSynchronize()), status!(cuCtxPushCurrent_v2(created))], [201, 709]);
        expect_violation("context handle");
    });
}

#[test]
fn a_forked_child_has_no_driver() {
    on_device(&[], || {
        let mut outcome = 0;
        // SAFETY: no other thread is at work, and the child leaves by _exit.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(status!(cuInit(0)) * 10 + status!(cuCtxSynchronize())),
                child => libc::waitpid(child, &mut outcome, 0),
            }
        };
        assert_eq!(libc::WEXITSTATUS(outcome), 33);
        ok!(cuCtxSynchronize());
    });
}
