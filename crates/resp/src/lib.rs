#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod double;
mod grisu;
mod inline;
mod number;
mod parser;
mod writer;

pub use double::DoubleText;
pub use number::{parse_f64, parse_f64_lenient, parse_i64};
pub use parser::{Limits, Parsed, Parser, ProtocolError};
pub use writer::{Mark, Protocol, Writer};
