//! The request parser.
//!
//! ```text
//! *2 CRLF  $3 CRLF GET CRLF  $1 CRLF k CRLF      an array of bulk strings
//! GET "k" LF                                     an inline command: anything not starting with *
//! ```
//! The caller owns the buffer, and passes a request's bytes again as more arrive, until the request
//! is whole. Between calls the parser keeps only how far it got, so the buffer may move.
//! Like Redis, it skips the byte after a CR and the two after an argument without looking at them.

use crate::{inline, parse_i64};

const LINE_BYTES_MAX: usize = 64 << 10;
const UNAUTHENTICATED_ARGS_MAX: i64 = 10;
const UNAUTHENTICATED_BULK_BYTES_MAX: usize = 16 << 10;

/// How large a request may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest argument: Redis's `proto-max-bulk-len`.
    pub bulk_bytes: usize,
    /// The longest array request, framing included: Redis's `client-query-buffer-limit`.
    pub request_bytes: usize,
    /// While false, a request may have only 10 arguments of 16 KiB each.
    pub authenticated: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bulk_bytes: 512 << 20, request_bytes: 1 << 30, authenticated: true }
    }
}

/// Why input is not a request. The stream cannot be trusted afterwards: reply and close.
///
/// Displays as Redis words it after `ERR Protocol error: `.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// The argument count is not an integer below 2³¹.
    #[error("invalid multibulk length")]
    InvalidCount,
    /// An argument's length is not an integer from zero to [`Limits::bulk_bytes`].
    #[error("invalid bulk length")]
    InvalidLength,
    /// An argument is not a bulk string; this is its first byte.
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    /// The line with the argument count does not end within 64 KiB.
    #[error("too big mbulk count string")]
    CountLineTooLong,
    /// The line with an argument's length does not end within 64 KiB.
    #[error("too big bulk count string")]
    LengthLineTooLong,
    /// An inline command does not end within 64 KiB.
    #[error("too big inline request")]
    InlineTooLong,
    /// A quote in an inline command is not closed, or is closed in mid-word.
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    /// The request would be longer than [`Limits::request_bytes`].
    #[error("too big request")]
    RequestTooLong,
    /// Too many arguments for a client that has not given the password.
    #[error("unauthenticated multibulk length")]
    UnauthenticatedCount,
    /// Too long an argument for a client that has not given the password.
    #[error("unauthenticated bulk length")]
    UnauthenticatedLength,
}

/// What lies at the front of the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parsed {
    /// Only the beginning of a request. Pass the same bytes again when more have arrived.
    Incomplete,
    /// A request whose arguments were appended to the caller's vector. A blank line or an empty
    /// array has none, and gets no reply.
    Borrowed {
        /// How many bytes of input the request took.
        len: usize,
    },
    /// An inline command with quotes, whose arguments are not slices of the input.
    Owned {
        /// How many bytes of input the request took.
        len: usize,
        /// The arguments, unquoted.
        args: Vec<Vec<u8>>,
    },
}

/// Parses one connection's requests.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    /// The limits on a request. They may be changed at any time.
    pub limits: Limits,
    /// Where to resume in an incomplete array, so that each call need not reread earlier arguments.
    resume: Option<Progress>,
    /// How much of an unfinished line was already searched for its end, as an offset in the request.
    searched: usize,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    at: usize,
    args_left: usize,
}

impl Parser {
    /// A parser with these limits.
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Parses the request at the front of `input`. `args` grows only on [`Parsed::Borrowed`].
    #[inline]
    pub fn parse<'a>(
        &mut self,
        input: &'a [u8],
        args: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, ProtocolError> {
        match input.first() {
            None => Ok(Parsed::Incomplete),
            Some(b'*') => {
                let args_before = args.len();
                let parsed = self.parse_array(input, args);
                if !matches!(parsed, Ok(Parsed::Borrowed { .. })) {
                    args.truncate(args_before);
                }
                parsed
            }
            Some(_) => self.parse_inline(input, args),
        }
    }

    /// Forgets an incomplete request, so that the next input may start anywhere.
    #[inline]
    pub fn reset(&mut self) {
        self.resume = None;
        self.searched = 0;
    }

