//! What can be seen of the pool: counters, names and scopes, callbacks.

pub mod callbacks;
mod counters;
mod event;
pub mod json;
pub mod labels;

pub use counters::{Ledger, Stats, Tally};
pub use event::{Action, Event, Tag, emit, is_watched};
pub use labels::{Label, Usage};
