//! What runs when, and what is known to run before what.
//!
//! The two are kept apart. Work *finishes* as soon as it can, but the checker only trusts what the program has
//! *established*: stream order, event waits, and whatever the host has observed by a wait, a query or a callback.
//! So a missing dependency is reported even when the work happened to finish in time.

mod clock;
mod history;
mod timelines;
mod work;

pub use clock::{Clock, Ticket};
pub use history::{Access, History, Use};
pub use timelines::Timelines;
pub use work::{Gate, HostCall, Work};
