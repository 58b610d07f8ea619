//! Checks that all of a transaction's queued commands can run, before the first one does.

use shardis_keyspace::{Error, Kind, Result, Room};
use smallvec::SmallVec;

use crate::footprint::Use;
use crate::{Effect, Footprint};

#[derive(Clone, Copy, Default)]
struct KeyState {
    /// The key's kind after the commands so far: `None` until it is looked up, and
    /// `Some(None)` if the key does not exist.
    kind: Option<Option<Kind>>,
    /// Whether the room needed already includes the creation of this key.
    is_counted: bool,
}

/// Tracks each key's kind through the queued commands, and returns the room that they may need. A
/// collection that a command might empty is assumed to remain. `keys` is how many keys were
/// declared, `number_of` gives a key's index among them, and `look` gives its current kind and
/// size.
pub(super) fn rehearse(
    footprint: &Footprint<'_>,
    (keys, number_of): (usize, impl Fn(&[u8]) -> Result<usize>),
    look: impl Fn(&[u8]) -> Result<Option<(Kind, usize)>>,
) -> Result<Room> {
    let mut states: SmallVec<_, 8> = std::iter::repeat_n(KeyState::default(), keys).collect();
    let mut need = Room::default();
    // The uses before this index belong to a command whose condition fails.
    let mut skipped_until = 0;
    for (index, used) in footprint.uses.iter().enumerate() {
        let kind_of = |state: KeyState, key| match state.kind {
            Some(kind) => Ok(kind),
            None => look(key).map(|found| found.map(|(kind, _)| kind)),
        };
        if let Some(guard) = used.guard {
            let end = index + guard.uses as usize;
            for Use { key, .. } in &footprint.uses[index..end] {
                let state = &mut states[number_of(key)?];
                // The answer is kept, since on a server each look is a round trip.
                let kind = kind_of(*state, *key)?;
                state.kind = Some(kind);
                if kind.is_some() != guard.must_exist {
                    skipped_until = end;
                }
            }
        }
        let is_skipped = index < skipped_until;
        let own = number_of(used.key)?;
        let old = kind_of(states[own], used.key)?;
        let mut bytes = used.bytes;
        if let Effect::Reads(Some(expected)) | Effect::Grows(expected) | Effect::Edits(expected) =
            used.effect
            && let Some(found) = old.filter(|&found| found != expected)
        {
            return Err(Error::WrongType { key: Error::boxed_key(used.key), expected, found });
        }
        let new = match used.effect {
            Effect::Reads(_) | Effect::Edits(_) | Effect::Retimes => old,
            Effect::Grows(kind) | Effect::Replaces(kind) => Some(kind),
            Effect::Removes => None,
            Effect::Copies(source) => {
                bytes += look(source)?.map_or(0, |(_, bytes)| bytes);
                kind_of(states[number_of(source)?], source)?.or(old)
            }
            Effect::Takes(source) => {
                let from = number_of(source)?;
                let kind = kind_of(states[from], source)?.ok_or(Error::NoSuchKey)?;
                if !is_skipped {
                    states[from].kind = Some(None);
                    states[own].is_counted = true;
                }
                Some(kind)
            }
        };
        let new = if is_skipped { old } else { new };
        let is_new = old.is_none() && new.is_some() && !states[own].is_counted;
        states[own].is_counted |= is_new;
        need += if is_new { Room::new_key(used.key, bytes) } else { Room::bytes(bytes) };
        states[own].kind = Some(new);
    }
    Ok(need)
}
