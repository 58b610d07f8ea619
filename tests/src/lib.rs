//! What the tests and the fuzz targets share.

pub mod compare;
pub mod generate;
pub mod local;
pub mod model;
mod templates;

use std::time::{Duration, Instant};

/// Waits for something that another thread is about to do. The limit only turns a hang into a failure.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
