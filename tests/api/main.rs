//! The safe interface, on the simulated driver: `scripts/with-sim cargo test`.
//! The simulator fails the run if any access is not ordered after the last user of that memory.

mod buffers;
mod control;
mod groups;
mod mirrors;
mod ownership;
mod support;
