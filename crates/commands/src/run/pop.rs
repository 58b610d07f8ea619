//! Puts popped elements back when a pop's future is dropped before it can return them.

use shardis_keyspace::{Keyspace, Result, Value};
use shardis_list::End;

#[cfg(feature = "client")]
use crate::Frame;
use crate::{Batch, Key, Place, ZAddIf, cmd};

/// The kind of collection that a pop takes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    List(End),
    Set,
    ZSet,
}

/// Where to put a pop's elements back.
#[derive(Clone, Debug)]
pub struct Pop {
    /// The key that was popped from, or `None` if the reply names it first.
    key: Option<Value>,
    source: Source,
}

/// A [`Pop`], with the function that flattens the command's output into strings.
pub struct Popping<T> {
    pub(crate) pop: Pop,
    words: fn(&T, &mut Vec<Value>),
}

/// Flattens a reply into its strings, in order, however they are nested.
pub(crate) trait Words {
    fn words(&self, all: &mut Vec<Value>);
}

impl Words for Value {
    fn words(&self, all: &mut Vec<Value>) {
        all.push(self.clone());
    }
}

impl Words for f64 {
    fn words(&self, all: &mut Vec<Value>) {
        all.push(self.to_string().as_str().into());
    }
}

impl<T: Words> Words for Option<T> {
    fn words(&self, all: &mut Vec<Value>) {
        if let Some(inner) = self {
            inner.words(all);
        }
    }
}

impl<T: Words> Words for Vec<T> {
    fn words(&self, all: &mut Vec<Value>) {
        self.iter().for_each(|it| it.words(all));
    }
}

impl<A: Words, B: Words> Words for (A, B) {
    fn words(&self, all: &mut Vec<Value>) {
        self.0.words(all);
        self.1.words(all);
    }
}

#[cfg(feature = "client")]
impl Words for Frame {
    fn words(&self, all: &mut Vec<Value>) {
        match self {
            Self::Text(text) => text.words(all),
            Self::List(frames) => frames.words(all),
            _ => {}
        }
    }
}

impl Source {
    /// Describes a pop from `key`.
    pub fn at<T: Words>(self, key: &impl Key) -> Option<Popping<T>> {
        Some(Popping { pop: Pop { key: Some(key.as_ref().into()), source: self }, words: T::words })
    }

    /// Describes a pop whose reply starts with the key that it popped from.
    pub fn named<T: Words>(self) -> Option<Popping<T>> {
        Some(Popping { pop: Pop { key: None, source: self }, words: T::words })
    }
}

impl<T> Popping<T> {
    /// Puts `output` back in a store. This runs in a destructor, so it waits for no sync.
    pub(crate) fn undo_locally(self, keyspace: &Keyspace, output: &T) {
        let mut words = Vec::new();
        (self.words)(output, &mut words);
        self.pop.undo(Place::Local(keyspace), &words, |batch| batch.run_uncommitted(keyspace));
    }
}

impl Pop {
    /// Puts back the elements in a server's reply.
    #[cfg(feature = "client")]
    pub fn undo_reply(&self, place: Place<'_>, reply: &Frame) {
        let mut words = Vec::new();
        reply.words(&mut words);
        self.undo(place, &words, |batch| batch.run());
    }

    fn undo(
        &self,
        place: Place<'_>,
        mut words: &[Value],
        run: impl FnOnce(Batch<'_>) -> Result<()>,
    ) {
        let Some(key) = self.key.as_ref().or_else(|| words.split_off_first()) else { return };
        let mut batch = Batch::new(place);
        match self.source {
            Source::List(End::Left) => {
                for element in words.iter().rev() {
                    batch.push(cmd::lpush(key, element));
                }
            }
            Source::List(End::Right) => {
                for element in words.iter().rev() {
                    batch.push(cmd::rpush(key, element));
                }
            }
            Source::Set => {
                for member in words {
                    batch.push(cmd::sadd(key, member));
                }
            }
            Source::ZSet => {
                // If the member has been added again since the pop, its newer score stays.
                for [member, score] in words.as_chunks().0 {
                    let score = score.as_str().and_then(|it| it.parse().ok()).unwrap_or(f64::NAN);
                    batch.push(cmd::zadd_incr(key, member, score, ZAddIf::Absent));
                }
            }
        }
        if let Err(error) = run(batch) {
            tracing::error!(%key, %error, "what a dropped pop took could not be put back");
        }
    }
}
