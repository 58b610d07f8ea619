//! Reading a log, and telling a torn tail from damage.
//!
//! While a store has a file open, a loss of power can leave arbitrary bytes in the part not yet
//! synced. So a bad batch there is a torn tail, unless a later header line records it as synced.
//! Redis appends bare commands, with no checksums. A bad bare command is a torn tail only if it is
//! incomplete and ends the file.

use std::fmt;
use std::path::PathBuf;

use shardis_keyspace::{FileProblem, Value};
use shardis_rdb::{Fault, Input};
use shardis_resp::{Limits, Parsed, Parser};

use crate::batch::{Header, MAX_LINE_BYTES, VERSION};

/// Runs a logged command, or `SELECT`, on the keyspace being replayed into.
pub type Apply<'a> = dyn FnMut(&[&[u8]]) -> Result<(), FileProblem> + 'a;

/// The end of a log that a crash left unfinished, and that was cut off.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TornTail {
    /// The file.
    pub path: PathBuf,
    /// The file's length after the cut.
    pub offset: u64,
    /// How many bytes were cut off.
    pub bytes: u64,
}

impl fmt::Display for TornTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, offset, bytes } = self;
        write!(f, "{}: cut off a torn tail of {bytes} bytes at offset {offset}", path.display())
    }
}

/// What a file held.
pub(crate) struct Replayed {
    /// Where the last whole batch, command or transaction ends.
    pub end: u64,
    pub len: u64,
    /// The offset from which shardis's batches are not recorded as synced by any header line.
    pub unproven: u64,
    pub has_commands: bool,
    /// Whether shardis has written to the file.
    pub has_batches: bool,
}

struct Replay<'a, 'f> {
    apply: &'a mut Apply<'f>,
    parser: Parser,
    /// Whether the last thing read was a batch that does not close the file.
    is_ours: bool,
    /// The bare commands since an unfinished `MULTI`, with their offsets.
    transaction: Option<Vec<(u64, Vec<Value>)>>,
    has_commands: bool,
    has_batches: bool,
    /// The synced length in the last header line, or `None` if a bare command has followed that
    /// line.
    claimed: Option<u64>,
}

enum Step {
    Whole,
    /// The input ends part way through what may be a valid batch or command.
    Short,
    Bad(&'static str),
}

pub(crate) fn replay(input: &mut Input<'_>, apply: &mut Apply<'_>) -> Result<Replayed, Fault> {
    let parser = Parser::new(Limits { request_bytes: usize::MAX, ..Limits::default() });
    let mut end = input.offset();
    let len = input.offset() + input.remaining();
    let mut replay = Replay {
        apply,
        parser,
        is_ours: false,
        transaction: None,
        has_commands: false,
        has_batches: false,
        claimed: None,
    };
    replay.run(end, &[b"SELECT", b"0"])?;
    while input.remaining() > 0 {
        let offset = input.offset();
        let step = match input.peek(1)?[0] {
            b'#' => replay.batch(input)?,
            b'*' => replay.bare_command(input)?,
            _ => Step::Bad("no command starts here"),
        };
        let what = match step {
            Step::Whole if replay.transaction.is_some() => continue,
            Step::Whole => {
                end = input.offset();
                continue;
            }
            Step::Short => "a length is wrong",
            Step::Bad(what) => what,
        };
        let is_unchecked = !replay.is_ours && matches!(step, Step::Bad(_));
        if is_unchecked && !stops_short(input)? || was_synced(input, offset)? {
            return Err(Fault::damaged(offset, what));
        }
        break;
    }
    Ok(Replayed {
        end,
        len,
        unproven: replay.claimed.unwrap_or(end).min(end),
        has_commands: replay.has_commands,
        has_batches: replay.has_batches,
    })
}

impl Replay<'_, '_> {
    fn batch(&mut self, input: &mut Input<'_>) -> Result<Step, Fault> {
        let (offset, remaining) = (input.offset(), input.remaining());
        let front = input.peek(MAX_LINE_BYTES)?;
        let Some((header, line_len)) = Header::parse(front, offset) else {
            return match timestamp_len(front) {
                Some(len) => input.take(len as u64).map(|_| Step::Whole),
                None => Ok(Step::Bad("a batch's line does not match its checksum")),
            };
        };
        if header.version != VERSION {
            let what = format!("version {} of the log's format", header.version);
            return Err(Fault::new(offset, FileProblem::Unsupported(what)));
        }
        if self.transaction.is_some() {
            return Err(Fault::damaged(offset, "a transaction has no EXEC"));
        }
        self.is_ours = true;
        self.has_batches = true;
        if header.len > remaining - line_len as u64 {
            return Ok(Step::Short);
        }
        let len = line_len + header.len as usize;
        let batch = &input.peek(len)?[line_len..len];
        if crc32fast::hash(batch) != header.crc {
            return Ok(Step::Bad("a batch does not match its checksum"));
        }
        let mut at = 0;
        let mut args = Vec::new();
        while at < batch.len() {
            let offset = offset + (line_len + at) as u64;
            args.clear();
            let Ok(Parsed::Borrowed { len }) = self.parser.parse(&batch[at..], &mut args) else {
                return Err(Fault::damaged(offset, "a command is malformed"));
            };
            // A complete batch holds only complete transactions, so `MULTI` and `EXEC` can be
            // ignored.
            if !matches!(args[..], [] | [b"MULTI" | b"EXEC"]) {
                self.has_commands = true;
                self.run(offset, &args)?;
            }
            at += len;
        }
        self.is_ours = !header.is_closing;
        self.claimed = Some(header.synced);
        input.take(len as u64).map(|_| Step::Whole)
    }

