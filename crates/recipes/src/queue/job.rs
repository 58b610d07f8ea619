//! Jobs, and what a queue says of them.

use std::time::Duration;

use shardis_keyspace::{Result, Value};

use crate::state::numbers;

/// When a job is delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobOptions {
    /// Not before this has passed.
    pub delay: Duration,
    /// Among the jobs that are due, the highest goes first.
    pub priority: i32,
}

/// A reserved job. Unless it is acknowledged, it is delivered again when its lease ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// What [`Queue::push`](super::Queue::push) returned.
    pub id: u64,
    /// What was pushed.
    pub payload: Value,
    /// Its priority.
    pub priority: i32,
    /// 1 on its first delivery, 2 on its second, and so on.
    pub attempt: u64,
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
    /// It is delivered again after this long.
    RetriedIn(Duration),
    /// It has had all its attempts, and is among the dead letters.
    Dead,
}

/// How many jobs a queue has in each state, at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobCounts {
    /// Those that are due, or whose lease has ended.
    pub ready: usize,
    /// Those that are not due yet, after a push with a delay, a failure or `redeliver_in`.
    pub delayed: usize,
    /// Those that a worker has.
    pub reserved: usize,
    /// The dead letters.
    pub dead: usize,
}

/// `id:priority`, with the id padded so that equal priorities go in order of pushing.
pub(super) fn name(id: u64, priority: i32) -> Value {
    let (mut id_digits, mut priority_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
    let id = id_digits.format(id).as_bytes();
    let mut name = crate::state::Key::from(&b"0000000000000000"[id.len().min(16)..]);
    [id, b":", priority_digits.format(priority).as_bytes()]
        .iter()
        .for_each(|it| name.extend_from_slice_copy(it));
    Value::new(&name)
}

/// The id and the priority in a name from `key`.
pub(super) fn parse(name: &Value, key: &str) -> Result<(u64, i32)> {
    numbers::<i64, 2>(name, key).map(|[id, priority]| (id as u64, priority as i32))
}
