//! Setting a store up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use shardis_aof::{FileSystem, Folder, Fsync, Settings};
use shardis_keyspace::{Bound, Clock, Eviction, Keyspace, Options, Result, Thresholds};

use crate::Store;
use crate::store::Services;

/// Only [`Builder::persist`] names [`open_folder`], so a program that never calls it does not link the log.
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
    /// Limits the resident memory that the store holds: records, index, slack and the eviction policy's state.
    pub fn max_memory(mut self, bytes: usize, eviction: Eviction) -> Self {
        self.options.max_memory = Some(Bound { limit: bytes, eviction });
        self
    }

    /// Limits the number of keys, over all databases.
    pub fn max_keys(mut self, keys: usize, eviction: Eviction) -> Self {
        self.options.max_keys = Some(Bound { limit: keys, eviction });
        self
    }

    /// Keeps keys that start with `prefix` from being evicted. `shardis:` always is protected.
    pub fn protect(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.options.protected.push(prefix.as_ref().to_vec());
        self
    }

    /// Keeps the data in a folder, which is made if it is missing. The store opens with what the
    /// folder holds, whether a store or Redis left it, and logs every write to it.
    pub fn persist(mut self, dir: impl AsRef<Path>, fsync: Fsync) -> Self {
        self.folder = Some((dir.as_ref().into(), fsync, open_folder));
        self
    }

    /// The log is rewritten in the background once it is longer than this, and than the snapshot
    /// that it starts from. The default is 64 MiB.
    pub fn rewrite_log_after(mut self, bytes: u64) -> Self {
        self.files.rewrite_after_bytes = bytes;
        self
    }

    #[doc(hidden)]
    pub fn file_system(mut self, fs: impl FileSystem) -> Self {
        self.files.fs = Arc::new(fs);
        self
    }

    /// How many shards, from 1 to 1,024. The default is 64, or fewer under a small limit.
    pub fn shards(mut self, shards: usize) -> Self {
        self.options.shards = Some(shards);
        self
    }

    /// A clock in place of the system's, such as a [`ManualClock`](crate::ManualClock) for tests.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.options.clock = Some(Arc::new(clock));
        self
    }

    /// Makes hashing, and so eviction, repeat from run to run. Whoever knows it can choose keys that collide.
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

    /// Changes any of the sizes at which collections leave their packed forms.
    pub fn thresholds(mut self, change: impl FnOnce(&mut Thresholds)) -> Self {
        change(&mut self.options.thresholds);
        self
    }

    /// Sets how long one script may run, and how much memory scripts may take. The defaults are 30 seconds and 256 MiB. A
    /// script that passes either fails, and the writes that it has made stay.
    #[cfg(feature = "scripts")]
    pub fn script_limits(mut self, max_time: std::time::Duration, max_bytes: usize) -> Self {
        self.script_limits = shardis_session::ScriptLimits { max_time, max_bytes };
        self
    }

    /// Makes the store.
    pub fn open(self) -> Result<Store> {
        let (keyspace, files) = (Keyspace::new(self.options)?, self.files);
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
