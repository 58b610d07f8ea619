//! Copies all keys from one backend to another, and compares the two.
//!
//! There are up to three passes over the source: a check for keys that would be overwritten and for
//! enough memory, the copy, and the comparison. A key arrives whole or not at all. So after an
//! interruption each key is either absent or the same on both sides, and another run skips the keys
//! that have arrived.

mod held;
mod read;
mod side;
mod stream;
mod write;

use std::fmt;

use parking_lot::Mutex;
use shardis_commands::prelude::*;
use shardis_keyspace::{Data, Error, Result, Value};

pub use self::held::Held;
pub use self::side::{Side, page_of_keyspace};
use self::write::write_page;

/// The number of threads. While some wait for replies, the others prepare their next pages.
const WORKERS: usize = 4;
const NAMED_KEYS: usize = 10;
/// The memory to allow for a server's buffers of incoming requests.
const BUFFER_BYTES: usize = 1 << 20;

/// The options of [`migrate`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MigrateOptions {
    /// Replace keys that already exist in the destination with different contents. Without this
    /// option, such keys stop the migration before anything is written.
    pub overwrite: bool,
    /// Copy only the keys that match this glob.
    pub pattern: Option<Value>,
    /// Check both sides and count what would be copied, but write nothing.
    pub dry_run: bool,
}

impl MigrateOptions {
    /// Sets [`overwrite`](field@Self::overwrite).
    #[must_use]
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Sets [`pattern`](field@Self::pattern).
    #[must_use]
    pub fn pattern(self, glob: impl AsRef<[u8]>) -> Self {
        Self { pattern: Some(glob.as_ref().into()), ..self }
    }

    /// Sets [`dry_run`](field@Self::dry_run).
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// A pass over the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Looking for keys that would be overwritten, and adding up the memory that the copy needs.
    Checking,
    /// Writing the keys to the destination.
    Copying,
    /// Reading both sides again, to verify the copy.
    Comparing,
}

/// How far a migration has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The current pass.
    pub phase: Phase,
    /// How many keys this pass has seen so far.
    pub done: usize,
    /// How many keys the source had at the start.
    pub total: usize,
}

/// What a migration did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migration {
    /// How many keys were written, or in a dry run would be.
    pub copied: usize,
    /// How many keys were found to be the same on both sides at the end.
    pub compared: usize,
    /// The keys that will not work in the destination.
    pub warnings: Vec<Warning>,
    /// The source's databases that have keys but were not copied, since only one database was
    /// selected.
    pub dbs_left: Vec<usize>,
}

/// A key that will not work in the destination.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// The key's database in the source.
    pub db: usize,
    /// The key's name.
    pub key: Value,
    /// Why the key will not work.
    pub reason: String,
    /// Whether the key was copied anyway.
    pub was_copied: bool,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = if self.was_copied { "was copied" } else { "was left out" };
        write!(f, "key {:?} in database {} {fate}: {}", self.key, self.db, self.reason)
    }
}

/// Why a migration failed. Each `keys` list has the first ten keys concerned, with their databases.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum MigrateError {
    #[error(transparent)]
    Backend(#[from] Error),
    #[error(
        "nothing was written, since the destination has other contents for {count} keys: {}",
        listed(keys)
    )]
    WouldOverwrite { count: usize, keys: Vec<(usize, Value)> },
    #[error(
        "{count} keys differ after the copy, since a side was written to or has evicted them: {}",
        listed(keys)
    )]
    Differs { count: usize, keys: Vec<(usize, Value)> },
    #[error(
        "the destination would evict keys: it has room for {room_bytes} bytes, and needs about {needed_bytes}"
    )]
    NoRoom { needed_bytes: usize, room_bytes: usize },
    #[error(
        "nothing was written, since the source's database 0 is empty: name one of {used:?}, or none on either side"
    )]
    UnclearDatabase { used: Vec<usize> },
}

fn listed(keys: &[(usize, Value)]) -> String {
    keys.iter().map(|(db, key)| format!("{key:?} in database {db}")).collect::<Vec<_>>().join(", ")
}

