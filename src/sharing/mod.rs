//! Sharing blocks between processes: the handles, and the socket on which an exporter answers for them.
//!
//! An importer asks the exporter where a block lies, and holds it from then until it closes it or exits. So the exporter
//! knows which of its freed blocks are still open elsewhere. Nothing here knows of pools.
#![deny(clippy::let_underscore_must_use)]

mod address;
mod export;
mod handle;
mod import;
mod link;
mod message;
mod server;
#[cfg(test)]
mod tests;

pub use export::{Export, Layout};
pub use handle::Name;
pub use import::Mapping;
pub use server::exporter;
