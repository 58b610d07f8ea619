//! Reading RESP2 replies from bytes that arrive in pieces.

use std::io;

use shardis_commands::Frame;
use shardis_keyspace::{MAX_STRING_BYTES, RemoteError, Value};
use shardis_resp::parse_i64;

const READ_BYTES: usize = 16 << 10;
/// A buffer that has grown past this size is freed once it is empty.
const KEPT_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 32;
/// The most items to preallocate for an array, whatever length the server states.
const MAX_RESERVED_ITEMS: usize = 1024;

#[derive(Default)]
pub(crate) struct Replies {
    buffer: Vec<u8>,
    /// `buffer[start..end]` holds the bytes that have arrived and are not yet parsed.
    start: usize,
    end: usize,
    /// The arrays that are not yet whole, outermost first, each with its length.
    open: Vec<(Vec<Frame>, usize)>,
}

enum Item {
    Whole(Frame),
    Array(usize),
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its reply is not in Redis's protocol")
}

impl Replies {
    /// The free part of the buffer, to read into. Call [`Self::filled`] after the read.
    pub fn room(&mut self) -> &mut [u8] {
        // The last read filled the buffer, so a larger buffer would save reads.
        if self.end == self.buffer.len() && self.end < KEPT_BYTES {
            self.buffer.resize((2 * self.end).clamp(READ_BYTES, KEPT_BYTES), 0);
        }
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            if self.buffer.len() > KEPT_BYTES {
                self.buffer = Vec::new();
            }
        }
        if self.buffer.len() - self.end < READ_BYTES / 4 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.buffer.resize(self.buffer.len().max(2 * self.end).max(READ_BYTES), 0);
        }
        &mut self.buffer[self.end..]
    }

    /// Records that `bytes` were read into [`Self::room`]. Zero means that the server closed the
    /// connection.
    pub fn filled(&mut self, bytes: usize) -> io::Result<()> {
        self.end += bytes;
        match bytes {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")),
            _ => Ok(()),
        }
    }

    /// The next reply, if all of it has arrived. An error reply comes as [`RemoteError::Refused`], with its text.
    pub fn next(&mut self) -> io::Result<Option<Frame>> {
        while let Some(item) = self.item()? {
            let mut frame = match item {
                Item::Whole(frame) => frame,
                Item::Array(_) if self.open.len() == MAX_DEPTH => return Err(malformed()),
                Item::Array(len) => {
                    self.open.push((Vec::with_capacity(len.min(MAX_RESERVED_ITEMS)), len));
                    continue;
                }
            };
            loop {
                let Some((items, _)) = self.open.last_mut() else { return Ok(Some(frame)) };
                items.push(frame);
                match self.open.pop_if(|(items, len)| items.len() == *len) {
                    Some((items, _)) => frame = Frame::List(items),
                    None => break,
                }
            }
        }
        Ok(None)
    }

    fn item(&mut self) -> io::Result<Option<Item>> {
        let bytes = &self.buffer[self.start..self.end];
        let Some(line_len) = bytes.iter().position(|&byte| byte == b'\n') else {
            return if bytes.len() > MAX_LINE_BYTES { Err(malformed()) } else { Ok(None) };
        };
        let [kind, text @ .., b'\r'] = &bytes[..line_len] else { return Err(malformed()) };
        let number = || parse_i64(text).ok_or_else(malformed);
        let mut len = line_len + 1;
        let item = match kind {
            b'+' => Item::Whole(Frame::Text(Value::new(text))),
            b'-' => {
                let refusal = RemoteError::Refused(String::from_utf8_lossy(text).into());
                Item::Whole(Frame::Failed(refusal.into()))
            }
            b':' => Item::Whole(Frame::Int(number()?)),
            b'$' | b'*' => match (kind, usize::try_from(number()?)) {
                (_, Err(_)) => Item::Whole(Frame::Nil),
                (b'*', Ok(0)) => Item::Whole(Frame::List(Vec::new())),
                (b'*', Ok(items)) => Item::Array(items),
                // The limit is above the longest string, since a `DUMP` payload is a little longer
                // than its value.
                (_, Ok(text_len)) if text_len > 2 * MAX_STRING_BYTES => return Err(malformed()),
                (_, Ok(text_len)) => {
                    let Some(text) = bytes.get(len..len + text_len + 2) else { return Ok(None) };
                    len += text.len();
                    Item::Whole(Frame::Text(Value::new(
                        text.strip_suffix(b"\r\n").ok_or_else(malformed)?,
                    )))
                }
            },
            _ => return Err(malformed()),
        };
        self.start += len;
        Ok(Some(item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8], piece_bytes: usize) -> io::Result<Vec<Frame>> {
        let (mut replies, mut frames, mut rest) = (Replies::default(), Vec::new(), bytes);
        while !rest.is_empty() {
            let room = replies.room();
            let len = room.len().min(piece_bytes);
            let read = io::Read::read(&mut rest, &mut room[..len])?;
            replies.filled(read)?;
            while let Some(frame) = replies.next()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    #[test]
    fn replies_are_the_same_however_they_are_cut() {
        let long = "a\r\n".repeat(20_000);
        let bytes = format!(
            "+OK\r\n*3\r\n*1\r\n:-7\r\n*0\r\n$-1\r\n-ERR no\r\n$60000\r\n{long}\r\n*-1\r\n"
        );
        let expected = [
            Frame::Text("OK".into()),
            Frame::List(vec![Frame::List(vec![Frame::Int(-7)]), Frame::List(vec![]), Frame::Nil]),
            Frame::Failed(RemoteError::Refused("ERR no".into()).into()),
            Frame::Text(long.as_str().into()),
            Frame::Nil,
        ];
        for piece_bytes in [1, 2, 3, 7, 5000, usize::MAX] {
            assert_eq!(parse(bytes.as_bytes(), piece_bytes).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_no_reply_is_an_error() {
        let (deep, endless) = ("*1\r\n".repeat(100), "+".repeat(100_000));
        for bytes in
            ["HTTP/1.1 400\r\n", "\n", ":x\r\n", "$1\r\nabc", "$99999999999\r\n", &deep, &endless]
        {
            assert!(parse(bytes.as_bytes(), 100).is_err(), "{bytes}");
        }
    }
}
