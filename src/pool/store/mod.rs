//! What a pool holds, and what that counts against. Only bookkeeping: nothing here calls the driver.

pub mod block;
pub mod budget;
pub mod cells;
pub mod heap;
pub mod heaps;
pub mod index;
pub mod lanes;
pub mod loans;
pub mod parking;
pub mod quota;
pub mod slack;
pub mod state;
pub mod stitches;
pub mod whole_blocks;
