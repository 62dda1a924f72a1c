//! Tests that need to see inside the pool. They run its real code on the simulated driver.

mod bookkeeping;
mod harness;
mod heap;
mod interleavings;
