//! Notifying watches, waiters and listeners of changes, and running timers and background work.

mod classes;
mod events;
mod notices;
mod observers;
mod timers;
mod worker;

pub use classes::Notifications;
pub use events::{Event, EventKind};
pub(crate) use events::{Feed, Publish};
pub(crate) use notices::{Account, Notices, Outbox, Ready, wake};
pub(crate) use observers::{Flag, Hurry, Observed, Observers, TicketState, Waiter};
pub(crate) use timers::TimerId;
pub(crate) use worker::{Chores, Worker};
