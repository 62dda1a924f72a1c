//! The one helper thread. It gives back idle memory, and answers other processes. docs/control.md is its manual.

mod answers;
mod late_trace;
mod presence;
mod reading;
pub mod thread;
