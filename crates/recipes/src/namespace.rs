//! Keys made of parts that cannot run into each other.

use std::fmt::Display;

use shardis_commands::ScanOptions;
use shardis_commands::prelude::*;
use shardis_keyspace::{Result, Value};

use crate::io::Mode;
use crate::state::escaped;

/// A prefix for keys such as `SHOP:DEVICE:{42}:STATUS`. A part may be any text: `:`, braces, glob
/// characters and `%` are escaped, so one id never reaches another's keys.
#[derive(Clone, Debug)]
pub struct Namespace<B> {
    backend: B,
    prefix: String,
}

impl<B: Backend> Namespace<B> {
    /// The keys that start with `name` and a colon.
    pub fn new(backend: &B, name: impl Display) -> Self {
        Self { backend: backend.clone(), prefix: escaped(name) + ":" }
    }

    /// The namespace one part deeper.
    #[must_use]
    pub fn child(&self, part: impl Display) -> Self {
        Self { backend: self.backend.clone(), prefix: self.key(part) + ":" }
    }

    /// As [`Self::child`], with the part in braces. On Redis Cluster its keys then share a slot, and
    /// can be in one transaction.
    #[must_use]
    pub fn entity(&self, id: impl Display) -> Self {
        // Redis takes empty braces for no tag at all, and no other id is escaped as a lone `%`.
        let id = Some(escaped(id)).filter(|id| !id.is_empty()).unwrap_or("%".into());
        Self { backend: self.backend.clone(), prefix: format!("{}{{{id}}}:", self.prefix) }
    }

    /// The key with this last part.
    pub fn key(&self, part: impl Display) -> String {
        [&*self.prefix, &escaped(part)].concat()
    }

    /// Its keys, and those of the namespaces within it. It scans the whole database.
    pub fn scan(&self) -> impl Iterator<Item = Result<Value>> {
        let pattern = format!("{}*", self.prefix);
        shardis_commands::pages(move |cursor| {
            self.backend.scan_page(cursor, ScanOptions::from(&pattern))
        })
    }

    two_forms! {
        /// Deletes what [`Self::scan`] finds, a few keys at a time, and returns how many there were.
        fn clear, clear_async() -> Result<usize> = delete_all;
    }

    async fn delete_all(&self, mode: Mode) -> Result<usize> {
        mode.on(&self.backend)
            .delete_matching(format!("{}*", self.prefix).as_bytes(), |_| true)
            .await
    }
}
