//! Jobs, their options, and the results that a queue reports.

use std::time::Duration;

use shardis_keyspace::{Result, Value};

use crate::state::numbers;

/// A job's delay and priority, which decide when it is delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobOptions {
    /// The job is not delivered until this much time has passed.
    pub delay: Duration,
    /// Among the jobs that are due, the one with the highest priority goes first.
    pub priority: i32,
}

/// A reserved job. Unless it is acknowledged, it is delivered again when its lease ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// The id that [`Queue::push`](super::Queue::push) returned.
    pub id: u64,
    /// The payload that was pushed.
    pub payload: Value,
    /// The priority that the job was pushed with.
    pub priority: i32,
    /// 1 on its first delivery, 2 on its second, and so on.
    pub attempt: u64,
    /// Identifies this delivery, even among those before and after a revival.
    pub(super) delivery: u64,
}

/// A revival raises a job's count of deliveries to the next multiple of this. So its attempts start
/// again, and yet no worker from before holds the number of a later delivery.
pub(super) const DELIVERIES_A_LIFE: u64 = 1 << 32;

impl Job {
    pub(super) fn new((id, priority): (u64, i32), payload: Value, delivery: u64) -> Self {
        Self { id, payload, priority, attempt: delivery % DELIVERIES_A_LIFE, delivery }
    }
}

#[cfg(feature = "serde")]
impl Job {
    /// The payload that was given to [`Queue::push_json`](super::Queue::push_json).
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.payload).map_err(|error| {
            shardis_keyspace::KeyProblem::Undecodable(error.to_string())
                .at(format!("job {}", self.id))
        })
    }
}

/// What became of a job that [failed](super::Queue::fail).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failed {
    /// The job will be delivered again after this delay.
    RetriedIn(Duration),
    /// The job has used all its attempts, and is now a dead letter.
    Dead,
}

/// How many jobs a queue has in each state, at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobCounts {
    /// Jobs that are due, or whose lease has ended.
    pub ready: usize,
    /// Jobs that are not due yet, after a push with a delay, a failure or `redeliver_in`.
    pub delayed: usize,
    /// Jobs that a worker has reserved, and whose lease has not ended.
    pub reserved: usize,
    /// Dead letters: jobs that have used all their attempts.
    pub dead: usize,
}

/// A job's name in the queue's keys: `id:priority`. The id is padded with zeros, so that jobs of
/// equal priority sort in the order they were pushed.
pub(super) fn name(id: u64, priority: i32) -> Value {
    let (mut id_digits, mut priority_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
    let id = id_digits.format(id).as_bytes();
    let mut name = crate::state::Key::from(&b"0000000000000000"[id.len().min(16)..]);
    name.extend_from_slice_copy(id);
    name.push(b':');
    name.extend_from_slice_copy(priority_digits.format(priority).as_bytes());
    Value::new(&name)
}

/// Parses a job's name into its id and priority. The error names `key`, where the name was read.
pub(super) fn parse(name: &Value, key: &str) -> Result<(u64, i32)> {
    numbers::<i64, 2>(name, key).map(|[id, priority]| (id as u64, priority as i32))
}
