//! Changing a string, in its record or behind a pointer.

use std::sync::Arc;

use super::{MAX_INLINE_STRING_BYTES, check_len};
use crate::record::entry::{DEADLINE_BYTES, Outside};
use crate::shard::call::HUGE_BYTES;
use crate::shard::place::Terms;
use crate::{Kind, Log, Result, Slot};

impl Slot<'_> {
    /// Replaces the key's value, of any kind, and its deadline.
    #[inline(always)]
    pub fn put_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        // Most overwrites keep the record's length, and so need no accounting.
        if deadline.is_none() && self.place.overwrite(Kind::String, bytes) {
            self.changed();
        } else {
            self.put_resized_string(bytes, deadline)?;
        }
        self.log_value();
        Ok(())
    }

    #[inline(never)]
    pub(super) fn put_resized_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        if bytes.len() > MAX_INLINE_STRING_BYTES {
            return self.put_long_string(bytes, deadline);
        }
        self.admit_replacement(bytes.len() + deadline.map_or(0, |_| DEADLINE_BYTES))?;
        self.write(
            deadline,
            #[inline(always)]
            |place, terms| place.put_inline(Kind::String, bytes, terms),
        )
    }

    #[inline(never)]
    fn put_long_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        check_len(bytes.len())?;
        self.admit_replacement(Outside::blob_bytes(bytes.len()))?;
        // Holding two huge strings at once could pass the limit, and the copy takes longer anyway.
        if bytes.len() >= HUGE_BYTES && self.deadline().is_some() == deadline.is_some() {
            drop(self.take_blob());
        }
        self.put_outside(Outside::Blob(bytes.to_vec().into()), deadline)
    }

    /// Lends the key's string to `edit`, after extending it with zeros to at least `len`. An absent
    /// key starts as an empty string. `edit` logs each [range](Log::range) that it changes.
    #[inline]
    pub fn edit_string<R>(
        &mut self,
        len: usize,
        edit: impl FnOnce(&mut [u8], &mut Log<'_>) -> R,
    ) -> Result<R> {
        let old_len = self.string()?.map(<[u8]>::len);
        if old_len.is_none_or(|old_len| len > old_len) {
            check_len(len.max(self.key.len()))?;
            self.admit(len - old_len.unwrap_or(0))?;
            self.is_unsettled = true;
        }
        let (deadline, len) = (self.deadline(), len.max(old_len.unwrap_or(0)));
        let is_ready = Some(len) == old_len && self.place.unshared_blob().is_some();
        let string = if !is_ready && len <= MAX_INLINE_STRING_BYTES {
            self.place.text_mut(len, Terms { key: self.key, deadline, rules: &self.shard.rules })?
        } else {
            if !is_ready {
                self.make_long_string(len)?;
            }
            self.place.unshared_blob().expect("no reader shares it")
        };
        let log = self.call.log(self.shard, self.db, self.key);
        let result = log.edit_string((string, old_len), edit);
        self.changed();
        self.submit();
        Ok(result)
    }

    /// Makes the key a long string of `len` that no reader shares.
    fn make_long_string(&mut self, len: usize) -> Result<()> {
        let mut blob = match self.take_blob() {
            Some(blob) => blob,
            None => Arc::new(self.string()?.unwrap_or_default().to_vec()),
        };
        // Readers that still hold the old bytes keep them.
        let bytes = Arc::make_mut(&mut blob);
        if len > bytes.capacity() {
            let slack = (bytes.len() / 8).min(1 << 20);
            bytes.reserve_exact(len - bytes.len() + slack);
        }
        bytes.resize(len, 0);
        self.put_outside(Outside::Blob(blob), self.deadline())
    }

    fn take_blob(&mut self) -> Option<Arc<Vec<u8>>> {
        self.place.take_blob(Terms { key: self.key, deadline: None, rules: &self.shard.rules })
    }
}
