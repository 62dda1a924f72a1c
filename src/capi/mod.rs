//! The C exports. Each checks its arguments, calls down, and turns the result into a status. cbindgen makes
//! include/cudapool.h from here, so the doc comments are written for C.
#![allow(non_camel_case_types)]
// The rules for pointers are the same for every call, and stand once at the top of the header.
#![allow(clippy::missing_safety_doc)]

mod arenas;
mod arrays;
mod boundary;
mod control;
mod groups;
mod handles;
mod hooks;
mod inspect;
mod marked;
mod memory;
mod mirrors;
mod sharing;
mod snapshot;
mod tensors;
mod types;
mod unpooled;

pub use arenas::*;
pub use arrays::*;
pub use boundary::*;
pub use control::*;
pub use groups::*;
pub use hooks::*;
pub use inspect::*;
pub use marked::*;
pub use memory::*;
pub use mirrors::*;
pub use sharing::*;
pub use snapshot::*;
pub use tensors::*;
pub use types::*;
pub use unpooled::*;