#[derive(Default)]
struct Tally {
    migration: Migration,
    seen: usize,
    needed_bytes: usize,
    differences: usize,
    different: Vec<(usize, Value)>,
}

/// Copies every key of `from` to `to` with its type and deadlines, and then compares the two. The
/// source is neither changed nor stalled, but a key written during the migration makes the
/// comparison fail.
///
/// If both handles are on database 0, every database is copied. Otherwise only the database of
/// `from` is copied, to the database of `to`. As an exception, if `from` is on database 0 and that
/// is empty, the source's database with the same number as that of `to` is copied.
pub fn migrate<F: Side, T: Side>(
    from: &F,
    to: &T,
    options: MigrateOptions,
    progress: impl Fn(Progress) + Sync,
) -> Result<Migration, MigrateError> {
    let used = from.used_dbs()?;
    let pairs = match (from.db_index(), to.db_index()) {
        (0, 0) => used.iter().map(|&db| (db, db)).collect(),
        (0, target) if used.is_empty() || used.contains(&0) => vec![(0, target)],
        (0, target) if used.contains(&target) => vec![(target, target)],
        (0, _) => return Err(MigrateError::UnclearDatabase { used }),
        pair => vec![pair],
    };
    let is_left = |db: &usize| from.db_index() == 0 && pairs.iter().all(|(source, _)| source != db);
    let migration =
        Migration { dbs_left: used.into_iter().filter(is_left).collect(), ..Migration::default() };
    let pairs =
        pairs.into_iter().map(|(source, target)| Ok((from.on_db(source)?, to.on_db(target)?)));
    let pairs: Vec<(F, T)> = pairs.collect::<Result<_>>()?;
    let total = pairs.iter().map(|(from, _)| from.dbsize()).sum::<Result<_>>()?;
    let is_occupied = pairs.iter().map(|(_, to)| to.dbsize()).sum::<Result<usize>>()? > 0;
    let tally = Mutex::new(Tally { migration, ..Tally::default() });
    let evicts = to.may_evict_state()?;
    // If the destination evicts, pages are written one at a time, each after a check of its free
    // memory.
    let turn = to.room_before_eviction()?.map(|_| Mutex::new(()));
    let must_check = is_occupied && !options.overwrite || turn.is_some();
    let phases: &[_] = match (options.dry_run, must_check) {
        (true, _) => &[Phase::Checking],
        (false, true) => &[Phase::Checking, Phase::Copying, Phase::Comparing],
        (false, false) => &[Phase::Copying, Phase::Comparing],
    };
    for &phase in phases {
        tally.lock().seen = 0;
        progress(Progress { phase, done: 0, total });
        for (from, to) in &pairs {
            for_each_page(from, options.pattern.as_deref(), |mut page| {
                let (db, seen) = (from.db_index(), page.len());
                if phase == Phase::Copying || options.dry_run {
                    let warnings = page.iter().filter_map(|held| warning::<F, T>(db, held, evicts));
                    tally.lock().migration.warnings.extend(warnings);
                }
                page.retain(|held| held.data.is_ok());
                match phase {
                    Phase::Copying => {
                        let _turn = turn.as_ref().map(Mutex::lock);
                        if turn.is_some() {
                            check_room(to, bytes_to_write::<T>(&page, &to.read_like(&page)?))?;
                        }
                        let copied = write_page(to, &page, options.overwrite)?;
                        tally.lock().migration.copied += copied;
                    }
                    _ => compare_page((db, to), &page, (phase, options.dry_run), &tally)?,
                }
                let mut tally = tally.lock();
                tally.seen += seen;
                progress(Progress { phase, done: tally.seen, total });
                Ok(())
            })?;
        }
        let tally = &mut *tally.lock();
        let count = std::mem::take(&mut tally.differences);
        let keys = std::mem::take(&mut tally.different);
        match phase {
            Phase::Checking if count == 0 || options.overwrite => {
                check_room(to, tally.needed_bytes)?
            }
            Phase::Checking => return Err(MigrateError::WouldOverwrite { count, keys }),
            _ if count > 0 => return Err(MigrateError::Differs { count, keys }),
            _ => {}
        }
    }
    Ok(tally.into_inner().migration)
}

