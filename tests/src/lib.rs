//! What the tests and the fuzz targets share.

pub mod compare;
pub mod contents;
pub mod fill;
pub mod generate;
pub mod local;
pub mod model;
pub mod readers;
pub mod sim_fs;
pub mod stand_in;
mod templates;
pub mod typed;

use std::time::{Duration, Instant};

use proptest::test_runner::{Config, RngSeed};

/// A number from the environment, for runs that are longer than CI's.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The settings of a property test that tries the same cases each time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Waits for something that another thread is about to do. The limit only turns a hang into a failure.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Runs the body of the test that calls it in a process where no other test runs.
pub fn in_own_process(body: impl FnOnce()) {
    const MARK: &str = "SHARDIS_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let name = std::thread::current().name().unwrap().to_owned();
    let output = command.args(["--exact", "--nocapture", &name]).env(MARK, "").output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success() && out.contains("running 1 test"),
        "{}\n{out}{errors}",
        output.status
    );
}

/// Ends the process if `watch` panics. A watchdog cannot unwind past threads that are stuck.
pub fn abort_on_panic(watch: impl FnOnce()) {
    if std::panic::catch_unwind(std::panic::AssertUnwindSafe(watch)).is_err() {
        std::process::abort();
    }
}

/// The store's counts that differ from a recount.
pub fn miscounts(store: &shardis::Store) -> Vec<String> {
    let keyspace = shardis_commands::Internals::keyspace(store);
    keyspace.access().miscounts().unwrap()
}

/// A clock that reclaims nothing when it moves, so that writes meet what has expired.
#[derive(Clone)]
pub struct Quiet(pub shardis::ManualClock);

impl shardis::Clock for Quiet {
    fn now_ms(&self) -> u64 {
        self.0.now_ms()
    }
}

/// Polls a future, which must stay pending, until `has_happened`.
#[track_caller]
pub fn poll_until(mut future: impl Future + Unpin, has_happened: impl Fn() -> bool) {
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
    eventually("the future has got that far", || {
        assert!(std::pin::Pin::new(&mut future).poll(context).is_pending());
        has_happened()
    });
}
