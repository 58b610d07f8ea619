//! A whole stream as the changes that would make it.

use std::collections::BTreeSet;

use crate::block::Pair;
use crate::change::{Change, Observer, References};
use crate::id::Id;
use crate::idempotence::Retention;
use crate::stream::Stream;

const STAND_IN: &[Pair<'_>] = &[(b"", b"")];

impl Stream {
    /// Gives `observer` the steps that rebuild this stream from nothing.
    ///
    /// Only an entry that exists can be made pending. So each id that is pending but no longer in
    /// the stream gets a placeholder entry, which is later trimmed or deleted as the original was.
    pub fn rebuild(&self, observer: &mut impl Observer) {
        let pending =
            self.groups().flat_map(|(_, group)| group.pending_from(Id::MIN)).map(|it| it.id);
        let mut absent: BTreeSet<_> =
            pending.filter(|&id| id > Id::MIN && self.get(id).is_none()).collect();
        if self.is_empty() && absent.is_empty() {
            // An empty stream needs a placeholder too, since adding an entry creates the key.
            absent.insert(Id::new(0, 1));
        }
        let mut stand_ins = absent.iter().peekable();
        for entry in self.range(..) {
            while let Some(&id) = stand_ins.next_if(|&&id| id < entry.id) {
                observer.see(Change::Added { id, fields: STAND_IN });
            }
            let owned: Vec<_> =
                entry.fields.map(|(name, value)| (name.to_vec(), value.to_vec())).collect();
            let fields: Vec<_> =
                owned.iter().map(|(name, value)| (&name[..], &value[..])).collect();
            observer.see(Change::Added { id: entry.id, fields: &fields });
        }
        stand_ins.for_each(|&id| observer.see(Change::Added { id, fields: STAND_IN }));
        self.rebuild_pending(observer);
        self.rebuild_names(observer);

        let deleted =
            if self.is_empty() { BTreeSet::new() } else { absent.split_off(&self.first_id()) };
        if let Some(&last) = absent.last() {
            observer.see(Change::Trimmed { last, references: References::Keep });
        }
        deleted.into_iter().for_each(|id| observer.see(Change::Deleted(id)));
        observer.see(Change::Marked(self.marks()));
        // Positions come after the marks, since `entries_added` caps a group's `entries_read`.
        for (group, it) in self.groups() {
            observer.see(Change::GroupMoved { group, position: it.position });
        }
    }

    fn rebuild_pending(&self, observer: &mut impl Observer) {
        for (group, it) in self.groups() {
            observer.see(Change::GroupCreated { group, position: Default::default() });
            for (consumer, _) in it.consumers() {
                observer.see(Change::ConsumerCreated { group, consumer });
            }
            let held = it.pending_from(Id::MIN).filter(|pending| pending.consumer.is_some());
            for pending in held.chain(it.released()) {
                observer.see(Change::Pending { group, pending });
            }
        }
    }

    fn rebuild_names(&self, observer: &mut impl Observer) {
        let Some(idempotence) = self.idempotence() else { return };
        if idempotence.retention() != Retention::default() {
            observer.see(Change::Retained(idempotence.retention()));
        }
        for (producer, names) in idempotence.producers(0) {
            let live = names.into_iter().filter(|&(_, id)| self.get(id).is_some());
            live.for_each(|(name, id)| observer.see(Change::Named { producer, name, id }));
        }
    }
}