    fn bare_command(&mut self, input: &mut Input<'_>) -> Result<Step, Fault> {
        let (offset, remaining) = (input.offset(), input.remaining());
        let mut wanted = 1;
        let len = loop {
            let bytes = input.peek(wanted)?;
            let mut args = Vec::with_capacity(8);
            match self.parser.parse(bytes, &mut args) {
                Ok(Parsed::Incomplete) if (bytes.len() as u64) < remaining => {
                    wanted = bytes.len() * 2
                }
                Ok(Parsed::Incomplete) => return Ok(Step::Short),
                Ok(Parsed::Borrowed { len }) if is_well_framed(&bytes[..len], &args) => {
                    self.take_bare(offset, &args)?;
                    break len;
                }
                _ => return Ok(Step::Bad("a command is malformed")),
            }
        };
        self.is_ours = false;
        self.has_commands = true;
        self.claimed = None;
        input.take(len as u64).map(|_| Step::Whole)
    }

    fn take_bare(&mut self, offset: u64, args: &[&[u8]]) -> Result<(), Fault> {
        let is = |name: &str| args[0].eq_ignore_ascii_case(name.as_bytes());
        match &mut self.transaction {
            None if is("multi") => self.transaction = Some(Vec::new()),
            None => self.run(offset, args)?,
            Some(_) if is("exec") => {
                for (offset, args) in self.transaction.take().into_iter().flatten() {
                    self.run(offset, &args.iter().map(|arg| &**arg).collect::<Vec<_>>())?;
                }
            }
            Some(queued) => queued.push((offset, args.iter().map(|&arg| arg.into()).collect())),
        }
        Ok(())
    }

    fn run(&mut self, offset: u64, args: &[&[u8]]) -> Result<(), Fault> {
        (self.apply)(args).map_err(|problem| Fault::new(offset, problem))
    }
}

/// The length of the line that Redis writes under `aof-timestamp-enabled`, if one is at the front.
fn timestamp_len(bytes: &[u8]) -> Option<usize> {
    let rest = bytes.strip_prefix(b"#TS:")?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    rest[digits..].starts_with(b"\r\n").then_some(bytes.len() - rest.len() + digits + 2)
}

/// Whether the command has arguments, each followed by CRLF. The parser skips line ends unread, as
/// Redis does, but in a log a wrong line end reveals a damaged length.
fn is_well_framed(command: &[u8], args: &[&[u8]]) -> bool {
    let ends_line = |arg: &&[u8]| {
        command[arg.as_ptr_range().end.addr() - command.as_ptr().addr()..].starts_with(b"\r\n")
    };
    !args.is_empty() && args.iter().all(ends_line)
}

/// Whether the rest of the input is one incomplete command or header line, followed by nothing but
/// the zeros that a file system leaves where a write did not reach the disk.
fn stops_short(input: &mut Input<'_>) -> Result<bool, Fault> {
    // Start small and double: real data after the damage then ends the search early, so a long file
    // is not read into memory.
    let mut wanted = MAX_LINE_BYTES;
    loop {
        let remaining = input.remaining();
        let bytes = input.peek(wanted)?;
        let front = &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
        let is_start = match front {
            // A header line that spans two disk blocks may have lost either part.
            [b'#' | 0, ..] => {
                let is_partial = front.contains(&0) || !front.contains(&b'\n');
                is_partial && front.len() < MAX_LINE_BYTES && !front.contains(&b'$')
            }
            [] | [b'*', ..] => {
                Parser::default().parse(front, &mut Vec::new()) == Ok(Parsed::Incomplete)
            }
            _ => false,
        };
        if !is_start || bytes.len() as u64 == remaining {
            return Ok(is_start);
        }
        wanted = bytes.len() * 2;
    }
}

/// Whether any later header line records the byte at offset `damaged` as synced.
fn was_synced(input: &mut Input<'_>, damaged: u64) -> Result<bool, Fault> {
    while input.remaining() > 0 {
        let offset = input.offset();
        let bytes = input.peek(MAX_LINE_BYTES)?;
        if Header::parse(bytes, offset).is_some_and(|(header, _)| header.synced > damaged) {
            return Ok(true);
        }
        let next = memchr::memchr(b'#', &bytes[1..]).map_or(bytes.len(), |at| at + 1);
        input.take(next as u64)?;
    }
    Ok(false)
}
