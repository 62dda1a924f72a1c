//! The atomics and locks that threads race on. In unit tests they are stand-ins, at which a scheduler can switch tasks.

#[cfg(not(test))]
pub use {
    parking_lot::Mutex,
    std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64},
};

#[cfg(test)]
pub use super::scheduled::{AtomicBool, AtomicI64, AtomicU64, Mutex};
