//! What can be seen of the pool: counters, names and scopes, callbacks, traces.

pub mod callbacks;
mod counters;
mod event;
pub mod json;
pub mod labels;
pub mod stack;
mod symbols;
pub mod trace;

pub use counters::{Ledger, Stats, Tally};
pub use event::{Action, Event, Tag, emit, emit_deferred, emit_under_lock, is_watched};
pub use labels::{Label, Usage};
