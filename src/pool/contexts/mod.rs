//! Which pool serves which context, what a context's end does, and which contexts a free must wait for.

pub mod binding;
pub mod reset;
pub mod resolve;
pub mod waits;
