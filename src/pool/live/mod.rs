//! The blocks that callers hold: what is known of each, and how to find one by its address.

pub mod debug;
pub mod details;
pub mod find;
pub mod members;
pub mod users;
