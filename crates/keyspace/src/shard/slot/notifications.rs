//! Working out Redis's keyspace notifications from what a command has done to a key.

use shardis_types::Kind;

use super::Slot;
use crate::notify::Account;
use crate::record::Stored;

/// Whether Redis sends this event for a key that it leaves empty, ahead of the `del`.
fn is_removal(event: &str) -> bool {
    ["pop", "rem", "trim", "hdel"].iter().any(|part| event.contains(part))
}

/// Whether this event replaces the key's whole value.
fn is_replacement(event: &str) -> bool {
    event == "set" || event == "restore" || event.ends_with("store") || event.ends_with("_to")
}

impl Slot<'_> {
    /// Adds a notification to follow the [command's own](crate::Access::name_event), if the key
    /// turns out to be changed.
    #[inline(always)]
    pub fn add_event(&mut self, event: &'static str) {
        self.add_events([event]);
    }

    /// As [`Self::add_event`], for several.
    #[inline(always)]
    pub fn add_events(&mut self, events: impl IntoIterator<Item = &'static str>) {
        if self.gate.shard.is_notifying {
            std::hint::cold_path();
            if let Some(account) = &mut self.gate.step.call.later().notices.account {
                account.events.extend(events);
            }
        }
    }

    pub(super) fn notify_expired_fields(&mut self) {
        self.gate.notify("hexpired", self.key, Some(Kind::Hash));
        if !self.exists() {
            self.gate.notify("del", self.key, None);
        }
        self.gate.open_account(self.place.stored().map(Stored::kind));
    }

    #[cold]
    pub(super) fn close_account(&mut self) {
        let account = self.gate.step.call.later().notices.account.take();
        let Some(Account { before, has_changed: true, mut events }) = account else { return };
        let own = *self.gate.step.call.event.unwrap_or(&"set");
        let after = self.place.stored().map(Stored::kind);
        let first: &[_] = match (before, after) {
            (_, None) if own.ends_with("_from") => &[own],
            (_, None) => {
                events.push("del");
                if is_removal(own) { &[own] } else { &[] }
            }
            (None, _) => &["new", own],
            _ if own == "expire" && self.deadline().is_none() => &["persist"],
            _ if !is_replacement(own) => &[own],
            _ if before == after => &["overwritten", own],
            _ => &["overwritten", "type_changed", own],
        };
        // `RESTORE`, `RENAME` and the like delete the key that they replace, so they send `new`
        // too.
        let is_made_anew =
            before.and(after).is_some() && (own == "restore" || own.ends_with("_to"));
        if is_made_anew {
            self.gate.notify("new", self.key, after.or(before));
        }
        for event in first.iter().chain(&events).filter(|event| !event.is_empty()) {
            self.gate.notify(event, self.key, after.or(before));
        }
    }
}
