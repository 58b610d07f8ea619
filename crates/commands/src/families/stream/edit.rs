//! Helpers that the stream commands share: finding a stream or a group, and reporting its changes
//! to the log and as keyspace events.

use std::time::Duration;

use shardis_keyspace::{Access, Error, Log, Result, Slot};
use shardis_stream::{Change, Error as StreamError, Group, Observer, Reader, Stream};

/// The approximate size of a group or a consumer, without its name.
pub(super) const MEMBER_BYTES: usize = 256;

/// Redis's keyspace events for streams, in the order in which one command sends them.
const EVENTS: [&str; 8] = [
    "xgroup-createconsumer",
    "xadd",
    "xtrim",
    "xdel",
    "xsetid",
    "xgroup-create",
    "xgroup-destroy",
    "xgroup-delconsumer",
];

/// The bits of `xadd`, `xtrim` and `xdel`.
const CHANGES_ENTRIES: u16 = 0b1110;

/// Logs a stream's changes, and notes which kinds there were.
pub(super) struct Recorder<'r, 'l> {
    log: &'r mut Log<'l>,
    /// A bit for each of the `EVENTS`, and one more for any other change.
    seen: u16,
}

impl Observer for Recorder<'_, '_> {
    #[inline(always)]
    fn see(&mut self, change: Change<'_>) {
        self.seen |= 1
            << match change {
                Change::ConsumerCreated { .. } => 0,
                Change::Added { .. } => 1,
                Change::Trimmed { .. } => 2,
                Change::Deleted(_) => 3,
                Change::Marked(_) => 4,
                Change::GroupCreated { .. } => 5,
                Change::GroupDestroyed { .. } => 6,
                Change::ConsumerDeleted { .. } => 7,
                _ => EVENTS.len(),
            };
        self.log.see(change);
    }
}

impl Recorder<'_, '_> {
    /// As [`Log::hand_over`].
    pub fn hand_over(&mut self) {
        self.log.hand_over();
    }
}

/// Lends the key's stream to `change`. An absent key starts as an empty stream, which is stored
/// only if `change` changes it.
#[inline(always)]
pub(super) fn edit<T>(
    slot: &mut Slot<'_>,
    growth: usize,
    change: impl FnOnce(&mut Stream, &mut Recorder<'_, '_>) -> Result<T, StreamError>,
) -> Result<T> {
    let (result, seen) = slot.edit(growth, |stream: &mut Stream, _, log| {
        let mut recorder = Recorder { log, seen: 0 };
        let result = change(stream, &mut recorder)?;
        recorder.log.is_unwatched = recorder.seen & CHANGES_ENTRIES == 0;
        Ok(((result, recorder.seen), recorder.seen != 0))
    })?;
    slot.add_events(
        EVENTS.iter().enumerate().filter(|(at, _)| seen & 1 << at != 0).map(|(_, event)| *event),
    );
    Ok(result)
}

#[cold]
fn no_group(key: &[u8], group: &[u8]) -> Error {
    Error::NoSuchGroup { key: Error::boxed_key(key), group: Error::boxed_key(group) }
}

/// The group of this name in the stream at `key`.
#[inline]
pub fn existing_group<'a>(
    stream: Option<&'a Stream>,
    key: &[u8],
    group: &[u8],
) -> Result<&'a Group> {
    stream.and_then(|stream| stream.group(group)).ok_or_else(|| no_group(key, group))
}

/// As [`edit`], for a consumer of a group that must exist. The edit may use the store's reserve,
/// since otherwise a stream in a full store could never be drained.
#[inline(always)]
pub(super) fn edit_as_reader<T>(
    access: &mut Access<'_>,
    [key, group, consumer]: [&[u8]; 3],
    mut change: impl FnMut(&mut Stream, Reader<'_>, &mut Recorder<'_, '_>) -> Result<T, StreamError>,
) -> Result<T> {
    shardis_keyspace::check_len(consumer.len())?;
    access.name_event(&"");
    access.as_upkeep(|access| {
        access.write(key, |slot| {
            let is_new =
                existing_group(slot.view::<Stream>()?, key, group)?.consumer(consumer).is_none();
            let reader = Reader { group, consumer, now_ms: slot.wall_ms() };
            let growth = if is_new { consumer.len() + MEMBER_BYTES } else { 0 };
            edit(slot, growth, |stream, recorder| change(stream, reader, recorder))
        })
    })
}

#[inline]
pub(super) fn elapsed(since_ms: u64, now_ms: u64) -> Duration {
    Duration::from_millis(now_ms.saturating_sub(since_ms))
}

/// Refuses a count of zero. Redis takes zero to mean no limit, so a server cannot be asked for no
/// entries.
pub(crate) fn check_count(count: Option<usize>) -> Result<()> {
    if count == Some(0) {
        Err(Error::InvalidArgument("a count must be above zero"))
    } else {
        Ok(())
    }
}
