//! The Bloom filter of the ids that exist.

use shardis_commands::prelude::*;
use shardis_commands::{ToValue, cmd};
use shardis_keyspace::{KeyProblem, Result};

use super::settings::Cache;
use crate::io::{Io, Mode, block_on};
use crate::state::{check_never_evicts, escaped, require};

const IDS_PER_BATCH: usize = 256;

impl<B: Backend, V, C> Cache<B, V, C> {
    /// The filter's key, and the key that says it has every id.
    fn filter_keys(&self) -> [String; 2] {
        ["", ":full"]
            .map(|end| format!("shardis:{{filter:{}}}{end}", escaped(&self.settings.prefix)))
    }

    /// Tells the filter of every id that exists. From then on, no other is loaded.
    pub fn fill_filter(&self, ids: impl IntoIterator<Item: ToValue>) -> Result<()> {
        let ([filter, full], mut ids) = (self.filter_keys(), ids.into_iter());
        require(self.settings.bloom.is_some(), &filter, "the cache has no Bloom filter")?;
        check_never_evicts(&self.backend, &filter)?;
        while let batch @ [_, ..] = &ids.by_ref().take(IDS_PER_BATCH).collect::<Vec<_>>()[..] {
            block_on(self.add_to_filter(Mode::Blocking, batch))?;
        }
        self.backend.set(full, true)
    }

    two_forms! {
        /// Tells the filter, if there is one, of an id that has come to exist. [`Self::set`] does so too.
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
        // In this order, so that a filter that is just being filled is not believed.
        let ([filter, full], id) = (self.filter_keys(), &key[self.settings.prefix.len()..]);
        Ok(io.read(cmd::exists(full)).await? && !io.read(cmd::bf_exists(filter, id)).await?)
    }
}
