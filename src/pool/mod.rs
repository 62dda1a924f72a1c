//! The pool. docs/architecture.md has the picture, the states of a block, and a glossary.
//!
//! Each folder imports only from those below it in this table, and no files import each other in a circle.
//! tests/layers.rs holds that.
//!
//! | Folder | Job | Its lock |
//! |---|---|---|
//! | [`calls`] | What the Rust and C interfaces call | |
//! | [`policy`] | Where a block comes from and goes to, and when memory goes back | |
//! | [`backing`] | Getting memory from the driver, and giving it back | `Mapping` |
//! | [`contexts`] | Which pool serves which context; resets; the waits of a free | `Binding` |
//! | [`live`] | The blocks that callers hold; the debug mode | `Details`, `Watch` |
//! | [`thread`] | Thread caches, and a thread's routes to them | `ThreadCache` |
//! | [`registry`] | The pools, and facts about the whole process | |
//! | [`store`] | Heaps, parking, budgets and the address index. It calls no driver | `State` |
//! | [`order`] | Contexts, streams and graphs, and how far their work has come | `Timeline` |
//!
//! [`crate::base::rank`] has the order of the locks. To follow a hit, start at [`calls::tuned`]; for any other call, at
//! [`calls::allocate`] or [`calls::free`].

// An error that cannot be returned goes through `or_count`.
#![deny(clippy::let_underscore_must_use)]

mod backing;
mod calls;
mod contexts;
mod live;
mod order;
mod policy;
mod registry;
mod store;
#[cfg(test)]
mod tests;
mod thread;

pub use calls::allocate::{allocate, allocate_array, allocate_pitched, reserve};
pub use calls::arena::{Arena, use_arena};
pub use calls::contexts::{
    Ending, add_context, capture_begin_on, check_contexts, enable_peer_access, end_context, note_context,
    wait_for_owner, with_context,
};
pub use calls::describe::{Pointee, buffer_id, describe, note_sync_memops};
pub use calls::free::{free, free_behind, free_without_waiting};
pub use calls::group::Group;
pub use calls::home::bring_home;
pub use calls::imports::ipc_close;
pub use calls::inspect::{
    Breakdown, breakdown, kind_of, kind_stats, name_usage, query, releasable, reset_peaks, scope_usage, snapshot, stats,
};
pub use calls::ipc::{Shared, ipc_check, ipc_export, ipc_get_handle, ipc_open, ipc_open_handle};
pub use calls::marked;
pub use calls::memory_info::{MemoryInfo, memory_info};
pub use calls::neighbours::{note_watched, with_neighbours_help};
pub use calls::ownership::{adopt, detach, retain};
pub use calls::place::Place;
pub use calls::request::Request;
pub use calls::settings::{
    limit, push_scope, set_array_callback, set_event_callback, set_limit, set_option, set_out_of_memory_callback,
};
pub use calls::streams::{move_to_stream, prefetch, record_stream, stream_id};
pub use calls::trim::{clear, trim};
pub use calls::tuned;
pub use calls::unpooled::{count_unpooled, limit_of_device, reserve_unpooled};
pub use live::find::BlockInfo;
pub use order::epoch::begin_epoch;
pub use order::gate::{capture_begin, capture_end};
pub use order::launches::{launch_begin, launch_end};
pub use policy::unpooled::recount_with as recount_unpooled_with;
pub use registry::mode::note_advice;
pub use store::block::Deleter;
pub use store::budget::Limit;
pub use thread::local::pop_scope;
