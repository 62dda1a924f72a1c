//! What is known of the GPU's progress: contexts, streams, graphs, and the ways to wait for them.

pub mod company;
pub mod context;
pub mod door;
pub mod epoch;
pub mod gate;
pub mod graph;
pub mod launches;
pub mod progress;
pub mod scratch;
pub mod stream;
pub mod ticket;
pub mod turns;
