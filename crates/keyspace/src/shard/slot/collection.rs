//! Changing a collection, in its record or behind a pointer.

use std::cell::Cell;

use crate::record::entry::{Object, Outside, Stored};
use crate::{Collection, Data, Kind, Log, Result, Slot, Thresholds};

/// A collection in the arena is copied out and back for each edit, which is cheap up to this size.
const MAX_INLINE_PACKED_BYTES: usize = 512;

thread_local! {
    /// Where a collection from the arena is edited.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Slot<'_> {
    /// Lends the key's collection to `edit`, which may add about `growth` bytes to it, logs what it
    /// does, and returns its result and whether it changed anything. An absent key starts as an
    /// empty collection.
    #[inline(always)]
    pub fn edit<C: Collection, R>(
        &mut self,
        growth: usize,
        edit: impl FnOnce(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        if let Some(entry) = self.entry().filter(|entry| entry.kind() != C::KIND) {
            return Err(entry.wrong_type(C::KIND));
        }
        if growth > 0 {
            self.admit(growth)?;
        }
        let mut copy = None;
        let collection = match self.place.object_mut() {
            Some(object) => C::in_data(&mut object.data).expect("the kind was checked"),
            None => copy.insert(C::from_packed(scratch_copy(self.place.stored()))),
        };
        let mut log = self.call.log(self.shard, self.db, self.key);
        let result = edit(collection, &self.shard.thresholds, &mut log);
        drop(log);
        let has_changed = result.as_ref().is_ok_and(|(_, has_changed)| *has_changed);
        let (is_empty, heap_bytes) = (collection.is_empty(), collection.heap_bytes());
        let due = collection.earliest_deadline();
        match copy {
            Some(copy) => self.finish_copy(copy, has_changed)?,
            None if is_empty => _ = self.discard(),
            None => {
                self.is_unsettled |= self.place.recount(Object::measure(heap_bytes));
                if has_changed {
                    self.changed();
                }
            }
        }
        self.note_due(due);
        self.submit();
        result.map(|(result, _)| result)
    }

    /// Stores an edited copy, and keeps its buffer for the next edit.
    #[inline]
    fn finish_copy<C: Collection>(&mut self, copy: C, has_changed: bool) -> Result<()> {
        match copy.as_packed() {
            _ if !has_changed => {}
            _ if copy.is_empty() => _ = self.discard(),
            Some(bytes) => self.put_packed(C::KIND, bytes, self.deadline())?,
            None => return self.store(copy.into(), self.deadline()),
        }
        if let Some(scratch) =
            copy.into_packed().filter(|it| it.capacity() <= MAX_INLINE_PACKED_BYTES * 4)
        {
            let _ = SCRATCH.try_with(|cell| cell.set(scratch));
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn put_packed(
        &mut self,
        kind: Kind,
        bytes: &[u8],
        deadline: Option<u64>,
    ) -> Result<()> {
        if deadline.is_none() && self.place.overwrite(kind, bytes) {
            self.changed();
            Ok(())
        } else if bytes.len() <= MAX_INLINE_PACKED_BYTES {
            self.write(
                deadline,
                #[inline(always)]
                |place, terms| place.put_inline(kind, bytes, terms),
            )
        } else {
            self.put_outside(Outside::object(Data::from_packed(kind, bytes.to_vec())), deadline)
        }
    }
}

/// This thread's scratch buffer, holding the bytes of a collection from the arena, if there is one.
#[inline]
fn scratch_copy(stored: Option<Stored<'_>>) -> Vec<u8> {
    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    scratch.clear();
    scratch.reserve(MAX_INLINE_PACKED_BYTES * 2);
    scratch.extend_from_slice(stored.map_or(&[], Stored::payload));
    scratch
}
