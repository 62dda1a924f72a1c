//! How this user's pooled processes and the `cudapool` command reach each other: a folder with a socket for each process.
//!
//! A connection carries one request and one reply. Nothing here knows of pools. What is public is for the command alone,
//! and may change in any release.
#![forbid(unsafe_code)]

mod call;
mod desk;
mod folder;
mod message;
mod survey;
#[cfg(test)]
mod tests;

pub use call::Call;
pub(crate) use desk::{Desk, Listener};
pub use folder::{Folder, Peer};
pub(crate) use message::Reply;
pub use message::{Holding, Request};
pub(crate) use survey::{Patience, Survey};
