//! Placement: constant-time good fit with split and merge. It knows nothing of CUDA.
#![forbid(unsafe_code)]

mod alignment;
mod bins;
mod classes;
mod cover;
mod effort;
mod journal;
mod node;
mod nodes;
mod placement;
#[cfg(test)]
mod tests;

pub use alignment::Alignment;
pub use classes::{CLASSES, Class, LARGEST_SMALL, large_block_size};
pub use cover::Merging;
pub use effort::Effort;
pub use node::{Lane, NodeId, Tick};
pub use placement::Ranges;
