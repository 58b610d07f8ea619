//! Tells a log what each call did, as the Redis commands that would do it again.
//!
//! The commands describe effects, not requests: deadlines are absolute, a random pop is a removal
//! by name, and expiry and eviction are deletions. So they give the same data whenever they are
//! replayed.

mod effects;
mod key_log;
mod stream_log;

pub use effects::{Arg, Effects, Insertion, Journal};
pub(crate) use effects::{Checkpoint, LONG_BYTES};
pub use key_log::Log;
pub use stream_log::{references_word, stream_command};
