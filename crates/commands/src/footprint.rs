//! The keys that a command uses, and how.

use shardis_keyspace::Kind;
use smallvec::SmallVec;

use crate::{Key, ToValue};

/// What a command requires of a key, and what the key holds afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect<'a> {
    /// Changes nothing. With a kind, the key must be absent or of that kind.
    Reads(Option<Kind>),
    /// Needs the key to be absent or of this kind, and may add to it or create it.
    Grows(Kind),
    /// Needs the key to be absent or of this kind, and never creates it.
    Edits(Kind),
    /// Leaves a value of this kind, whatever was there.
    Replaces(Kind),
    /// May change a key of any kind, as setting a deadline does, and is taken to keep its kind.
    Retimes,
    /// Removes any kind of key.
    Removes,
    /// Leaves a copy of another key's value.
    Copies(&'a [u8]),
    /// Leaves another key's value, and removes that key.
    Takes(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Use<'a> {
    pub key: &'a [u8],
    pub effect: Effect<'a>,
    /// An upper bound on the value's growth, as far as the arguments show it.
    pub bytes: usize,
    pub guard: Option<Guard>,
}

/// The condition of a command that writes only if its keys all exist, or are all absent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guard {
    pub must_exist: bool,
    /// How many uses the condition covers, starting with the one that has it.
    pub uses: u32,
}

impl Use<'_> {
    pub fn writes(&self) -> bool {
        !matches!(self.effect, Effect::Reads(_))
    }
}

/// The keys of some commands, in order. Batches prefetch them, and transactions check them.
#[derive(Debug, Default)]
pub struct Footprint<'a> {
    pub(crate) uses: SmallVec<Use<'a>, 4>,
    pub(crate) is_unbounded: bool,
}

/// The most bytes that a collection needs for an element, beyond the element's own.
pub(crate) const ELEMENT_OVERHEAD: usize = 32;

/// About how much a collection grows when it gains `elements`.
#[inline]
pub(crate) fn growth<'a, V: ToValue + 'a>(elements: impl IntoIterator<Item = &'a V>) -> usize {
    elements.into_iter().map(|element| element.to_bytes().len() + ELEMENT_OVERHEAD).sum()
}

impl<'a> Footprint<'a> {
    /// Writes a command's name and its keys.
    pub(crate) fn describe(&self, name: &str, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut tuple = f.debug_tuple(name);
        for used in &self.uses {
            tuple.field(&shardis_keyspace::Value::new(used.key));
        }
        tuple.finish()
    }

    /// The keys, in the order that they were noted.
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        self.uses.iter().map(|used| used.key)
    }

    /// Whether any key may be changed.
    pub fn writes(&self) -> bool {
        self.uses.iter().any(Use::writes)
    }

    /// Whether a command uses keys that cannot be listed before it runs.
    pub fn is_unbounded(&self) -> bool {
        self.is_unbounded
    }

    /// Notes a key whose value grows by at most `bytes`.
    #[inline]
    pub fn add(&mut self, key: &'a impl Key, effect: Effect<'a>, bytes: usize) {
        self.uses.push(Use { key: key.as_ref(), effect, bytes, guard: None });
    }

    /// Notes several keys that have the same `effect`, and whose values do not grow.
    pub fn add_each(&mut self, keys: &'a [impl Key], effect: Effect<'a>) {
        keys.iter().for_each(|key| self.add(key, effect, 0));
    }

    /// Notes that the command uses keys that cannot be listed before it runs.
    pub fn unbounded(&mut self) {
        self.is_unbounded = true;
    }

    /// Runs `note`, whose writes happen only if its keys all exist or, if `must_exist` is false, are
    /// all absent. With `None` they always happen.
    #[inline]
    pub(crate) fn guarded(&mut self, must_exist: Option<bool>, note: impl FnOnce(&mut Self)) {
        let start = self.uses.len();
        note(self);
        let uses = (self.uses.len() - start) as u32;
        if let (Some(must_exist), Some(first)) = (must_exist, self.uses.get_mut(start)) {
            first.guard = Some(Guard { must_exist, uses });
        }
    }

    pub(crate) fn reads(&mut self, key: &'a impl Key, kind: impl Into<Option<Kind>>) {
        self.add(key, Effect::Reads(kind.into()), 0);
    }

    pub(crate) fn grows(&mut self, key: &'a impl Key, kind: Kind, bytes: usize) {
        self.add(key, Effect::Grows(kind), bytes);
    }

    pub(crate) fn edits(&mut self, key: &'a impl Key, kind: Kind) {
        self.add(key, Effect::Edits(kind), 0);
    }

    /// Notes the keys of a command that reads `sources` and stores its result in `destination`.
    pub(crate) fn derives(
        &mut self,
        (destination, kind): (&'a impl Key, Kind),
        sources: &'a [impl Key],
        source_kind: Option<Kind>,
    ) {
        self.add_each(sources, Effect::Reads(source_kind));
        self.add(destination, Effect::Replaces(kind), 0);
    }
}
