//! Green contexts, and which calls wait for which context. The expected answers are an H100's.

use crate::support::*;

const RELAXED: u64 = 2;

fn new_green_context() -> u64 {
    let [mut whole, mut part] = [[0u64; 18]; 2];
    ok!(cuDeviceGetDevResource(0, whole.as_mut_ptr(), 1));
    ok!(cuDevSmResourceSplitByCount(part.as_mut_ptr(), [1u32].as_mut_ptr(), whole.as_ptr(), 0, 0, 16));
    get!(cuCtxFromGreenCtx(get!(cuGreenCtxCreate(get!(cuDevResourceGenerateDesc(part.as_ptr(), 1)), 0, 1))))
}

fn within<T>(context: u64, body: impl FnOnce() -> T) -> T {
    ok!(cuCtxPushCurrent_v2(context));
    let result = body();
    get!(cuCtxPopCurrent_v2());
    result
}

fn new_context() -> u64 {
    get!(cuCtxCreate_v2(0, 0));
    get!(cuCtxPopCurrent_v2())
}

/// Which of the contexts' pending work `call` waits for.
fn waits_for<const COUNT: usize>(contexts: [u64; COUNT], call: impl FnOnce()) -> [bool; COUNT] {
    let work = contexts.map(|context| within(context, || (new_stream(), get!(cuMemAlloc_v2(512)))));
    pause();
    work.iter().for_each(|(stream, block)| write_on(*stream, *block));
    call();
    let waited = work.map(|(stream, _)| status!(cuStreamQuery(stream)) == 0);
    resume();
    waited
}

fn is_primary_active() -> bool {
    let mut active = 0u32;
    ok!(cuDevicePrimaryCtxGetState(0, [0u32].as_mut_ptr(), &raw mut active));
    active == 1
}

#[test]
fn a_free_waits_for_the_owner_alone() {
    on_device(&[], || {
        let (owner, other) = (get!(cuCtxGetCurrent()), new_context());
        let (device, managed) = (get!(cuMemAlloc_v2(1)), get!(cuMemAllocManaged(1, 1)));
        let [portable, pinned] = [1, 0].map(|flags| get!(cuMemHostAlloc(1, flags)));
        ok!(cuCtxSetCurrent(other));
        assert_eq!(waits_for([owner, other], || ok!(cuMemFree_v2(device))), [true, false]);
        assert_eq!(waits_for([owner, other], || ok!(cuMemFreeHost(portable))), [true, false]);
        ok!(cuCtxSetCurrent(0));
        assert_eq!(waits_for([owner, other], || ok!(cuMemFree_v2(managed))), [true, false]);
        assert_eq!(waits_for([owner, other], || ok!(cuMemFreeHost(pinned))), [true, false]);
    });
}

#[test]
fn freeing_pinned_memory_under_another_context_is_a_violation() {
    on_device(&[], || {
        let block = get!(cuMemHostAlloc(512, 1));
        within(new_context(), || write_on(new_stream(), block));
        ok!(cuMemFreeHost(block));
        expect_violation("cuMemFreeHost");
    });
}

#[test]
fn the_primary_context_covers_its_green_ones() {
    on_device(&[], || {
        let all @ [_, green, _] = [get!(cuCtxGetCurrent()), new_green_context(), new_green_context()];
        assert_eq!(waits_for(all, || ok!(cuCtxSynchronize())), [true; 3]);
        ok!(cuCtxSetCurrent(green));
        assert_eq!(waits_for(all, || ok!(cuCtxSynchronize())), [false, true, false]);
        assert_eq!(waits_for(all, || ok!(cuMemFree_v2(get!(cuMemAlloc_v2(1))))), [true; 3]);
    });
}

#[test]
fn the_primary_contexts_wait_holds_up_a_green_stream_and_spares_its_capture() {
    on_device(&[], || {
        let (earlier, block) = (new_stream(), get!(cuMemAlloc_v2(512)));
        let later = get!(cuGreenCtxStreamCreate(new_green_context(), 1, 0));
        write_on(earlier, block);
        ok!(cuCtxWaitEvent(0, recorded_event(earlier)));
        write_on(later, block);
        ok!(cuStreamBeginCapture_v2(later, RELAXED));
        ok!(cuCtxSynchronize());
        ok!(cuStreamEndCapture(later, [0u64].as_mut_ptr()));
    });
}

#[test]
fn a_green_context_owns_only_its_streams() {
    on_device(&[], || {
        let (primary, green) = (get!(cuCtxGetCurrent()), new_green_context());
        let (block, stream, event) = within(green, || {
            let mut answers = [0u64; 2];
            ok!(cuStreamGetCtx_v2(0, &raw mut answers[0], &raw mut answers[1]));
            assert_eq!((answers, status!(cuStreamQuery(PER_THREAD))), ([primary, green], 400));
            (get!(cuMemAlloc_v2(1)), new_stream(), recorded_event(0))
        });
        assert_eq!((get!(cuPointerGetAttribute(1, block)), status!(cuCtxDestroy_v2(green))), (primary, 201));
        assert_eq!(waits_for([primary], || ok!(cuGreenCtxDestroy(green))), [false]);
        ok!(cuEventRecord(event, 0));
        ok!(cuMemFree_v2(block));
        assert_eq!(status!(cuStreamQuery(stream)), 709);
        expect_violation("stream handle");
        assert_eq!(status!(cuCtxGetId(green, [0u64].as_mut_ptr())), 709);
        expect_violation("context handle");
    });
}

#[test]
fn a_green_context_keeps_the_primary_one_alive() {
    on_device(&[], || {
        let green = new_green_context();
        assert_eq!(status!(cuDevicePrimaryCtxReset_v2(0)), 800);
        ok!(cuDevicePrimaryCtxRelease_v2(0));
        assert!(is_primary_active());
        ok!(cuGreenCtxDestroy(green));
        assert!(!is_primary_active());
    });
}

#[test]
fn the_default_pool_grants_a_peer_access() {
    on_device(&[("DEVICES", "2")], || {
        let (block, pool) = (get!(cuMemAllocAsync(512, 0)), get!(cuDeviceGetDefaultMemPool(0)));
        ok!(cuCtxSynchronize());
        use_device(1);
        assert_eq!(status!(cudapool_sim_launch(0, block, 1, READ)), 1);
        expect_violation("cannot reach");
        assert_eq!(status!(cuMemPoolSetAccess(pool, [1u32, 0, 0].as_ptr(), 1)), 101);
        ok!(cuMemPoolSetAccess(pool, [1u32, 1, 3].as_ptr(), 1));
        write_on(0, block);
    });
}
