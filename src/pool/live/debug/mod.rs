//! `DEBUG`: finds overruns, writes after a free, frees behind the pool's back, and leaks.
//!
//! Each block is a driver allocation of its own. It is cached only once its work has finished, so the checks can read
//! it on the pool's own stream and never wait for the program's.

mod bytes;
mod findings;
mod watch;
mod watches;

pub use watch::Custody;
pub use watches::{
    allocated, finished, forget, freed, freed_on, guard_for, inspect_all, is_watched, last_words, leaving_cache,
    superseded, was_on,
};
