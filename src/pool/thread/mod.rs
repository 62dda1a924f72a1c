//! What each thread keeps for itself, so that most calls take no shared lock.

pub mod cache;
pub mod free_lists;
pub mod last_route;
pub mod local;
pub mod lookup;
pub mod routes;
