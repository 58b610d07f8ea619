//! RESP2 and RESP3 replies. Two are equal only if their bytes were.

use std::fmt;
use std::io::{self, BufRead};

/// One reply.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    /// `:`.
    Integer(i64),
    /// Any other one-line reply, by its marker: `+`, `-`, `,`, `#`, `_` or `(`. RESP2's two nulls
    /// are here too, as `$` and `*` with the text `-1`.
    Line(u8, Vec<u8>),
    /// A string with a length, by its marker: `$`, `=` or `!`.
    Bulk(u8, Vec<u8>),
    /// An aggregate, by its marker: `*`, `~`, `>`, or `%` with keys and values alternating.
    Many(u8, Vec<Reply>),
}

impl Reply {
    /// Parses the next reply in `input`.
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut text = Vec::new();
        let marker = read_line(input, &mut text)?;
        Ok(match marker {
            b'$' | b'*' if text == b"-1" => Self::Line(marker, text),
            b'+' | b'-' | b',' | b'#' | b'_' | b'(' => Self::Line(marker, text),
            b':' => Self::Integer(number(&text)?),
            b'$' | b'=' | b'!' => {
                read_bulk(input, &mut text)?;
                Self::Bulk(marker, text)
            }
            b'*' | b'~' | b'>' | b'%' => {
                let len = number::<usize>(&text)? * if marker == b'%' { 2 } else { 1 };
                Self::Many(marker, (0..len).map(|_| Self::read(input)).collect::<Result<_, _>>()?)
            }
            _ => return Err(malformed(&[&[marker], &text[..]].concat())),
        })
    }

    /// Whether this is an error reply.
    pub fn is_error(&self) -> bool {
        matches!(self, Self::Line(b'-', _) | Self::Bulk(b'!', _))
    }

    /// The text of a line or a string; empty for other replies.
    pub fn text(&self) -> &[u8] {
        match self {
            Self::Line(_, text) | Self::Bulk(_, text) => text,
            _ => &[],
        }
    }

    /// The items of an aggregate; empty for other replies.
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Many(_, items) => items,
            _ => &[],
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(f, ":{number}"),
            Self::Line(marker, text) => write!(f, "{}{}", *marker as char, text.escape_ascii()),
            Self::Bulk(marker, text) => write!(f, "{}\"{}\"", *marker as char, text.escape_ascii()),
            Self::Many(marker, items) => {
                let items: Vec<_> = items.iter().map(|item| format!("{item:?}")).collect();
                write!(f, "{}[{}]", *marker as char, items.join(" "))
            }
        }
    }
}

pub(crate) fn skim(
    input: &mut impl BufRead,
    text: &mut Vec<u8>,
    visit: &mut impl FnMut(&[u8]),
) -> io::Result<()> {
    match read_line(input, text)? {
        b'$' | b'*' if text == b"-1" => {}
        b'+' | b':' => visit(text),
        b'$' => {
            read_bulk(input, text)?;
            visit(text);
        }
        b'*' => (0..number::<usize>(text)?).try_for_each(|_| skim(input, text, visit))?,
        _ => return Err(io::Error::other(format!("the server said {}", text.escape_ascii()))),
    }
    Ok(())
}

/// Returns the line's first byte, and leaves the rest in `text`.
fn read_line(input: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<u8> {
    let mut marker = [0];
    input.read_exact(&mut marker)?;
    text.clear();
    input.read_until(b'\n', text)?;
    strip_line_end(text)?;
    Ok(marker[0])
}

/// Replaces the length in `text` with the string that follows it.
fn read_bulk(input: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<()> {
    text.resize(number::<usize>(text)? + 2, 0);
    input.read_exact(text)?;
    strip_line_end(text)
}

fn strip_line_end(text: &mut Vec<u8>) -> io::Result<()> {
    text.truncate(text.strip_suffix(b"\r\n").ok_or_else(|| malformed(text))?.len());
    Ok(())
}

fn number<T: std::str::FromStr>(text: &[u8]) -> io::Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(|| malformed(text))
}

fn malformed(text: &[u8]) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("not RESP: {}", text.escape_ascii()))
}
