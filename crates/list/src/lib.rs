#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod chunk;
mod chunks;
mod encoding;
mod iter;
mod list;
mod view;

pub use encoding::{Encoding, Limits};
pub use iter::Iter;
pub use list::List;
pub use view::ListRef;

/// An end of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// The head, at index 0.
    Left,
    /// The tail.
    Right,
}
