//! The safe Rust interface, and the parts of tensors and mirrors that C shares with it.

pub mod shape;
pub mod sides;
