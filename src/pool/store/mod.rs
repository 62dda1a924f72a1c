//! What a pool holds, and what that counts against. Only bookkeeping: nothing here calls the driver.

pub mod arenas;
pub mod block;
pub mod budget;
pub mod cells;
pub mod counts;
pub mod extents;
pub mod gaps;
pub mod heap;
pub mod heaps;
pub mod host_pages;
pub mod idle;
pub mod index;
pub mod joining;
pub mod lanes;
pub mod loans;
pub mod parking;
pub mod quota;
pub mod releasable;
pub mod slack;
mod solo;
pub mod spare;
pub mod spills;
pub mod state;
pub mod stitches;
pub mod tally;
mod trend;
pub mod whole_blocks;
