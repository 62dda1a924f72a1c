//! Puts the hooks where the driver's functions are, and nowhere else.
//!
//! A preloaded library comes first in the loader's search, so its exports displace every other definition of their
//! names: a tracer's wrappers, or a loader's variables. Here each binding and each lookup is given what it would have
//! had without the preload, and only the driver's own function is replaced by its hook.

mod bindings;
pub mod entry;
mod lookup;
mod object;
pub mod proc_address;
mod scope;

pub use scope::is_preload_in_front;
