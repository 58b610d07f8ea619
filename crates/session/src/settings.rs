//! The `CONFIG` settings that are stored only in the `Host`.

/// The settings that the keyspace does not hold.
#[derive(Clone)]
pub(crate) struct Remembered {
    /// `maxmemory-policy`, which is remembered even while there is no memory limit.
    pub policy: &'static str,
    /// This setting and those below have no effect. They are accepted for the tools that set them.
    pub compress_depth: usize,
    pub max_bulk_len: usize,
    pub sanitize_payload: &'static str,
}

impl Default for Remembered {
    fn default() -> Self {
        Self {
            policy: "noeviction",
            compress_depth: 0,
            max_bulk_len: shardis_keyspace::MAX_STRING_BYTES,
            sanitize_payload: "no",
        }
    }
}
