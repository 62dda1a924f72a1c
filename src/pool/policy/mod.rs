//! The decisions: where a block comes from, where a freed one goes, and when memory goes back to the driver.

pub mod direct;
pub mod dispose;
pub mod give_way;
pub mod idle;
mod idleness;
pub mod lenders;
pub mod loans;
mod lull;
pub mod neighbours;
pub mod obtain;
pub mod out_of_memory;
pub mod postpone;
pub mod recycle;
pub mod release;
pub mod rescue;
pub mod room;
pub mod scratch;
pub mod settings;
pub mod shrink;
pub mod spill;
pub mod spilled_scratch;
pub mod unpooled;
