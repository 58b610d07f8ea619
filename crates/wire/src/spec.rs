//! What is declared of each command: its arity, its flags and where its keys are.

use shardis_keyspace::Target;

use crate::args::{Args, is};

/// The command reads keys, and changes none.
pub const READS: u16 = 1;
/// The command may change keys.
pub const WRITES: u16 = 2;
/// The command may change keys, and may need more memory.
pub const GROWS: u16 = WRITES | 4;
/// The command may wait for a key.
pub const BLOCKS: u16 = 8;
/// The command runs at once inside `MULTI`, and is not queued.
pub const IMMEDIATE: u16 = 16;
/// A client may send the command before it has given the password.
pub const BEFORE_AUTH: u16 = 32;
/// A RESP2 client may send the command while it has subscriptions.
pub const WHILE_SUBSCRIBED: u16 = 64;
/// The command uses keys beyond those in its arguments.
pub const ANY_KEY: u16 = 128;
/// The command waits for every shard, so it cannot run while a transaction holds some.
pub const NOT_IN_MULTI: u16 = 256;
/// A script may not call the command.
pub const NOT_IN_SCRIPT: u16 = 512;
/// The command runs even while a script is busy, so it must not lock a shard.
pub const WHILE_BUSY: u16 = 1024;
/// The command does not count as a write, but a read-only script may not call it.
pub const MAY_WRITE: u16 = 2048;

/// Where a command's keys are among its arguments. The command's name is argument 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    /// The command has no key.
    None,
    /// A range of arguments.
    Span {
        /// The position of the first key.
        first: usize,
        /// The position of the last key, which counts from the end if it is negative.
        last: isize,
        /// The distance from one key to the next.
        step: usize,
    },
    /// The first argument is the key, and another names a field or member of it.
    Member {
        /// The position of the field or member.
        at: usize,
    },
    /// One argument says how many keys follow it.
    Counted {
        /// The position of the count.
        at: usize,
        /// The distance from one key to the next.
        step: usize,
        /// Whether the first argument is a destination key too.
        stores: bool,
    },
    /// The keys are the first half of the arguments after `STREAMS`.
    Streams,
}

/// No argument is a key.
pub const NO_KEY: Keys = Keys::None;
/// The first argument is the key.
pub const KEY: Keys = keys(1, 1);
/// The first two arguments are keys.
pub const TWO_KEYS: Keys = keys(1, 2);
/// Every argument is a key.
pub const ALL_KEYS: Keys = keys(1, -1);

/// Shorthand for [`Keys::Span`].
pub const fn keys(first: usize, last: isize) -> Keys {
    Keys::Span { first, last, step: 1 }
}

/// Shorthand for [`Keys::Member`].
pub const fn member_at(at: usize) -> Keys {
    Keys::Member { at }
}

/// Shorthand for [`Keys::Counted`].
pub const fn counted(at: usize) -> Keys {
    Keys::Counted { at, step: 1, stores: false }
}

/// What is known of a command without running it.
#[derive(Clone, Copy)]
pub struct Spec {
    /// The name in lower case. The name of a subcommand is `command|subcommand`.
    pub name: &'static str,
    /// The number of words in a request, including the name. As in Redis, `-n` means at least `n`.
    pub arity: i32,
    /// [`READS`], [`WRITES`] and the other flags of this module.
    pub flags: u16,
    /// Which arguments are keys.
    pub keys: Keys,
}

impl Spec {
    /// Whether the command has all of these flags.
    #[inline]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags == flags
    }

    /// Whether a request may have this many words.
    #[inline]
    pub fn takes(&self, words: usize) -> bool {
        words == self.arity as usize
            || self.arity < 0 && words >= self.arity.unsigned_abs() as usize
    }

    /// The keys in a request.
    #[inline]
    pub fn keys_in<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let (stored, range, step) = match self.keys {
            Keys::None => (None, 0..0, 1),
            Keys::Member { .. } => (None, 1..2, 1),
            Keys::Span { first, last, step } => {
                let last =
                    if last < 0 { args.len().saturating_add_signed(last) } else { last as usize };
                (None, first..last + 1, step)
            }
            Keys::Streams => {
                let mut at = 1;
                while let Some(word) = args.get(at).filter(|word| !is(word, "streams")) {
                    // A group or a consumer may be named `streams`.
                    at += if is(word, "group") { 3 } else { 1 };
                }
                (None, at + 1..at + 1 + args.len().saturating_sub(at + 1) / 2, 1)
            }
            Keys::Counted { at, step, stores } => {
                let count = args.get(at).and_then(|arg| crate::args::count(arg).ok()).unwrap_or(0);
                (
                    args.get(1).filter(|_| stores),
                    at + 1..at + 1 + count.min(args.len()) * step,
                    step,
                )
            }
        };
        let listed = args.iter().take(range.end).skip(range.start).step_by(step);
        stored.into_iter().chain(listed).copied()
    }

    /// What to prefetch for a request: its first key, and any member that it names.
    #[inline]
    pub fn target<'a>(&self, args: Args<'a>) -> Option<Target<'a>> {
        match self.keys {
            Keys::Span { first, .. } => Some(Target { key: args.get(first)?, member: None }),
            Keys::Member { at } => {
                Some(Target { key: args.get(1)?, member: args.get(at).copied() })
            }
            Keys::Counted { at, .. } => Some(Target { key: args.get(at + 1)?, member: None }),
            _ => None,
        }
    }
}
