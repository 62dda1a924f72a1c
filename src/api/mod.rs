//! The safe Rust interface, and the parts of tensors and mirrors that C shares with it.

mod arena;
mod array;
mod block;
mod buffer;
mod control;
mod group;
mod host;
mod interop;
mod ipc;
mod lent;
mod mirror;
mod ownership;
mod request;
pub(crate) mod shape;
pub(crate) mod sides;
mod system;
mod tensor;
mod types;

pub use arena::Arena;
pub use array::Array;
pub use buffer::{Buffer, DeviceBuffer, ManagedBuffer, PinnedBuffer, WriteCombinedBuffer};
pub use control::{CaptureGuard, Scope, add_context};
pub use group::Group;
pub use ipc::{IpcBuffer, IpcHandle};
pub use mirror::Mirror;
pub use request::Request;
pub use shape::{MAX_RANK, Shard};
pub use sides::{MirrorState, Side};
pub use system::SystemBuffer;
pub use tensor::Tensor;
pub use types::{Element, HostVisible, Managed, Memory, OnDevice, Pinned, WriteCombined};
