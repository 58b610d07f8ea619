//! The Bloom filter of the ids that exist.

use shardis_commands::prelude::*;
use shardis_commands::{ToValue, cmd};
use shardis_keyspace::{KeyProblem, Result};

use super::settings::Cache;
use crate::io::{Io, Mode, block_on};
use crate::state::{check_never_evicts, escaped, require};

const IDS_PER_BATCH: usize = 256;

impl<B: Backend, V, C> Cache<B, V, C> {
    /// The filter's key, and the key whose presence marks the filter as complete.
    fn filter_keys(&self) -> [String; 2] {
        ["", ":full"]
            .map(|end| format!("shardis:{{filter:{}}}{end}", escaped(&self.settings.prefix)))
    }

    /// Adds `ids`, which must be all the ids that exist, to the Bloom filter. From then on, an id
    /// that the filter rules out is not loaded.
    pub fn fill_filter(&self, ids: impl IntoIterator<Item: ToValue>) -> Result<()> {
        let [filter, full] = self.filter_keys();
        let mut ids = ids.into_iter();
        require(self.settings.bloom.is_some(), &filter, "the cache has no Bloom filter")?;
        check_never_evicts(&self.backend, &filter)?;
        loop {
            let batch: Vec<_> = ids.by_ref().take(IDS_PER_BATCH).collect();
            if batch.is_empty() {
                break;
            }
            block_on(self.add_to_filter(Mode::Blocking, batch.as_slice()))?;
        }
        self.backend.set(full, true)
    }

    two_forms! {
        /// Adds a new id to the Bloom filter, if the cache has one. [`Self::set`] does so too.
        fn allow, allow_async(id: impl ToValue) -> Result<()> = add_id;
    }

    async fn add_id(&self, mode: Mode, id: impl ToValue) -> Result<()> {
        self.allow_key(mode, &self.key(&id)).await
    }

    pub(super) async fn allow_key(&self, mode: Mode, key: &[u8]) -> Result<()> {
        self.add_to_filter(mode, &[&key[self.settings.prefix.len()..]]).await
    }

    async fn add_to_filter(&self, mode: Mode, ids: &[impl ToValue]) -> Result<()> {
        let Some(options) = self.settings.bloom else { return Ok(()) };
        let [filter, _] = self.filter_keys();
        let added = mode.on(&self.backend).run(cmd::bf_insert(&filter, ids, Some(options))).await;
        let added = added.and_then(|added| added.into_iter().try_for_each(|it| it.map(drop)));
        added.map_err(|error| KeyProblem::Failed(error).at(filter))
    }

    pub(super) async fn cannot_exist(&self, io: Io<'_, B>, key: &[u8]) -> Result<bool> {
        let [filter, full] = self.filter_keys();
        let id = &key[self.settings.prefix.len()..];
        // The marker is read first, so that a filter that is still being filled is never trusted.
        Ok(io.read(cmd::exists(full)).await? && !io.read(cmd::bf_exists(filter, id)).await?)
    }
}
