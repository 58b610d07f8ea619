//! Unpacking small collections on several threads.
//!
//! Decompressing and repacking a small collection takes many times as long as finding where it
//! ends. So the reading thread copies such values undecoded, and passes them to helper threads in
//! batches.

use std::sync::OnceLock;
use std::thread::{self, Scope};

use crossbeam_channel::Sender;
use shardis_keyspace::{Keyspace, Loader};

use crate::format::{Dialect, types};
use crate::strings::split_length;
use crate::values::Values;
use crate::{Fault, Input};

const BATCH_BYTES: usize = 64 << 10;
const MAX_HELPERS: usize = 7;

/// Keys and their stored values, one after another.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

/// What is needed, beside its bytes, to decode a value and insert it.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub db: usize,
    pub deadline: Option<u64>,
    pub number: u8,
    pub key_len: usize,
    /// Where the value is in its file.
    pub offset: u64,
}

pub(crate) struct Unpacker<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    staging: &'a Keyspace,
    dialect: Dialect,
    /// The first fault that any helper thread has met.
    fault: &'a OnceLock<Fault>,
    batch: Batch,
    helpers: Option<Sender<Batch>>,
}

/// Runs `read`, which must [flush](Unpacker::flush) at its end, and waits for the helpers.
pub(crate) fn with_unpacker<T>(
    (staging, dialect): (&Keyspace, Dialect),
    read: impl FnOnce(&mut Unpacker<'_, '_>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let fault = OnceLock::new();
    let outcome = thread::scope(|scope| {
        read(&mut Unpacker {
            scope,
            staging,
            dialect,
            fault: &fault,
            batch: Batch::default(),
            helpers: None,
        })
    });
    fault.into_inner().map_or(outcome, Err)
}

impl Input<'_> {
    /// The stored size of the next value, if it is a single packed container and small enough to
    /// pass to a helper thread.
    #[inline]
    pub(crate) fn packed_len(&mut self, number: u8) -> Result<Option<usize>, Fault> {
        use types::*;
        let header = match number {
            SET_INTSET | SET_LISTPACK | ZSET_ZIPLIST | ZSET_LISTPACK | HASH_ZIPLIST
            | HASH_LISTPACK | LIST_ZIPLIST => 0,
            // A list of one packed node.
            LIST_OF_LISTPACKS if self.peek(2)?.starts_with(&[1, 2]) => 2,
            LIST_OF_ZIPLISTS if split_length(&mut self.peek(1)?) == Some(1) => 1,
            _ => return Ok(None),
        };
        Ok(self.stored_len(header)?.filter(|&len| len <= BATCH_BYTES).map(|len| header + len))
    }
}

impl Unpacker<'_, '_> {
    #[inline]
    pub fn add(
        &mut self,
        entry: Entry,
        [key, value]: [&[u8]; 2],
        own: (&mut Loader<'_, '_>, &mut Values),
    ) -> Result<(), Fault> {
        self.batch.bytes.extend_from_slice(key);
        self.batch.bytes.extend_from_slice(value);
        self.batch.entries.push(entry);
        if self.batch.bytes.len() < BATCH_BYTES { Ok(()) } else { self.pass_on(own) }
    }

    /// Sends the batch to a helper thread, or unpacks it on this thread if no helper can take it.
    fn pass_on(&mut self, own: (&mut Loader<'_, '_>, &mut Values)) -> Result<(), Fault> {
        if let Some(fault) = self.fault.get() {
            return Err(fault.clone());
        }
        let empty = Batch { bytes: Vec::with_capacity(BATCH_BYTES * 9 / 8), entries: Vec::new() };
        let batch = std::mem::replace(&mut self.batch, empty);
        let helpers = self.helpers.take().unwrap_or_else(|| self.start_helpers());
        match self.helpers.insert(helpers).try_send(batch) {
            Ok(()) => Ok(()),
            Err(unsent) => unsent.into_inner().unpack(own),
        }
    }

    fn start_helpers(&self) -> Sender<Batch> {
        let helpers = thread::available_parallelism().map_or(0, |it| it.get() - 1).min(MAX_HELPERS);
        let (sender, batches) = crossbeam_channel::bounded::<Batch>(2 * helpers);
        for _ in 0..helpers {
            let (staging, dialect, fault) = (self.staging, self.dialect, self.fault);
            let batches = batches.clone();
            // Where no thread can start, the reader does all the work.
            let _ = thread::Builder::new().spawn_scoped(self.scope, move || {
                let outcome = staging.load(|loader| {
                    let mut values = Values::new(dialect, loader.thresholds());
                    loader.work_alone();
                    batches.iter().try_for_each(|batch| batch.unpack((loader, &mut values)))
                });
                if let Err(error) = outcome {
                    let _ = fault.set(error);
                }
            });
        }
        sender
    }

    /// Closes the helpers' channel, and unpacks the last batch on this thread.
    pub fn flush(&mut self, own: (&mut Loader<'_, '_>, &mut Values)) -> Result<(), Fault> {
        self.helpers = None;
        std::mem::take(&mut self.batch).unpack(own)
    }
}

impl Batch {
    fn unpack(self, (loader, values): (&mut Loader<'_, '_>, &mut Values)) -> Result<(), Fault> {
        let mut nothing = std::io::empty();
        let mut key = Vec::new();
        let mut input = Input::holding(self.bytes, &mut nothing);
        for Entry { db, deadline, number, key_len, offset } in self.entries {
            key.clear();
            key.extend_from_slice(input.take(key_len as u64)?);
            input.renumber(offset);
            let data = values.read(&mut input, number).map_err(|fault| fault.naming(&key))?;
            loader.add((db, &key), data, deadline)?;
        }
        Ok(())
    }
}
