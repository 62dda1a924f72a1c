//! What can be seen of the pool: counters, names and scopes, callbacks, traces.

pub mod callbacks;
mod counters;
mod event;
pub mod json;
pub mod labels;
pub mod names;
mod python;
pub mod stack;
mod symbols;
pub mod trace;
mod unpooled;

pub use counters::{Counters, Stats, ThreadCounters};
pub use event::{Action, Event, emit, emit_deferred, emit_under_lock, emit_with_reason, is_observed};
pub use labels::{Change, Label, LastingTag, LastingText, Tag, Usage};
pub use unpooled::{Unpooled, UnpooledCounters};
