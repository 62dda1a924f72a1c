//! The order checker.

use crate::support::*;

/// Caches one block, and gives it to whichever stream asks next.
struct ToyPool {
    block: u64,
    freed: u64,
    waits_for_last_user: bool,
}

impl ToyPool {
    fn allocate(&self, stream: u64) -> u64 {
        if self.waits_for_last_user {
            ok!(cuStreamWaitEvent(stream, self.freed, 0));
        }
        self.block
    }

    fn free(&self, stream: u64) {
        ok!(cuEventRecord(self.freed, stream));
    }
}

fn use_on_two_streams(waits_for_last_user: bool) {
    let pool = ToyPool { block: get!(cuMemAlloc_v2(MIB)), freed: get!(cuEventCreate(0)), waits_for_last_user };
    for stream in [new_stream(), new_stream()] {
        write_on(stream, pool.allocate(stream));
        pool.free(stream);
    }
}

#[test]
fn a_pool_that_reuses_too_early_fails_its_process() {
    let Some(output) = in_child(&[]) else {
        use_device(0);
        return use_on_two_streams(false);
    };
    assert_eq!(output.status.code(), Some(86));
    assert!(String::from_utf8_lossy(&output.stderr).contains("is not ordered after the kernel"));
}

#[test]
fn a_pool_that_waits_passes() {
    on_device(&[], || use_on_two_streams(true));
}

#[test]
fn each_way_of_ordering_counts() {
    on_device(&[], || {
        let ways: [fn(u64, u64); 7] = [
            |first, _| ok!(cuStreamSynchronize(first)),
            |first, _| ok!(cuStreamQuery(first)),
            |first, _| ok!(cuEventQuery(recorded_event(first))),
            |_, _| ok!(cuCtxSynchronize()),
            |_, _| ok!(cuMemFree_v2(get!(cuMemAlloc_v2(1)))),
            |first, second| {
                let between = new_stream();
                ok!(cuStreamWaitEvent(between, recorded_event(first), 0));
                ok!(cuStreamWaitEvent(second, recorded_event(between), 0));
            },
            |first, _| {
                let event = get!(cuEventCreate(2));
                ok!(cuStreamDestroy_v2(first));
                ok!(cuCtxRecordEvent(0, event));
                ok!(cuCtxWaitEvent(0, event));
            },
        ];
        for order in ways {
            let (block, first, second) = (get!(cuMemAlloc_v2(512)), new_stream(), new_stream());
            write_on(first, block);
            order(first, second);
            write_on(second, block);
        }
    });
}

#[test]
fn an_event_recorded_too_soon_orders_nothing() {
    on_device(&[], || {
        let (block, first, second) = (get!(cuMemAlloc_v2(512)), new_stream(), new_stream());
        let early = recorded_event(first);
        write_on(first, block);
        ok!(cuEventSynchronize(early));
        ok!(cuStreamWaitEvent(second, early, 0));
        write_on(second, block);
        expect_violation("not ordered");
    });
}

#[test]
fn only_shared_bytes_with_a_write_clash() {
    on_device(&[], || {
        let (block, first, second) = (get!(cuMemAlloc_v2(4096)), new_stream(), new_stream());
        write_on(first, block);
        write_on(second, block + 512);
        ok!(cudapool_sim_launch(first, block + 1024, 1024, READ));
        ok!(cudapool_sim_launch(second, block + 1024, 1024, READ));
        write_on(second, block + 2047);
        expect_violation("writes 1 bytes");
    });
}

#[test]
fn the_legacy_stream_orders_blocking_streams_only() {
    on_device(&[], || {
        let block = get!(cuMemAlloc_v2(512));
        for stream in [get!(cuStreamCreate(0)), 0, PER_THREAD, 0] {
            write_on(stream, block);
        }
        write_on(new_stream(), block);
        expect_violation("not ordered");
    });
}

#[test]
fn aliases_share_their_history_but_not_their_users() {
    on_device(&[], || {
        let (old, chunk) = (get!(cuMemAddressReserve(4 * MIB, 0, 0, 0)), new_chunk(2 * MIB));
        let (new, first, second) = (old + 2 * MIB, new_stream(), new_stream());
        map(old, 2 * MIB, chunk);
        map(new, 2 * MIB, chunk);
        write_on(first, old);
        write_on(second, new);
        expect_violation("not ordered");
        ok!(cuStreamSynchronize(first));
        ok!(cuMemUnmap(old, 2 * MIB));
        ok!(cuMemUnmap(new, 2 * MIB));
        expect_violation("cuMemUnmap");
    });
}

#[test]
fn memory_that_is_not_there_is_reported() {
    on_device(&[("DEVICES", "2")], || {
        let (owner, block) = (use_device(0), get!(cuMemAlloc_v2(512)));
        assert_eq!(status!(cuMemsetD8_v2(block, 0, 513)), 1);
        expect_violation("past the end");
        use_device(1);
        assert_eq!(status!(cudapool_sim_launch(0, block, 1, READ)), 1);
        expect_violation("cannot reach");
        assert_eq!(status!(cuPointerGetAttribute([0u64].as_mut_ptr(), 3, block)), 1);
        ok!(cuCtxEnablePeerAccess(owner, 0));
        assert_eq!(get!(cuPointerGetAttribute(3, block)), block);
        pause();
        write_on(0, block);
        ok!(cuMemFree_v2(block));
        assert_eq!(status!(cudapool_sim_launch(0, block, 1, READ)), 1);
        expect_violation("nothing is mapped");
    });
}

#[test]
fn a_stream_ordered_free_must_follow_all_users() {
    on_device(&[], || {
        let (first, second) = (new_stream(), new_stream());
        ok!(cuMemFreeAsync(get!(cuMemAllocAsync(512, first)), first));
        ok!(cuMemFreeAsync(get!(cuMemAllocAsync(512, first)), second));
        expect_violation("cuMemFreeAsync");
    });
}

#[test]
fn the_host_must_wait_before_it_touches_pinned_memory() {
    on_device(&[], || {
        let (block, stream) = (get!(cuMemAllocHost_v2(512)), new_stream());
        write_on(stream, block);
        ok!(cudapool_sim_host_access(block, 512, READ));
        expect_violation("the host reads");
        ok!(cuStreamSynchronize(stream));
        ok!(cudapool_sim_host_access(block, 512, READ));
    });
}

#[test]
fn streams_that_come_and_go_take_no_memory() {
    on_device(&[], || {
        let (block, event) = (get!(cuMemAlloc_v2(512)), get!(cuEventCreate(2)));
        let churn = |rounds| {
            for _ in 0..rounds {
                let stream = new_stream();
                ok!(cudapool_sim_launch(stream, block, 512, READ));
                ok!(cuEventRecord(event, stream));
                ok!(cuStreamDestroy_v2(stream));
            }
            resident_bytes()
        };
        let warm = churn(600);
        assert!(churn(4000) < warm + MIB / 2);
    });
}
