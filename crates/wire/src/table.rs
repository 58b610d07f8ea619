//! The table of commands.

use std::fmt::Write;
use std::sync::LazyLock;

use ahash::AHashMap;
use shardis_keyspace::Target;

use crate::args::{Args, is, keyword};
use crate::context::Context;
use crate::failure::{Failure, Outcome, printed};
use crate::families::FAMILIES;

pub(crate) const READS: u16 = 1;
pub(crate) const WRITES: u16 = 2;
/// Writes, and may need more memory.
pub(crate) const GROWS: u16 = WRITES | 4;
pub(crate) const BLOCKS: u16 = 8;
/// Runs at once inside MULTI, rather than being queued.
pub(crate) const IMMEDIATE: u16 = 16;
pub(crate) const BEFORE_AUTH: u16 = 32;
pub(crate) const WHILE_SUBSCRIBED: u16 = 64;
/// Uses keys beyond those in its arguments.
pub(crate) const ANY_KEY: u16 = 128;
/// Waits for every shard, so it cannot run while a transaction holds some.
pub(crate) const NOT_IN_MULTI: u16 = 256;
pub(crate) const NOT_IN_SCRIPT: u16 = 512;
/// Runs even while a script is busy, so it must not lock a shard.
pub(crate) const WHILE_BUSY: u16 = 1024;
/// Is no write in itself, but a script that only reads may not call it.
pub(crate) const MAY_WRITE: u16 = 2048;

/// Where a command's keys are among its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keys {
    None,
    /// From `first` to `last`, which counts from the end if it is negative.
    Span {
        first: usize,
        last: isize,
        step: usize,
    },
    /// The first argument, with a field or member of it at `at`.
    Member {
        at: usize,
    },
    /// As many as the argument at `at` says, after it. With `stores`, the first argument too.
    Counted {
        at: usize,
        step: usize,
        stores: bool,
    },
    /// The first half of what follows `STREAMS`.
    Streams,
}

pub(crate) const NO_KEY: Keys = Keys::None;
pub(crate) const KEY: Keys = keys(1, 1);
pub(crate) const TWO_KEYS: Keys = keys(1, 2);
pub(crate) const ALL_KEYS: Keys = keys(1, -1);

pub(crate) const fn keys(first: usize, last: isize) -> Keys {
    Keys::Span { first, last, step: 1 }
}

pub(crate) const fn member_at(at: usize) -> Keys {
    Keys::Member { at }
}

pub(crate) const fn counted(at: usize) -> Keys {
    Keys::Counted { at, step: 1, stores: false }
}

pub(crate) type Handler = fn(&mut Context<'_, '_>, Args<'_>) -> Outcome;

pub(crate) struct Spec {
    /// In lower case. That of a subcommand is `command|subcommand`.
    pub name: &'static str,
    /// How many words a request has, or at least has if it is negative.
    pub arity: i32,
    pub flags: u16,
    pub keys: Keys,
    pub run: Handler,
}

pub(crate) const fn spec(
    name: &'static str,
    arity: i32,
    flags: u16,
    keys: Keys,
    run: Handler,
) -> Spec {
    Spec { name, arity, flags, keys, run }
}

pub(crate) struct Family {
    /// Redis's name for the group.
    pub name: &'static str,
    pub specs: &'static [Spec],
}

impl Spec {
    #[inline]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags == flags
    }

    #[inline]
    pub fn takes(&self, words: usize) -> bool {
        words == self.arity as usize
            || self.arity < 0 && words >= self.arity.unsigned_abs() as usize
    }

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
            _ => None,
        }
    }

    pub fn subcommands(&self) -> impl Iterator<Item = &'static Spec> {
        all().filter(|other| {
            other.name.split_once('|').is_some_and(|(parent, _)| parent == self.name)
        })
    }
}

/// Every command and subcommand.
pub(crate) fn all() -> impl Iterator<Item = &'static Spec> {
    FAMILIES.iter().flat_map(|family| family.specs)
}

pub(crate) fn commands() -> impl Iterator<Item = &'static Spec> {
    all().filter(|spec| !spec.name.contains('|'))
}

type WithSubcommands = (&'static Spec, Vec<&'static Spec>);

static BY_NAME: LazyLock<AHashMap<&[u8], WithSubcommands>> = LazyLock::new(|| {
    commands().map(|spec| (spec.name.as_bytes(), (spec, spec.subcommands().collect()))).collect()
});

/// The entry for a request, whatever its number of arguments.
#[inline]
pub(crate) fn find(args: Args<'_>) -> Option<&'static Spec> {
    let (spec, subcommands) = BY_NAME.get(&*keyword(args[0]))?;
    if subcommands.is_empty() || args.len() == 1 {
        return Some(spec);
    }
    subcommands.iter().copied().find(|it| is(args[1], &it.name[spec.name.len() + 1..]))
}

/// Why [`find`] found nothing.
pub(crate) fn unknown(args: Args<'_>) -> Failure {
    if let Some(parent) = find(&args[..1]) {
        let advice = format!("'. Try {} HELP.", parent.name.to_uppercase());
        return Failure::about("ERR unknown subcommand '", printed(args[1], 128), &advice);
    }
    let mut quoted = Vec::new();
    for arg in &args[1..] {
        let Some(room @ 1..) = 128usize.checked_sub(quoted.len()) else { break };
        quoted.extend([b"'", printed(arg, room), b"' "].concat());
    }
    let link: &[u8] = if args.len() > 1 { b"', with args beginning with: " } else { b"'" };
    Failure::Composed([b"ERR unknown command '", printed(args[0], 128), link, &quoted].concat())
}

/// The text of `docs/commands.md`.
pub fn commands_markdown() -> String {
    let mut text = String::from(
        "# Commands by name\n\n\
         The server and the redis-rs connection answer these commands, with all their options, as Redis 8.8\n\
         does. [compatibility.md] lists the differences.\n\n\
         Any other command gets Redis's unknown-command error. That includes functions, arrays, vector sets,\n\
         `MIGRATE`, replication and ACLs. Scripts need the feature `scripts`, which the `shardis` program has.\n\n\
         This page is generated from the command table: `UPDATE_DOCS=1 cargo test --test wire`.\n\n\
         | group | commands |\n|---|---|\n",
    );
    for families in FAMILIES.chunk_by(|a, b| a.name == b.name) {
        let specs = families.iter().flat_map(|family| family.specs);
        let mut names: Vec<_> = specs.map(|it| it.name.replace('|', " ").to_uppercase()).collect();
        names.sort();
        let _ = writeln!(text, "| {} | `{}` |", families[0].name, names.join("`, `"));
    }
    text + "\n[compatibility.md]: compatibility.md\n"
}
