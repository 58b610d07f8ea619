//! The settings of `CONFIG` that only a host keeps.

/// The settings that the keyspace does not hold.
#[derive(Clone)]
pub(crate) struct Remembered {
    /// Kept while there is no limit for it to apply to.
    pub policy: &'static str,
    /// Accepted for the sake of tools that set them, and of no effect.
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
