//! The CRC-32 that routes keys.

/// Cloned for each key, since making one looks up the processor's features.
pub(super) struct Crc(crc32fast::Hasher);

impl Crc {
    pub fn new() -> Self {
        Self(crc32fast::Hasher::new())
    }

    #[inline(always)]
    pub fn of(&self, key: &[u8]) -> u32 {
        let mut crc = self.0.clone();
        crc.update(key);
        crc.finalize()
    }
}
