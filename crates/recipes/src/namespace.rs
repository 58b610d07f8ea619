//! Keys built from escaped parts, so that different parts never give the same key.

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
    /// The namespace of the keys that start with `name` and a colon.
    pub fn new(backend: &B, name: impl Display) -> Self {
        Self { backend: backend.clone(), prefix: escaped(name) + ":" }
    }

    /// A nested namespace, whose prefix is this one's followed by `part`.
    #[must_use]
    pub fn child(&self, part: impl Display) -> Self {
        Self { backend: self.backend.clone(), prefix: self.key(part) + ":" }
    }

    /// As [`Self::child`], with `id` in braces as a hash tag. On Redis Cluster the new namespace's
    /// keys then share a slot, and can be in one transaction.
    #[must_use]
    pub fn entity(&self, id: impl Display) -> Self {
        // Redis does not treat empty braces as a hash tag, so an empty id becomes `%`. No other id
        // escapes to a lone `%`.
        let id = escaped(id);
        let id = if id.is_empty() { "%" } else { id.as_str() };
        Self { backend: self.backend.clone(), prefix: format!("{}{{{id}}}:", self.prefix) }
    }

    /// The key made of this namespace's prefix and `part`.
    pub fn key(&self, part: impl Display) -> String {
        [&*self.prefix, &escaped(part)].concat()
    }

    /// The keys of this namespace, including nested namespaces. This scans the whole database.
    pub fn scan(&self) -> impl Iterator<Item = Result<Value>> {
        let pattern = format!("{}*", self.prefix);
        shardis_commands::pages(move |cursor| {
            self.backend.scan_page(cursor, ScanOptions::from(&pattern))
        })
    }

    two_forms! {
        /// Deletes the keys that [`Self::scan`] finds, a few at a time, and returns how many there
        /// were.
        fn clear, clear_async() -> Result<usize> = delete_all;
    }

    async fn delete_all(&self, mode: Mode) -> Result<usize> {
        mode.on(&self.backend)
            .delete_matching(format!("{}*", self.prefix).as_bytes(), |_| true)
            .await
    }
}
