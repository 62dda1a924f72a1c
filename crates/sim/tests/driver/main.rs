//! Tests of the built library, called as a C program would call it.

#[macro_use]
mod support;

mod capture;
mod checker;
mod contexts;
mod controls;
mod life_cycle;
mod memory;
mod memory_pools;
mod pointers;
mod sharing;
mod streams;
