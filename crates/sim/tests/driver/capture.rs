//! Capture, graphs and user objects.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

/// Captures what `body` does. Gives its result, the status of ending the capture, and the graph.
fn capture<T>(stream: u64, mode: u32, body: impl FnOnce() -> T) -> (T, i32, u64) {
    ok!(cuStreamBeginCapture_v2(stream, mode));
    let (result, mut graph) = (body(), 0u64);
    (result, status!(cuStreamEndCapture(stream, &raw mut graph)), graph)
}

fn allocate_and_free(mut thread_mode: u32) -> i32 {
    let mut block = 0u64;
    ok!(cuThreadExchangeStreamCaptureMode(&raw mut thread_mode));
    let code = status!(cuMemAlloc_v2(&raw mut block, 1)).max(status!(cuMemFree_v2(block)));
    ok!(cuThreadExchangeStreamCaptureMode(&raw mut thread_mode));
    code
}

#[test]
fn calls_break_a_capture_where_the_real_driver_does() {
    on_device(&[], || {
        let (stream, other, event) = (get!(cuStreamCreate(0)), new_stream(), get!(cuEventCreate(0)));
        let cases: [(u32, i32, &dyn Fn() -> i32); 13] = [
            (RELAXED, 900, &|| on_other_thread(|| status!(cuCtxSynchronize()))),
            (RELAXED, 900, &|| on_other_thread(|| status!(cuCtxRecordEvent(0, event)))),
            (RELAXED, 900, &|| status!(cuStreamGetId(stream, [0u64].as_mut_ptr()))),
            (RELAXED, 906, &|| status!(cuEventRecord(event, 0))),
            (GLOBAL, 900, &|| status!(cuEventQuery(event))),
            (THREAD_LOCAL, 900, &|| allocate_and_free(GLOBAL)),
            (GLOBAL, 900, &|| on_other_thread(|| allocate_and_free(GLOBAL))),
            (RELAXED, 0, &|| allocate_and_free(GLOBAL)),
            (GLOBAL, 0, &|| allocate_and_free(RELAXED)),
            (GLOBAL, 0, &|| on_other_thread(|| allocate_and_free(RELAXED))),
            (THREAD_LOCAL, 0, &|| on_other_thread(|| allocate_and_free(GLOBAL))),
            (GLOBAL, 0, &|| status!(cuMemRelease(new_chunk(2 * MIB)))),
            (GLOBAL, 0, &|| status!(cuEventRecord(event, other)) + status!(cuStreamGetId(other, [0u64].as_mut_ptr()))),
        ];
        for (index, (mode, expected, body)) in cases.into_iter().enumerate() {
            let (code, end, graph) = capture(stream, mode, body);
            let survives = expected == 0;
            assert_eq!((code, end, graph != 0), (expected, if survives { 0 } else { 901 }, survives), "case {index}");
        }
    });
}

#[test]
fn a_graph_runs_at_each_launch_and_its_branches_are_checked() {
    on_device(&[], || {
        let (stream, side, block) = (new_stream(), new_stream(), get!(cuMemAlloc_v2(2)));
        let forked = |side_offset: u64, joins: bool| {
            capture(stream, GLOBAL, || {
                ok!(cuMemsetD8Async(block, 1, 2, stream));
                ok!(cuStreamWaitEvent(side, recorded_event(stream), 0));
                ok!(cuMemsetD8Async(block, 2, 1, stream));
                ok!(cuMemsetD8Async(block + side_offset, 3, 1, side));
                if joins {
                    ok!(cuStreamWaitEvent(stream, recorded_event(side), 0));
                }
            })
        };
        assert_eq!(forked(1, false).1, 904);
        let [sound, racy] = [1, 0].map(|offset| get!(cuGraphInstantiateWithFlags(forked(offset, true).2, 0)));
        assert_ne!(download(block, 2), [2, 3]);
        ok!(cuGraphLaunch(sound, stream));
        ok!(cuGraphLaunch(sound, side));
        ok!(cuStreamSynchronize(side));
        assert_eq!(download(block, 2), [2, 3]);
        ok!(cuGraphLaunch(racy, stream));
        expect_violation("not ordered");
        ok!(cuMemFree_v2(block));
        assert_eq!(status!(cuGraphLaunch(sound, stream)), 1);
        assert!(text(call("cudapool_sim_last_violation", &[])).contains("nothing is mapped"));
        call("cudapool_sim_reset_violations", &[]);
    });
}

