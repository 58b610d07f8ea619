//! Changing a collection, in its record or behind a pointer.

use std::cell::Cell;

use shardis_heap::HeapVec;
use shardis_types::{Kind, Result};

use super::Slot;
use crate::journal::Log;
use crate::limit::Room;
use crate::record::{Collection, Data, Entry, Object, Outside, Shape, Stored, Thresholds};

/// A collection in a page is copied out and back for each edit, which is cheap up to this size.
const MAX_INLINE_PACKED_BYTES: usize = 512;
/// A collection of up to this size may change its encoding, and so grow by up to
/// `MAX_CONVERSION_FACTOR` in one edit. A bigger collection grows by about the size of what is
/// added.
const MAX_CONVERTIBLE_BYTES: usize = 96 << 10;
const MAX_CONVERSION_FACTOR: usize = 24;

thread_local! {
    /// The buffer in which an inline collection is edited.
    static SCRATCH: Cell<HeapVec<u8>> = Cell::default();
}

/// An edit whose closure's type is erased, so that the code around it is compiled once for each kind of collection.
trait Edit<C> {
    /// Returns whether it changed anything.
    fn run(&mut self, collection: &mut C, limits: &Thresholds, log: &mut Log<'_>) -> Result<bool>;
}

/// A closure until it has run, and then its output.
struct Erased<F, R> {
    edit: Option<F>,
    output: Option<R>,
}

impl<C, R, F: FnOnce(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>> Edit<C>
    for Erased<F, R>
{
    fn run(&mut self, collection: &mut C, limits: &Thresholds, log: &mut Log<'_>) -> Result<bool> {
        let (output, has_changed) =
            self.edit.take().expect("it runs once")(collection, limits, log)?;
        self.output = Some(output);
        Ok(has_changed)
    }
}

impl Slot<'_> {
    /// The `growth` to pass to [`Self::edit`]. It is the cheap bound `at_most` if the shard has
    /// that much to spare. Otherwise `exactly` computes it from the current collection.
    #[inline(always)]
    pub fn growth<C: Collection>(
        &self,
        at_most: usize,
        exactly: impl FnOnce(C::Ref<'_>) -> usize,
    ) -> usize {
        if self.gate.has_spare(Room::bytes(at_most)) {
            return at_most;
        }
        std::hint::cold_path();
        self.view::<C>().map_or(at_most, exactly)
    }

    /// Lends the key's collection to `edit`, which may add about `growth` bytes. `edit` must log
    /// what it does, and return its result and whether it changed anything. An absent key starts as
    /// an empty collection.
    #[inline]
    pub fn edit<C: Collection, R>(
        &mut self,
        growth: usize,
        edit: impl FnOnce(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        let mut edit = Erased { edit: Some(edit), output: None };
        self.run_edit(growth, &mut edit)?;
        Ok(edit.output.expect("the edit has succeeded"))
    }

    #[inline(never)]
    fn run_edit<C: Collection>(&mut self, growth: usize, edit: &mut dyn Edit<C>) -> Result<()> {
        self.edit_often(growth, |collection, limits, log| {
            Ok(((), edit.run(collection, limits, log)?))
        })
    }

    /// As [`Self::edit`], inlined as [`Access::write_often`](crate::Access::write_often) is.
    #[inline(always)]
    pub fn edit_often<C: Collection, R>(
        &mut self,
        growth: usize,
        edit: impl FnOnce(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        if let Some(stored) = self.place.stored().filter(|it| !it.is(Shape::inline(C::KIND))) {
            if stored.is(Shape::Object) {
                Object::prefetch_by_hint(stored.payload());
            }
            if stored.kind() != C::KIND {
                return Err(Entry::new(stored, self.gate.step.now).wrong_type(C::KIND));
            }
        }
        // An edit made on a copy asks for room afterwards, when its size is known.
        let mut copy = None;
        if growth > 0 && self.gate.shard.is_limited {
            copy = self.admit_edit::<C>(growth)?;
        }
        let collection = match (&mut copy, self.place.object_mut()) {
            (Some(copy), _) => copy,
            (_, Some(object)) => C::in_data(&mut object.data).expect("the kind was checked"),
            (copy, None) => copy.insert(C::from_packed(scratch_copy(self.place.stored()))),
        };
        let checkpoint = self.gate.checkpoint();
        let mut log = self.gate.step.call.log(self.gate.shard.is_logged, self.gate.db, self.key);
        let result = edit(collection, &self.gate.shard.thresholds, &mut log);
        let is_unwatched = log.is_unwatched;
        drop(log);
        let has_changed = result.as_ref().is_ok_and(|(_, has_changed)| *has_changed);
        let due = collection.earliest_deadline();
        let is_observed = || self.gate.shard.observers.get(self.gate.db, self.key).is_some();
        if is_unwatched && has_changed && copy.is_none() && is_observed() {
            self.gate.step.call.later().notices.spares_watches = true;
        }
        match copy {
            Some(copy) => self.finish_copy(copy, has_changed).inspect_err(|_| {
                if let Some(checkpoint) = checkpoint {
                    self.gate.step.call.later().effects.roll_back(checkpoint);
                }
            })?,
            None => self.finish_in_place::<C>(has_changed),
        }
        self.note_due(due);
        self.gate.submit();
        result.map(|(result, _)| result)
    }

    /// Asks ahead for the room that an edit is expected to need. Returns a clone to edit instead,
    /// if the collection might need far more than there is.
    #[inline(always)]
    fn admit_edit<C: Collection>(&mut self, growth: usize) -> Result<Option<C>> {
        let (deadline, keys) = (self.deadline(), usize::from(!self.exists()));
        let Some(object) = self.place.object_mut() else {
            // Ask for a big edit's room first, so that the work is not done only to be refused.
            let is_big = growth > MAX_INLINE_PACKED_BYTES * 8;
            if is_big {
                self.admit(Room { bytes: growth, keys }, deadline)?;
            }
            return Ok(None);
        };
        let bytes = object.counted_bytes;
        let is_tried_first = bytes <= MAX_CONVERTIBLE_BYTES
            && growth <= MAX_CONVERTIBLE_BYTES
            && self.gate.may_lack(growth + bytes * MAX_CONVERSION_FACTOR);
        if is_tried_first {
            return Ok(C::in_data(&mut object.data).cloned());
        }
        self.admit(Room::bytes(growth), deadline).map(|()| None)
    }

    #[inline(always)]
    fn finish_in_place<C: Collection>(&mut self, has_changed: bool) {
        let object = self.place.object_mut().and_then(|object| C::in_data(&mut object.data));
        let Some(collection) = object.filter(|it| !it.is_emptied()) else {
            self.discard();
            return;
        };
        let (bytes, hint) = (Object::measure(collection.heap_bytes()), collection.hint());
        self.place.set_hint(hint);
        if let Some(old_bytes) = self.place.recount_object(bytes) {
            self.is_unsettled = true;
            self.gate.charge(bytes.saturating_sub(old_bytes));
        }
        if has_changed {
            self.gate.changed(self.key);
        }
    }

    /// Stores an edited copy, and keeps its buffer for the next edit.
    #[inline(always)]
    fn finish_copy<C: Collection>(&mut self, copy: C, has_changed: bool) -> Result<()> {
        match copy.as_packed() {
            _ if !has_changed => {}
            _ if copy.is_emptied() => _ = self.discard(),
            Some(bytes) => self.put_packed(C::KIND, bytes, self.deadline())?,
            None => return self.store(copy.into(), self.deadline()),
        }
        if let Some(scratch) =
            copy.into_packed().filter(|it| it.capacity() <= MAX_INLINE_PACKED_BYTES * 4)
        {
            swap_scratch(scratch);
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
            self.gate.changed(self.key);
            Ok(())
        } else if bytes.len() <= MAX_INLINE_PACKED_BYTES {
            self.put_inline(kind, bytes, deadline)
        } else {
            self.put_outside(Outside::object(Data::from_packed(kind, bytes)), deadline)
        }
    }
}

/// Exchanges this thread's scratch buffer for another.
#[inline(always)]
fn swap_scratch(other: HeapVec<u8>) -> HeapVec<u8> {
    // `try_with` may not be inlined, and a buffer passed through it would be spilled to the stack.
    // So only a pointer passes through it.
    match SCRATCH.try_with(std::ptr::from_ref) {
        // SAFETY: the thread-local was alive just now, and nothing has run since that could destroy
        // it.
        Ok(cell) => unsafe { &*cell }.replace(other),
        Err(_) => other,
    }
}

/// Takes this thread's scratch buffer, and fills it with the payload of `stored`, if there is one.
#[inline(always)]
fn scratch_copy(stored: Option<Stored<'_>>) -> HeapVec<u8> {
    let mut scratch = swap_scratch(HeapVec::new());
    scratch.clear();
    scratch.reserve(MAX_INLINE_PACKED_BYTES * 2);
    scratch.extend_from_slice(stored.map_or(&[], Stored::payload));
    scratch
}
