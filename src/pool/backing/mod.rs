//! Gets memory from the driver, and gives it back. The pool's context must be current.

pub mod grow;
pub mod host_pages;
pub mod mapping;
pub mod pages;
pub mod segments;
pub mod spills;
pub mod whole;
