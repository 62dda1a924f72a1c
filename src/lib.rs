//! A caching allocator for CUDA memory.

mod api;
mod base;
pub mod capi;
mod driver;
mod observe;
pub mod options;
mod pool;
mod ranges;
mod source;

pub use base::{Address, Bytes, Code, Device, Error, Kind, Readable, Result};
