//! Shortcuts for the transactions of recipes. They skip checks that a user's transaction needs,
//! because a recipe knows what its commands do.

use shardis_keyspace::{Result, Room};

use super::state::{Admission, Source, Transaction};
use crate::Command;

/// What recipes may do in a [`Transaction`]. The `shardis` crate does not export this trait.
#[doc(hidden)]
pub trait TransactionInternals<'a> {
    /// Declares that the queued commands only rearrange what is stored, so that a full store still
    /// runs them. The kinds of their keys are not checked beforehand either.
    fn needs_no_room(&mut self);

    /// Declares that the queued commands add little and must not be separated, so that a nearly
    /// full store refuses either all of them or none.
    fn asks_for_room_once(&mut self);

    /// Leaves the transaction's reads out of a store's hits and misses.
    fn stop_counting(&mut self);

    /// As [`Transaction::read`], but a store does not check that the key was declared and has no
    /// write queued.
    fn look<C: Command>(&mut self, command: C) -> Result<C::Output>;

    /// Queues a command that [needs no room](Self::needs_no_room). A store runs it at once, so the
    /// closure must not fail afterwards.
    fn rearrange<C: Command<Output: Send> + Send + 'a>(&mut self, command: C) -> Result<()>;
}

impl<'a> TransactionInternals<'a> for Transaction<'_, 'a> {
    fn needs_no_room(&mut self) {
        self.admission = Admission::Never;
    }

    #[inline]
    fn look<C: Command>(&mut self, command: C) -> Result<C::Output> {
        match &mut self.source {
            Source::Local(access) => command.apply(access),
            #[cfg(feature = "client")]
            Source::Server { .. } => self.read(command),
        }
    }

    #[inline]
    fn rearrange<C: Command<Output: Send> + Send + 'a>(&mut self, command: C) -> Result<()> {
        let is_first = std::mem::replace(&mut self.admission, Admission::Never) != Admission::Never;
        let Some(access) = self.source.access() else {
            self.queue(command);
            return Ok(());
        };
        if is_first {
            access.check_writable()?;
            access.admit(Room::default())?;
        }
        command.apply(access).map(drop)
    }

    fn asks_for_room_once(&mut self) {
        self.admission = Admission::Once;
    }

    fn stop_counting(&mut self) {
        if let Some(access) = self.source.access() {
            access.stop_counting();
        }
    }
}
