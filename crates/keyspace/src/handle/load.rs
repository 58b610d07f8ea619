//! Fills a keyspace with many keys at once.
//!
//! Keys are gathered by shard, so that a shard is locked once for thousands of them and their cache
//! misses overlap. Other threads insert them while the caller goes on reading.

use std::sync::OnceLock;
use std::thread::{self, Scope};

use crossbeam_channel::{Sender, TrySendError};
use shardis_types::{Error, Kind, Result, Value};

use super::keyspace::Keyspace;
use crate::access::{Access, Core, Route, check_db};
use crate::limit::Room;
use crate::record::{Data, Thresholds};
use crate::shard::{MAX_INLINE_STRING_BYTES, Slot, check_len};
use crate::snapshot::{Flat, Records};

/// How many bytes are buffered for all shards together.
const GATHERED_BYTES: usize = 4 << 20;
const MAX_HELPERS: usize = 3;
const PREFETCH_AHEAD: usize = 8;

type Part = (usize, Records);

/// Takes keys for [`Keyspace::load`]. A key's failure may be reported by a later call.
pub struct Loader<'scope, 'a> {
    core: &'a Core,
    scope: &'scope Scope<'scope, 'a>,
    failure: &'a OnceLock<Error>,
    /// By shard.
    parts: Vec<Records>,
    part_bytes: usize,
    helpers: Option<Sender<Part>>,
    thresholds: Thresholds,
}

impl Keyspace {
    /// Inserts the keys that `fill` gives, and fails with [`Error::KeyExists`] if one comes twice.
    /// It is not atomic, so it is meant for a [staging](Self::staging) keyspace.
    pub fn load<E: From<Error>>(
        &self,
        fill: impl FnOnce(&mut Loader<'_, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (core, failure) = (&*self.core, OnceLock::new());
        let thresholds = self.access().thresholds()?;
        thread::scope(|scope| {
            let parts = (0..core.shards.len()).map(|_| Records::default()).collect();
            let part_bytes = GATHERED_BYTES / core.shards.len();
            let failure = &failure;
            let mut loader =
                Loader { core, scope, failure, parts, part_bytes, helpers: None, thresholds };
            fill(&mut loader)?;
            for part in std::mem::take(&mut loader.parts).into_iter().enumerate() {
                loader.dispatch(part)?;
            }
            Ok::<_, E>(())
        })?;
        failure.into_inner().map_or(Ok(()), |error| Err(error.into()))
    }
}

impl Loader<'_, '_> {
    /// The sizes at which the keyspace's collections change their encoding.
    pub fn thresholds(&self) -> Thresholds {
        self.thresholds
    }

    /// Keeps the loader from starting threads, for a caller that keeps the processors busy itself.
    pub fn work_alone(&mut self) {
        self.helpers = Some(crossbeam_channel::bounded(0).0);
    }

    /// Adds a string.
    #[inline]
    pub fn add_string(
        &mut self,
        (db, key): (usize, &[u8]),
        bytes: &[u8],
        deadline: Option<u64>,
    ) -> Result<()> {
        if bytes.len() > MAX_INLINE_STRING_BYTES {
            return self.add((db, key), Data::String(Value::shared(bytes.into())), deadline);
        }
        self.gather(db, key, |part| {
            part.push_flat(Flat { key, kind: Kind::String, bytes, deadline })
        })
    }

    /// Adds a value of any kind. An empty collection is left out.
    pub fn add(
        &mut self,
        (db, key): (usize, &[u8]),
        data: Data,
        deadline: Option<u64>,
    ) -> Result<()> {
        self.gather(db, key, |part| match data.as_packed() {
            _ if data.is_emptied() => {}
            Some(bytes) if bytes.len() <= MAX_INLINE_STRING_BYTES => {
                part.push_flat(Flat { key, kind: data.kind(), bytes, deadline });
            }
            _ => part.push_big(key, data, deadline),
        })
    }

    #[inline(always)]
    fn gather(&mut self, db: usize, key: &[u8], push: impl FnOnce(&mut Records)) -> Result<()> {
        check_len(key.len())?;
        let shard = self.core.shard_of(key);
        if self.parts[shard].db != db || self.parts[shard].weight() >= self.part_bytes {
            self.renew(shard, db)?;
        }
        push(&mut self.parts[shard]);
        Ok(())
    }

    #[cold]
    fn renew(&mut self, shard: usize, db: usize) -> Result<()> {
        let is_full = self.parts[shard].weight() >= self.part_bytes;
        let empty =
            Records::new(check_db(db)?, if is_full { self.part_bytes * 17 / 16 } else { 0 });
        if is_full && self.helpers.is_none() {
            self.start_helpers();
        }
        let part = std::mem::replace(&mut self.parts[shard], empty);
        self.dispatch((shard, part))
    }

    fn start_helpers(&mut self) {
        let helpers = thread::available_parallelism().map_or(0, |it| it.get() - 1).min(MAX_HELPERS);
        // The shards' buffers fill at about the same time, so the channel has capacity for a burst
        // of them.
        let (sender, parts) = crossbeam_channel::bounded(self.parts.len() / 2 + 1);
        for _ in 0..helpers {
            let (core, failure, parts) = (self.core, self.failure, parts.clone());
            // Where no thread can start, the caller does all the work.
            let _ = thread::Builder::new().spawn_scoped(self.scope, move || {
                let outcome = parts.into_iter().try_for_each(|part| insert(core, part));
                let _ = outcome.map_err(|error| failure.set(error));
            });
        }
        self.helpers = Some(sender);
    }

    /// Passes a part to a helper thread, or inserts it on this thread if no helper can take it.
    fn dispatch(&mut self, part: Part) -> Result<()> {
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        let unsent = match &self.helpers {
            Some(helpers) => helpers.try_send(part).err().map(TrySendError::into_inner),
            None => Some(part),
        };
        unsent.map_or(Ok(()), |part| insert(self.core, part))
    }
}

fn insert(core: &Core, (shard, mut records): Part) -> Result<()> {
    if records.weight() == 0 {
        return Ok(());
    }
    let (db, mut big) = (records.db, std::mem::take(&mut records.big));
    let hashes: Vec<_> = records.flat().map(|flat| core.services.hasher.hash(flat.key)).collect();
    let route = |hash| Route { shard: shard as u32, hash };
    let is_new = |slot: &Slot<'_>| if slot.exists() { Err(Error::KeyExists) } else { Ok(()) };
    Access::new(core, db).lock_set([shard].into_iter().collect(), Vec::new, |access| {
        access.commit_to(Room::default())?;
        for (at, flat) in records.flat().enumerate() {
            access.write_held(route(hashes[at]), flat.key, |slot| {
                if let Some(&hash) = hashes.get(at + PREFETCH_AHEAD) {
                    slot.prefetch(hash);
                }
                is_new(slot).and_then(|()| slot.put_flat(flat))
            })?;
        }
        for (key, data, deadline) in big.drain(..) {
            let mut data = Some(data);
            access.write_held(route(core.services.hasher.hash(&key)), &key, |slot| {
                is_new(slot).and_then(|()| slot.put(data.take().expect("it runs once"), deadline))
            })?;
        }
        Ok(())
    })
}