#[test]
fn a_user_object_outlives_the_last_launch() {
    static DESTROYED: AtomicBool = AtomicBool::new(false);
    extern "C" fn destroy(_: usize) {
        DESTROYED.store(true, SeqCst);
    }
    on_device(&[], || {
        let (stream, block) = (new_stream(), get!(cuMemAlloc_v2(512)));
        let (object, _, graph) = capture(stream, GLOBAL, || {
            let (mut state, mut graph) = (0u32, 0u64);
            ok!(cuStreamGetCaptureInfo_v2(stream, &raw mut state, 0, &raw mut graph));
            let object = get!(cuUserObjectCreate(0, destroy as *const (), 1, 1));
            ok!(cuGraphRetainUserObject(graph, object, 1, 1));
            write_on(stream, block);
            object
        });
        let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
        pause();
        ok!(cuGraphLaunch(executable, stream));
        ok!(cuGraphDestroy(graph));
        ok!(cuGraphExecDestroy(executable));
        ok!(cuUserObjectRetain(object, 1));
        ok!(cuUserObjectRelease(object, 1));
        assert!(!DESTROYED.load(SeqCst));
        resume();
        eventually(|| DESTROYED.load(SeqCst));
        // The destructor proves that the launch has finished.
        write_on(new_stream(), block);
    });
}

#[test]
fn a_capture_can_fill_the_programs_own_graph() {
    on_device(&[], || {
        let (stream, graph, block) = (new_stream(), get!(cuGraphCreate(0)), get!(cuMemAlloc_v2(1)));
        ok!(cuStreamBeginCaptureToGraph(stream, graph, 0, 0, 0, GLOBAL));
        ok!(cuMemsetD8Async(block, 4, 1, stream));
        ok!(cuStreamEndCapture(stream, 0));
        ok!(cuGraphLaunch(get!(cuGraphInstantiateWithFlags(graph, 0)), 0));
        assert_eq!(download(block, 1), [4]);
    });
}

#[test]
fn a_graphs_own_allocation_lasts_as_long_as_the_graph() {
    on_device(&[], || {
        let stream = new_stream();
        let before = resources();
        let (_, _, graph) = capture(stream, GLOBAL, || ok!(cuMemFreeAsync(get!(cuMemAllocAsync(MIB, stream)), stream)));
        let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
        ok!(cuGraphDestroy(graph));
        ok!(cuGraphLaunch(executable, stream));
        ok!(cuGraphExecDestroy(executable));
        eventually(|| resources() == before);
    });
}

#[test]
fn even_a_free_of_null_or_a_call_on_another_stream_breaks_a_capture() {
    on_device(&[], || {
        let (stream, other, block) = (new_stream(), new_stream(), get!(cuMemAlloc_v2(1)));
        let calls: [&dyn Fn() -> i32; 5] = [
            &|| status!(cuMemFree_v2(0)),
            &|| status!(cuMemFreeHost(0)),
            &|| status!(cuMemFreeAsync(block, other)),
            &|| status!(cuMemAllocAsync([0u64].as_mut_ptr(), 1, other)),
            &|| status!(cuPointerSetAttribute([1u32].as_ptr(), 6, block)),
        ];
        for call in calls {
            ok!(cuStreamBeginCapture_v2(stream, 0));
            assert_eq!([call(), status!(cuStreamEndCapture(stream, [0u64].as_mut_ptr()))], [900, 901]);
        }
    });
}