/// The memory needed to write `page`, leaving out keys that the destination already has with the
/// same contents. `found` has the destination's copy of each key.
fn bytes_to_write<T: Side>(page: &[Held], found: &[Option<Held>]) -> usize {
    let new = page.iter().zip(found).filter(|(held, other)| !held.is_same(other.as_ref(), 0));
    new.map(|(held, _)| held.bytes_on(T::IS_SERVER)).sum()
}

fn check_room<T: Side>(to: &T, bytes: usize) -> Result<(), MigrateError> {
    let needed_bytes = bytes + if T::IS_SERVER { bytes.min(BUFFER_BYTES) } else { 0 };
    match to.room_before_eviction()? {
        Some(room_bytes) if room_bytes < needed_bytes => {
            Err(MigrateError::NoRoom { needed_bytes, room_bytes })
        }
        _ => Ok(()),
    }
}

fn warning<F: Side, T: Side>(db: usize, held: &Held, evicts: bool) -> Option<Warning> {
    let reason = match &held.data {
        Err(reason) => reason,
        Ok(Data::String(bytes))
            if T::IS_SERVER && !F::IS_SERVER && shardis_bloom::Filter::open(&**bytes).is_ok() =>
        {
            "it is a Bloom filter, which to Redis is only a string"
        }
        Ok(_) if evicts && held.key.starts_with(b"shardis:") => {
            "a recipe needs it, and the server may evict it"
        }
        Ok(_) => return None,
    };
    Some(Warning {
        db,
        key: held.key.clone(),
        reason: reason.into(),
        was_copied: held.data.is_ok(),
    })
}

fn compare_page<T: Side>(
    (db, to): (usize, &T),
    page: &[Held],
    (phase, is_dry_run): (Phase, bool),
    tally: &Mutex<Tally>,
) -> Result<()> {
    let found = to.read_like(page)?;
    // The time is read after both sides, so a key or field that expired between the two reads is
    // ignored on both.
    let now_ms = to.now_ms()?;
    let mut tally = tally.lock();
    if phase == Phase::Checking {
        tally.needed_bytes += bytes_to_write::<T>(page, &found);
    }
    for (held, other) in page.iter().zip(found) {
        let is_same = held.is_same(other.as_ref(), now_ms);
        tally.migration.copied += usize::from(is_dry_run && !is_same);
        if is_same {
            tally.migration.compared += usize::from(phase == Phase::Comparing || is_dry_run);
        } else if other.is_some() || phase == Phase::Comparing {
            tally.differences += 1;
            if tally.different.len() < NAMED_KEYS {
                tally.different.push((db, held.key.clone()));
            }
        }
    }
    Ok(())
}

/// Calls `visit` on each page of a scan, from several threads. The threads take turns to advance
/// the cursor, and then read and visit their pages in parallel.
fn for_each_page(
    from: &impl Side,
    pattern: Option<&[u8]>,
    visit: impl Fn(Vec<Held>) -> Result<(), MigrateError> + Sync,
) -> Result<(), MigrateError> {
    let next = Mutex::new(Some(0));
    let step = || {
        let mut next = next.lock();
        let Some(cursor) = next.take() else { return Ok(false) };
        let (cursor, read) = from.page(cursor, pattern)?;
        *next = Some(cursor).filter(|&cursor| cursor != 0);
        drop(next);
        visit(read()?).map(|()| true)
    };
    let work = || {
        while step().inspect_err(|_| *next.lock() = None)? {}
        Ok(())
    };
    std::thread::scope(|scope| {
        // Where no thread can start, the caller does all the work.
        let helpers =
            [(); WORKERS - 1].map(|()| std::thread::Builder::new().spawn_scoped(scope, work));
        let own = work();
        let joined = helpers.into_iter().flatten().map(|it| it.join());
        joined
            .map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .fold(own, Result::and)
    })
}
