//! The pools of this process, and what is true of all of them.

pub mod accounts;
pub mod cards;
pub mod leftovers;
pub mod mode;
pub mod pool;
pub mod pools;
pub mod returns;
pub mod tickets;
