//! Capture, graphs and user objects.

use std::sync::atomic::Ordering::SeqCst;

use crate::capture::{ANY_CAPTURE, Mode};
use crate::context::device;
use crate::driver::{Handle, lock, new_handle};
use crate::export::exports;
use crate::graph::{Destructor, Executable, Graph};
use crate::order::{Clock, HostCall};
use crate::status::{Error, Out, Status, ensure, need, put, put_optional, put_with, valid};
use crate::stream::{Stream, StreamHandle};
use crate::thread::THREAD;

/// `CUstreamCaptureStatus`.
const NOT_CAPTURING: u32 = 0;
const ACTIVE: u32 = 1;
const INVALIDATED: u32 = 2;

/// `CUgraphMem_attribute`.
const RESERVED_NOW: u32 = 2;

const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE_REFERENCES: u32 = 1;

/// `CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD`.
const UPLOAD: u64 = 2;

/// The inputs with which `CUDA_GRAPH_INSTANTIATE_PARAMS` begins.
#[repr(C)]
struct Instantiation {
    flags: u64,
    upload_stream: StreamHandle,
}

fn capture_info(stream: StreamHandle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>) -> Status {
    let stream = Stream::from_handle(stream)?;
    if !ANY_CAPTURE.load(SeqCst) {
        return put(status, NOT_CAPTURING);
    }
    match lock().captures.status_of(stream)? {
        None => put(status, NOT_CAPTURING),
        Some(capture) if capture.invalidated => put(status, INVALIDATED),
        Some(capture) => {
            put_optional(id, capture.id);
            put_optional(graph, capture.graph);
            put(status, ACTIVE)
        }
    }
}

fn instantiate(graph: Handle) -> Status<Handle> {
    let mut driver = lock();
    ensure(!driver.captures.holds_graph(graph), Error::STREAM_CAPTURE_UNSUPPORTED)?;
    let (handle, graph) = (new_handle(), driver.graphs.get(graph)?.clone());
    driver.graphs.executables.insert(handle, Executable { graph, last_launch: Clock::default() });
    Ok(handle)
}

fn valid_count(count: u32) -> Status {
    valid((1..=i32::MAX as u32).contains(&count))
}

