//! Setting a store up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use shardis_aof::{FileSystem, Folder, Fsync, Settings};
use shardis_keyspace::{Bound, Clock, Eviction, Keyspace, Options, Result, Thresholds};

use crate::Store;
use crate::store::Services;

/// Only [`Builder::persist`] refers to [`open_folder`], so a program that never calls `persist`
/// does not link the log's code.
type OpenFolder = fn(&Keyspace, &Path, Fsync, Settings) -> Result<Folder>;

fn open_folder(keyspace: &Keyspace, dir: &Path, fsync: Fsync, files: Settings) -> Result<Folder> {
    let replayer = |staging| shardis_wire::replayer(staging, keyspace.now_ms());
    Folder::open(keyspace, (dir, fsync), files, &replayer)
}

/// The settings of a [`Store`] that is not open yet.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    options: Options,
    folder: Option<(PathBuf, Fsync, OpenFolder)>,
    files: Settings,
    #[cfg(feature = "scripts")]
    script_limits: shardis_session::ScriptLimits,
}

impl Builder {
    /// Limits the store's resident memory, which includes its records, its index, unused space in
    /// its pages and the eviction policy's state.
    pub fn max_memory(mut self, bytes: usize, eviction: Eviction) -> Self {
        self.options.max_memory = Some(Bound { limit: bytes, eviction });
        self
    }

    /// Limits the number of keys, over all databases.
    pub fn max_keys(mut self, keys: usize, eviction: Eviction) -> Self {
        self.options.max_keys = Some(Bound { limit: keys, eviction });
        self
    }

    /// Protects the keys that start with `prefix` from eviction. The prefix `shardis:` is always
    /// protected.
    pub fn protect(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.options.protected.push(prefix.as_ref().to_vec());
        self
    }

    /// Keeps the data in a folder, which is created if it is missing. The store loads what the
    /// folder holds, whether shardis or Redis wrote it, and then logs every write there.
    pub fn persist(mut self, dir: impl AsRef<Path>, fsync: Fsync) -> Self {
        self.folder = Some((dir.as_ref().into(), fsync, open_folder));
        self
    }

    /// Sets when the log is rewritten in the background: once it is longer than both `bytes` and
    /// the snapshot that it starts from. The default is 64 MiB.
    pub fn rewrite_log_after(mut self, bytes: u64) -> Self {
        self.files.rewrite_after_bytes = bytes;
        self
    }

    #[doc(hidden)]
    pub fn file_system(mut self, fs: impl FileSystem) -> Self {
        self.files.fs = Arc::new(fs);
        self
    }

    /// Sets the number of shards, from 1 to 1,024. The default is 64, or fewer under a small limit.
    pub fn shards(mut self, shards: usize) -> Self {
        self.options.shards = Some(shards);
        self
    }

    /// A clock in place of the system's, such as a [`ManualClock`](crate::ManualClock) for tests.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.options.clock = Some(Arc::new(clock));
        self
    }

    /// Fixes the hash seed, so that hashing and eviction are the same on every run. Anyone who
    /// knows the seed can choose keys that collide.
    #[doc(hidden)]
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = Some(seed);
        self
    }

    /// The most fields that a packed hash has. The default is 512.
    pub fn hash_max_listpack_entries(self, entries: usize) -> Self {
        self.thresholds(|thresholds| thresholds.hash.max_listpack_entries = entries)
    }

    /// The longest field or value that a packed hash has, in bytes. The default is 64.
    pub fn hash_max_listpack_value(self, bytes: usize) -> Self {
        self.thresholds(|thresholds| thresholds.hash.max_listpack_value = bytes)
    }

    /// Changes the sizes above which collections switch from their packed encodings.
    pub fn thresholds(mut self, change: impl FnOnce(&mut Thresholds)) -> Self {
        change(&mut self.options.thresholds);
        self
    }

    /// Sets how long one script may run, and how much memory scripts may take. The defaults are 30
    /// seconds and 256 MiB. A script that exceeds either limit fails, and the writes that it has
    /// made stay.
    #[cfg(feature = "scripts")]
    pub fn script_limits(mut self, max_time: std::time::Duration, max_bytes: usize) -> Self {
        self.script_limits = shardis_session::ScriptLimits { max_time, max_bytes };
        self
    }

    /// Makes the store.
    pub fn open(self) -> Result<Store> {
        let keyspace = Keyspace::new(self.options)?;
        let files = self.files;
        let folder = match self.folder {
            Some((dir, fsync, open)) => {
                Some(Arc::new(open(&keyspace, &dir, fsync, files.clone())?))
            }
            None => None,
        };
        Ok(Store {
            keyspace,
            services: Services {
                folder,
                files,
                #[cfg(feature = "scripts")]
                script_limits: self.script_limits,
                ..Services::default()
            }
            .into(),
        })
    }
}
