//! What the Rust and C interfaces call. Sizes and addresses come in and go out as plain integers.

pub mod allocate;
pub mod arena;
pub mod check;
pub mod contexts;
pub mod describe;
pub mod free;
pub mod group;
pub mod helper;
pub mod home;
pub mod imports;
pub mod inspect;
pub mod ipc;
pub mod marked;
pub mod memory_info;
pub mod neighbours;
pub mod ownership;
pub mod place;
pub mod process;
pub mod request;
pub mod settings;
pub mod snapshot;
pub mod streams;
pub mod summary;
pub mod trim;
pub mod tuned;
pub mod unpooled;
