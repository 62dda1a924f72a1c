//! A simulated `libcuda.so.1` that checks the order of memory accesses. docs/simulator.md is its manual.
//!
//! `calls` holds the exports, which check their arguments and work on the one locked `Driver`. `order`
//! runs queued work and knows what is ordered before what; `memory` knows what lies at an address.

mod calls;
mod capture;
mod command;
mod context;
mod driver;
mod event;
mod export;
mod faults;
mod graph;
mod memory;
mod order;
mod range_map;
mod settings;
mod status;
mod stream;
mod thread;
mod violation;