exports!(
    #[export(10000, per_thread = cuStreamBeginCapture_ptsz)]
    fn cuStreamBeginCapture(stream: StreamHandle) -> Status {
        lock().begin_capture(Stream::from_handle(stream)?, Mode::Global, None)
    }

    #[export(10010, per_thread = cuStreamBeginCapture_v2_ptsz)]
    fn cuStreamBeginCapture_v2(stream: StreamHandle, mode: u32) -> Status {
        lock().begin_capture(Stream::from_handle(stream)?, Mode::from_number(mode)?, None)
    }

    #[export(12030, per_thread = cuStreamBeginCaptureToGraph_ptsz)]
    fn cuStreamBeginCaptureToGraph(
        stream: StreamHandle,
        graph: Handle,
        _nodes: usize,
        _edges: usize,
        node_count: usize,
        mode: u32,
    ) -> Status {
        let mut driver = lock();
        ensure(node_count == 0 && driver.graphs.get(graph)?.nodes.is_empty(), Error::NOT_SUPPORTED)?;
        driver.begin_capture(Stream::from_handle(stream)?, Mode::from_number(mode)?, Some(graph))
    }

    #[export(10000, per_thread = cuStreamEndCapture_ptsz)]
    fn cuStreamEndCapture(stream: StreamHandle, out: Out<Handle>) -> Status {
        let graph = lock().end_capture(Stream::from_handle(stream)?);
        put_optional(out, graph.unwrap_or(0));
        graph.map(drop)
    }

    #[export(10010, needs = Handles)]
    fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) -> Status {
        let mode = need(mode)?;
        let new = Mode::from_number(*mode)?;
        *mode = THREAD.with(|thread| thread.capture_mode.replace(new)) as u32;
        Ok(())
    }

    #[export(10000, per_thread = cuStreamIsCapturing_ptsz, needs = Handles)]
    fn cuStreamIsCapturing(stream: StreamHandle, status: Out<u32>) -> Status {
        capture_info(stream, status, None, None)
    }

    #[export(10010, per_thread = cuStreamGetCaptureInfo_ptsz)]
    fn cuStreamGetCaptureInfo(stream: StreamHandle, status: Out<u32>, id: Out<u64>) -> Status {
        capture_info(stream, status, id, None)
    }

    #[export(11030, per_thread = cuStreamGetCaptureInfo_v2_ptsz)]
    fn cuStreamGetCaptureInfo_v2(
        stream: StreamHandle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        nodes: Out<usize>,
        node_count: Out<usize>,
    ) -> Status {
        // Nodes have no handles here.
        [nodes, node_count].into_iter().for_each(|out| put_optional(out, 0));
        capture_info(stream, status, id, graph)
    }

    #[export(12030, per_thread = cuStreamGetCaptureInfo_v3_ptsz)]
    fn cuStreamGetCaptureInfo_v3(
        stream: StreamHandle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        nodes: Out<usize>,
        edges: Out<usize>,
        node_count: Out<usize>,
    ) -> Status {
        [nodes, edges, node_count].into_iter().for_each(|out| put_optional(out, 0));
        capture_info(stream, status, id, graph)
    }

    #[export(10000)]
    fn cuGraphCreate(out: Out<Handle>, flags: u32) -> Status {
        valid(flags == 0)?;
        put_with(out, || Ok(lock().graphs.add(Graph::default())))
    }

    #[export(10000)]
    fn cuGraphClone(out: Out<Handle>, original: Handle) -> Status {
        let graphs = &mut lock().graphs;
        put_with(out, || graphs.get(original).cloned().map(|clone| graphs.add(clone)))
    }

    #[export(10000)]
    fn cuGraphDestroy(graph: Handle) -> Status {
        let mut driver = lock();
        ensure(!driver.captures.holds_graph(graph), Error::ILLEGAL_STATE)?;
        need(driver.graphs.graphs.remove(&graph)).map(drop)
    }

    #[export(11000)]
    fn cuGraphInstantiate_v2(
        out: Out<Handle>,
        graph: Handle,
        _bad_node: usize,
        _log: usize,
        _log_size: usize,
    ) -> Status {
        put_with(out, || instantiate(graph))
    }

    #[export(11040)]
    fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, _flags: u64) -> Status {
        put_with(out, || instantiate(graph))
    }

    #[export(12000, per_thread = cuGraphInstantiateWithParams_ptsz)]
    fn cuGraphInstantiateWithParams(out: Out<Handle>, graph: Handle, parameters: Option<&Instantiation>) -> Status {
        let &Instantiation { flags, upload_stream } = need(parameters)?;
        let stream = (flags & UPLOAD != 0).then(|| Stream::from_handle(upload_stream)).transpose()?;
        put_with(out, || {
            let executable = instantiate(graph)?;
            stream.map_or(Ok(()), |stream| lock().upload(executable, stream)).and(Ok(executable))
        })
    }

    #[export(10000, per_thread = cuGraphLaunch_ptsz)]
    fn cuGraphLaunch(executable: Handle, stream: StreamHandle) -> Status {
        let (stream, mut driver) = (Stream::from_handle(stream)?, lock());
        driver.captures.check_stream_call(stream)?;
        driver.captures.joined_by(stream)?;
        driver.launch(executable, stream)
    }

    #[export(11010, per_thread = cuGraphUpload_ptsz)]
    fn cuGraphUpload(executable: Handle, stream: StreamHandle) -> Status {
        let stream = Stream::from_handle(stream)?;
        lock().upload(executable, stream)
    }

    #[export(11040)]
    fn cuDeviceGetGraphMemAttribute(number: i32, which: u32, out: Out<u64>) -> Status {
        ensure(which == RESERVED_NOW, Error::NOT_SUPPORTED)?;
        put(out, lock().graphs.reserved[device(number)?])
    }

    #[export(11040)]
    fn cuDeviceGraphMemTrim(number: i32) -> Status {
        device(number).map(|device| lock().graphs.reserved[device] = 0)
    }

    #[export(10000)]
    fn cuGraphExecDestroy(executable: Handle) -> Status {
        need(lock().graphs.executables.remove(&executable)).map(drop)
    }

    #[export(11030)]
    fn cuUserObjectCreate(
        out: Out<Handle>,
        argument: usize,
        destructor: Option<extern "C" fn(usize)>,
        count: u32,
        flags: u32,
    ) -> Status {
        valid_count(count).and(valid(flags == NO_DESTRUCTOR_SYNC))?;
        let destructor = Destructor::Call(HostCall::Function(need(destructor)?, argument));
        put_with(out, || {
            let graphs = &mut lock().graphs;
            let object = graphs.create_object(destructor);
            let handle = object.handle();
            graphs.user_references.add(object, count);
            Ok(handle)
        })
    }

    #[export(11030)]
    fn cuUserObjectRetain(handle: Handle, count: u32) -> Status {
        valid_count(count)?;
        let graphs = &mut lock().graphs;
        graphs.object(handle).map(|object| graphs.user_references.add(object, count))
    }

    #[export(11030)]
    fn cuUserObjectRelease(handle: Handle, count: u32) -> Status {
        valid_count(count)?;
        lock().graphs.user_references.remove(handle, count)
    }

    #[export(11030)]
    fn cuGraphRetainUserObject(graph: Handle, handle: Handle, count: u32, flags: u32) -> Status {
        valid_count(count).and(valid(flags <= MOVE_REFERENCES))?;
        let graphs = &mut lock().graphs;
        let object = graphs.object(handle)?;
        graphs.get(graph)?;
        if flags == MOVE_REFERENCES {
            graphs.user_references.remove(handle, count)?;
        }
        graphs.get(graph).map(|graph| graph.objects.add(object, count))
    }

    #[export(11030)]
    fn cuGraphReleaseUserObject(graph: Handle, handle: Handle, count: u32) -> Status {
        valid_count(count)?;
        lock().graphs.get(graph)?.objects.remove(handle, count)
    }
);
