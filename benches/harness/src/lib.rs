//! Workloads, peers and reports. `benches/README.md` gives the method.
//!
//! Each module is one subcommand of `compare`, and takes shardis as a value behind a trait. So the
//! peers' generic code is compiled here, once, and a change to shardis rebuilds only its adapter.
//!
//! An adapter panics when its store fails: a figure from a store that refused work is worthless.

pub mod bloom;
pub mod collections;
mod contender;
pub mod hits;
pub mod memory;
pub mod process;
mod remote;
pub mod report;
mod selection;
pub mod server;
pub mod stalls;
pub mod strings;
mod timing;

pub use contender::{Contender, Kind, touch};
pub use selection::{Cells, Selection};
pub use timing::{StartLine, Timing, median, on_threads, turns};
