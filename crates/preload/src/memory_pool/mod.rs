//! The driver's memory pools, from which `cudaMallocAsync` allocates.
//!
//! The driver still makes each memory pool and keeps its settings. The library serves the blocks, each with the *mark*
//! of a *ledger* here, which keeps the figures that the memory pool would have.

pub mod allocate;
pub mod by_driver;
pub mod calls;
mod ledger;
pub mod ledgers;
