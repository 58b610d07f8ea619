//! How a rate is measured.
//!
//! Contenders take short turns, in an order that rotates each round, and each is given its median.
//! A slow spell on the machine then costs everybody one sample instead of costing one of them all.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// How long to measure.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Timing {
    /// Samples of each contender in each cell.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Length of a sample, in milliseconds.
    #[arg(long, default_value_t = 25)]
    millis: u64,
}

impl Timing {
    fn sample_length(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// The median of each contender's samples. One whose samples are far longer than asked for,
    /// because a single step takes that long, gets fewer of them.
    pub(crate) fn interleave(
        &self,
        contenders: usize,
        mut sample: impl FnMut(usize) -> Result<f64>,
    ) -> Result<Vec<f64>> {
        let allowance = self.sample_length() * self.rounds * 5;
        let mut spent = vec![Duration::ZERO; contenders];
        let mut samples = vec![Vec::new(); contenders];
        for contender in turns(self.rounds as usize, contenders) {
            if spent[contender] <= allowance {
                let start = Instant::now();
                samples[contender].push(sample(contender)?);
                spent[contender] += start.elapsed();
            }
        }
        Ok(samples.into_iter().map(median).collect())
    }

    /// Operations a second, over all threads. `step(thread)` does some and returns how many.
    pub(crate) fn steady(&self, threads: usize, step: impl Fn(usize) -> usize + Sync) -> f64 {
        let rates = on_threads(threads, |thread| {
            let run = |length| {
                let (start, mut done) = (Instant::now(), 0);
                loop {
                    done += step(thread);
                    let elapsed = start.elapsed();
                    if elapsed >= length {
                        return (done as f64 / elapsed.as_secs_f64(), elapsed);
                    }
                }
            };
            // The last contender has left its own data in the processor's caches. Steps that take
            // many samples' time gain nothing from warming them.
            let (rate, elapsed) = run(self.sample_length() / 2);
            if elapsed > self.sample_length() * 4 { rate } else { run(self.sample_length()).0 }
        });
        rates.into_iter().sum()
    }

    /// Operations a second, for work that needs untimed preparation: `pass` does `operations` and
    /// returns the time they took.
    pub(crate) fn passes(
        &self,
        operations: usize,
        mut pass: impl FnMut() -> Result<Duration>,
    ) -> Result<f64> {
        let (start, mut rates) = (Instant::now(), Vec::new());
        while rates.is_empty() || start.elapsed() < self.sample_length() {
            rates.push(operations as f64 / pass()?.as_secs_f64());
        }
        Ok(median(rates))
    }
}

/// Whose turn it is, for `rounds` rounds.
pub fn turns(rounds: usize, contenders: usize) -> impl Iterator<Item = usize> {
    (0..rounds).flat_map(move |round| (0..contenders).map(move |turn| (round + turn) % contenders))
}

/// A barrier for one use that does not sleep, since waking takes a good part of the shortest passes.
#[derive(Debug)]
pub struct StartLine(AtomicUsize);

impl StartLine {
    /// For this many threads.
    pub fn new(threads: usize) -> Self {
        Self(threads.into())
    }

    /// Returns once all have arrived.
    pub fn wait(&self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
        while self.0.load(Ordering::Relaxed) > 0 {
            thread::yield_now();
        }
    }
}

/// Runs `work(thread)` on this thread and `threads - 1` others, all starting together.
pub fn on_threads<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = StartLine::new(threads);
    let run = |thread| {
        start.wait();
        work(thread)
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        let first = run(0);
        let rest =
            others.into_iter().map(|other| other.join().unwrap_or_else(|e| resume_unwind(e)));
        [first].into_iter().chain(rest).collect()
    })
}

/// How long `work` takes.
pub(crate) fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The middle of some samples.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// Goes round a list of batches, from where it last stopped.
#[derive(Debug, Default)]
pub(crate) struct Cursor(AtomicUsize);

impl Cursor {
    pub(crate) fn next<'a, T>(&self, batches: &'a [T]) -> &'a T {
        &batches[self.0.fetch_add(1, Ordering::Relaxed) % batches.len()]
    }
}
