//! Streams, events, and when their work runs.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use crate::support::*;

#[test]
fn handles_are_reused_and_ids_are_not() {
    on_device(&[], || {
        let stream = new_stream();
        let id = stream_id(stream);
        ok!(cuStreamDestroy_v2(stream));
        assert_eq!(status!(cuStreamQuery(stream)), 400);
        expect_violation("destroyed");
        assert_eq!(new_stream(), stream);
        assert_ne!(stream_id(stream), id);
    });
}

#[test]
fn each_thread_has_its_own_default_stream() {
    on_device(&[], || {
        let mut by_name = 0u64;
        ok!(cuStreamGetId_ptsz(0, &raw mut by_name));
        assert_eq!(by_name, stream_id(PER_THREAD));
        assert_ne!(by_name, stream_id(0));
        assert_ne!(by_name, on_other_thread(|| stream_id(PER_THREAD)));
        assert_eq!(stream_id(0), on_other_thread(|| stream_id(1)));
    });
}

#[test]
fn a_pause_holds_all_work_that_nothing_waits_for() {
    on_device(&[], || {
        let [first, second, idle] = [new_stream(), new_stream(), new_stream()];
        let block = get!(cuMemAlloc_v2(1024));
        pause();
        write_on(first, block);
        write_on(idle, block + 512);
        ok!(cuStreamWaitEvent(second, recorded_event(first), 0));
        assert_eq!(status!(cuStreamQuery(second)), NOT_READY);
        ok!(cuStreamSynchronize(second));
        assert_eq!([status!(cuStreamQuery(first)), status!(cuStreamQuery(idle))], [0, NOT_READY]);
        resume();
        ok!(cuStreamQuery(idle));
    });
}

#[test]
fn a_free_waits_for_a_gate_and_blocks_no_other_call() {
    on_device(&[], || {
        let (stream, block) = (new_stream(), get!(cuMemAlloc_v2(4)));
        let flag = gate(stream);
        let event = recorded_event(stream);
        let freeing = std::thread::spawn(move || on_other_thread(|| status!(cuMemFree_v2(block))));
        eventually(|| status!(cuMemGetAddressRange_v2(0, 0, block)) != 0);
        assert_eq!(status!(cuEventQuery(event)), NOT_READY);
        assert!(!freeing.is_finished());
        flag.store(1, SeqCst);
        assert_eq!(freeing.join().unwrap(), 0);
    });
}

#[test]
fn a_host_function_runs_in_order_and_may_not_use_a_context() {
    static SEEN: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn function(stream: u64) {
        stream_id(stream);
        assert_eq!([status!(cuStreamQuery(0)), status!(cuMemFreeAsync(0, stream))], [800; 2]);
        SEEN.store(status!(cuCtxSynchronize()), SeqCst);
    }
    on_device(&[], || {
        let stream = new_stream();
        let flag = gate(stream);
        ok!(cuLaunchHostFunc(stream, function as *const (), stream));
        assert_eq!((status!(cuStreamQuery(stream)), SEEN.load(SeqCst)), (NOT_READY, -1));
        flag.store(1, SeqCst);
        eventually(|| SEEN.load(SeqCst) == 800);
        ok!(cuStreamSynchronize(stream));
    });
}

#[test]
fn an_async_copy_reads_pageable_memory_at_once() {
    on_device(&[], || {
        let (block, mut bytes) = (get!(cuMemAlloc_v2(3)), [1u8, 2, 3]);
        pause();
        ok!(cuMemcpyHtoDAsync_v2(block, bytes.as_ptr(), 3, 0));
        bytes.fill(0);
        assert_eq!(download(block, 3), [1, 2, 3]);
    });
}
