//! Graphs, their launches, and the user objects that they keep alive.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::command::Command;
use crate::context::Context;
use crate::driver::{Driver, Handle, lock, new_handle};
use crate::order::{Clock, HostCall, Ticket, Work};
use crate::settings::MAX_DEVICES;
use crate::status::{Status, need};
use crate::stream::Stream;
use crate::thread::spawn_callback;

const RESERVED_AT_A_TIME: u64 = 32 << 20;

pub struct Node {
    pub command: Command,
    pub branch: usize,
    pub context: Context,
    /// For some branches, the index of the last node there that this one comes after.
    pub after: Clock,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Arc<[Node]>,
    pub objects: References,
}

pub struct Executable {
    pub graph: Graph,
    /// Launches of one executable never overlap.
    pub last_launch: Clock,
}

/// What happens when the last reference to a user object goes.
#[derive(Clone, Copy)]
pub enum Destructor {
    Call(HostCall),
    /// Frees the graph's own allocation at this address.
    Free(u64),
}

pub struct UserObject {
    handle: Handle,
    destructor: Destructor,
    /// The launches that held it. Its destructor tells the host that they have finished.
    launches: Mutex<Clock>,
}

/// Counted references to user objects.
#[derive(Clone, Default)]
pub struct References(BTreeMap<Handle, (Arc<UserObject>, u32)>);

#[derive(Default)]
pub struct Graphs {
    pub graphs: BTreeMap<Handle, Graph>,
    pub executables: BTreeMap<Handle, Executable>,
    /// An object stays here until its destructor has returned.
    pub objects: BTreeMap<Handle, Weak<UserObject>>,
    /// The references that the program itself holds.
    pub user_references: References,
    /// For memory nodes, on each device. It is only a figure: their blocks take capacity from the capture on.
    pub reserved: [u64; MAX_DEVICES],
}

impl UserObject {
    pub fn handle(&self) -> Handle {
        self.handle
    }
}

impl Drop for UserObject {
    fn drop(&mut self) {
        let (handle, destructor, launches) = (self.handle, self.destructor, std::mem::take(self.launches.get_mut()));
        spawn_callback(Ticket::MAX, move || {
            lock().timelines.observe(&launches);
            match destructor {
                Destructor::Call(call) => call.run(),
                Destructor::Free(address) => {
                    let memory = &mut lock().memory;
                    if let Some(region) = memory.regions.remove(&address) {
                        memory.release(region);
                    }
                }
            }
            lock().graphs.objects.remove(&handle);
        });
    }
}

impl References {
    pub fn add(&mut self, object: Arc<UserObject>, count: u32) {
        self.0.entry(object.handle).or_insert((object, 0)).1 += count;
    }

    pub fn remove(&mut self, handle: Handle, count: u32) -> Status {
        let (_, held) = need(self.0.get_mut(&handle))?;
        *held = need(held.checked_sub(count))?;
        if *held == 0 {
            self.0.remove(&handle);
        }
        Ok(())
    }
}

impl Graphs {
    pub fn add(&mut self, graph: Graph) -> Handle {
        let handle = new_handle();
        self.graphs.insert(handle, graph);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Status<&mut Graph> {
        need(self.graphs.get_mut(&handle))
    }

    pub fn create_object(&mut self, destructor: Destructor) -> Arc<UserObject> {
        let object = Arc::new(UserObject { handle: new_handle(), destructor, launches: Mutex::default() });
        self.objects.insert(object.handle, Arc::downgrade(&object));
        object
    }

    pub fn object(&self, handle: Handle) -> Status<Arc<UserObject>> {
        need(self.objects.get(&handle).and_then(Weak::upgrade))
    }
}

impl Driver {
    /// Graphs share what is reserved for their memory nodes.
    pub fn upload(&mut self, handle: Handle, stream: Stream) -> Status {
        let objects = need(self.graphs.executables.get(&handle))?.graph.objects.0.values();
        let sizes = objects.filter_map(|(object, _)| match object.destructor {
            Destructor::Free(address) => self.memory.regions.get(&address).map(|region| region.size),
            Destructor::Call(_) => None,
        });
        let reserved = &mut self.graphs.reserved[stream.context.device];
        *reserved = sizes.sum::<u64>().next_multiple_of(RESERVED_AT_A_TIME).max(*reserved);
        Ok(())
    }

    /// Runs each branch on a stream of its own, so that the checker sees races inside the graph too.
    pub fn launch(&mut self, handle: Handle, stream: Stream) -> Status {
        self.upload(handle, stream)?;
        let executable = need(self.graphs.executables.get(&handle))?;
        let graph = executable.graph.clone();
        self.timelines.order_stream(stream, &executable.last_launch);
        let start = self.timelines.predecessors(stream);

        let mut branches = BTreeMap::new();
        let mut node_clocks: Vec<Clock> = Vec::with_capacity(graph.nodes.len());
        let mut status = Ok(());
        for node in graph.nodes.iter() {
            let branch = *branches.entry(node.branch).or_insert_with(|| match node.branch {
                0 if node.context == stream.context => stream,
                _ => Stream::branch(node.context),
            });
            let mut after = start.clone();
            node.after.entries().for_each(|(_, earlier)| after.join(&node_clocks[earlier as usize]));
            self.timelines.order_stream(branch, &after);
            status = status.and(self.enqueue(branch, &node.command));
            node_clocks.push(self.timelines.stream_clock(branch));
        }
        for branch in branches.into_values() {
            let end = self.timelines.stream_clock(branch);
            self.timelines.order_stream(stream, &end);
        }

        let end = self.timelines.predecessors(stream);
        let objects: Vec<_> = graph.objects.0.into_values().map(|(object, _)| object).collect();
        for object in &objects {
            let mut launches = object.launches.lock();
            self.timelines.prune(&mut launches);
            launches.join(&end);
        }
        self.timelines.submit(stream, end.clone(), Work::Release(objects));
        need(self.graphs.executables.get_mut(&handle))?.last_launch = end;
        status
    }
}