    #[inline]
    fn parse_array<'a>(
        &mut self,
        input: &'a [u8],
        args: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, ProtocolError> {
        if let Some(progress) = self.resume
            && !self.skip_to_end(input, progress)?
        {
            return Ok(Parsed::Incomplete);
        }
        let Some((count, at)) = self.number_line(input, 0, ProtocolError::CountLineTooLong)? else {
            return Ok(Parsed::Incomplete);
        };
        let count = count.filter(|&n| n <= i32::MAX.into()).ok_or(ProtocolError::InvalidCount)?;
        if count > UNAUTHENTICATED_ARGS_MAX && !self.limits.authenticated {
            return Err(ProtocolError::UnauthenticatedCount);
        }
        let progress = Progress { at, args_left: count.max(0) as usize };
        Ok(match self.walk(input, progress, |arg| args.push(arg))? {
            Some(len) => Parsed::Borrowed { len },
            None => Parsed::Incomplete,
        })
    }

    #[cold]
    fn skip_to_end(&mut self, input: &[u8], progress: Progress) -> Result<bool, ProtocolError> {
        Ok(self.walk(input, progress, |_| ())?.is_some())
    }

    /// Visits the remaining arguments, and returns the request's length if they are all there.
    #[inline]
    fn walk<'a>(
        &mut self,
        input: &'a [u8],
        Progress { mut at, args_left }: Progress,
        mut visit: impl FnMut(&'a [u8]),
    ) -> Result<Option<usize>, ProtocolError> {
        for args_left in (1..=args_left).rev() {
            let Some((arg, end)) = self.bulk(input, at)? else {
                self.resume = Some(Progress { at, args_left });
                return Ok(None);
            };
            visit(arg);
            at = end;
        }
        self.reset();
        Ok(Some(at))
    }

    #[inline(always)]
    fn bulk<'a>(
        &mut self,
        input: &'a [u8],
        at: usize,
    ) -> Result<Option<(&'a [u8], usize)>, ProtocolError> {
        let Some((len, start)) = self.number_line(input, at, ProtocolError::LengthLineTooLong)?
        else {
            return Ok(None);
        };
        if input[at] != b'$' {
            return Err(ProtocolError::NotBulk(input[at]));
        }
        let len = len.and_then(|len| usize::try_from(len).ok());
        let len =
            len.filter(|&len| len <= self.limits.bulk_bytes).ok_or(ProtocolError::InvalidLength)?;
        if len > UNAUTHENTICATED_BULK_BYTES_MAX && !self.limits.authenticated {
            return Err(ProtocolError::UnauthenticatedLength);
        }
        let end = len.saturating_add(start + 2);
        if end > self.limits.request_bytes {
            return Err(ProtocolError::RequestTooLong);
        }
        Ok((end <= input.len()).then(|| (&input[start..end - 2], end)))
    }

    /// Reads a type byte, a number and CRLF. Returns the number, if valid, and where the line ends.
    #[inline(always)]
    fn number_line(
        &mut self,
        input: &[u8],
        at: usize,
        too_long: ProtocolError,
    ) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
        match input[at..] {
            [b'$' | b'*', ones @ b'0'..=b'9', b'\r', _, ..] => {
                Ok(Some((Some((ones - b'0').into()), at + 4)))
            }
            [b'$' | b'*', tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _, ..] => {
                Ok(Some((Some(((tens - b'0') * 10 + (ones - b'0')).into()), at + 5)))
            }
            _ => self.long_number_line(input, at, too_long),
        }
    }

    fn long_number_line(
        &mut self,
        input: &[u8],
        at: usize,
        too_long: ProtocolError,
    ) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
        let end = self.line_end(input, at, b'\r', too_long)?.filter(|end| end + 2 <= input.len());
        Ok(end.map(|end| (input.get(at + 1..end).and_then(parse_i64), end + 2)))
    }

    fn line_end(
        &mut self,
        input: &[u8],
        at: usize,
        terminator: u8,
        too_long: ProtocolError,
    ) -> Result<Option<usize>, ProtocolError> {
        let until = input.len().min(at + LINE_BYTES_MAX + 1);
        let from = self.searched.clamp(at, until);
        match memchr::memchr(terminator, &input[from..until]) {
            Some(offset) => Ok(Some(from + offset)),
            None if until - at > LINE_BYTES_MAX => Err(too_long),
            None => {
                self.searched = until;
                Ok(None)
            }
        }
    }

    fn parse_inline<'a>(
        &mut self,
        input: &'a [u8],
        args: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, ProtocolError> {
        let Some(end) = self.line_end(input, 0, b'\n', ProtocolError::InlineTooLong)? else {
            return Ok(Parsed::Incomplete);
        };
        self.reset();
        let line = input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]);
        if memchr::memchr2(b'"', b'\'', line).is_some() {
            return Ok(Parsed::Owned { len: end + 1, args: inline::quoted_words(line)? });
        }
        args.extend(inline::plain_words(line));
        Ok(Parsed::Borrowed { len: end + 1 })
    }
}
