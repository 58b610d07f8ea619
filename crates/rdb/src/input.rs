//! Buffered reading through a window that slides over a file, and the errors that reading reports.

use std::io::Read;
use std::path::Path;

use bstr::BStr;
use shardis_keyspace::{Error, FileError, FileProblem};

const WINDOW_BYTES: usize = 256 << 10;
/// How much of a key an error quotes.
const QUOTED_BYTES: usize = 100;

/// What is wrong with some input, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault(Box<(Option<u64>, FileProblem)>);

impl Fault {
    /// A problem at an offset.
    #[cold]
    pub fn new(offset: u64, problem: impl Into<FileProblem>) -> Self {
        Self(Box::new((Some(offset), problem.into())))
    }

    /// Bytes that are not what the format allows.
    #[cold]
    pub fn damaged(offset: u64, what: impl Into<String>) -> Self {
        Self::new(offset, FileProblem::Damaged(what.into()))
    }

    /// Converts the fault to an error that names the file being read.
    pub fn in_file(self, path: &Path) -> FileError {
        let mut error = FileError::new(path, self.0.1);
        error.offset = self.0.0;
        error
    }

    #[cold]
    pub(crate) fn naming(mut self, key: &[u8]) -> Self {
        if let FileProblem::Damaged(what) | FileProblem::Unsupported(what) = self.problem() {
            *what += &format!(" (key {:?})", BStr::new(&key[..key.len().min(QUOTED_BYTES)]));
        }
        self
    }

    pub(crate) fn problem(&mut self) -> &mut FileProblem {
        &mut self.0.1
    }
}

/// The keyspace refused a key or value that was read.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let problem = match error {
            Error::KeyExists => FileProblem::Damaged("a key comes twice".into()),
            error => FileProblem::DoesNotFit(error),
        };
        Self(Box::new((None, problem)))
    }
}

/// Input of a known length, read a window at a time. The window grows only to hold bytes that exist.
pub struct Input<'a> {
    source: &'a mut dyn Read,
    len: u64,
    window: Vec<u8>,
    /// The offset of the window's first byte.
    base: u64,
    at: usize,
    /// The running checksum of the bytes taken, and the position in the window that it has reached.
    sum: Option<(crc_fast::Digest, usize)>,
}

impl<'a> Input<'a> {
    /// The first `len` bytes of `source`.
    pub fn new(source: &'a mut dyn Read, len: u64) -> Self {
        Self { source, len, window: Vec::new(), base: 0, at: 0, sum: None }
    }

    /// An input over bytes that are already in memory. `nothing` stands in for the source.
    pub(crate) fn holding(bytes: Vec<u8>, nothing: &'a mut std::io::Empty) -> Self {
        Self { len: bytes.len() as u64, window: bytes, ..Self::new(nothing, 0) }
    }

    /// Makes `offset` the offset of the next byte, so that faults give positions in the original
    /// file.
    pub(crate) fn renumber(&mut self, offset: u64) {
        self.len = offset + self.remaining();
        self.base = offset.wrapping_sub(self.at as u64);
    }

    /// How many bytes have been taken.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.base.wrapping_add(self.at as u64)
    }

    /// How many bytes are left.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.len - self.offset()
    }

    /// Returns at least the next `len` bytes, or all that are left, without consuming them.
    #[inline]
    pub fn peek(&mut self, len: usize) -> Result<&[u8], Fault> {
        if self.window.len() - self.at < len {
            self.slide(self.remaining().min(len as u64))?;
        }
        Ok(&self.window[self.at..])
    }

    /// Consumes and returns the next `len` bytes.
    #[inline(always)]
    pub fn take(&mut self, len: u64) -> Result<&[u8], Fault> {
        if ((self.window.len() - self.at) as u64) < len {
            self.slide(len)?;
        }
        self.at += len as usize;
        Ok(&self.window[self.at - len as usize..self.at])
    }

    #[inline(always)]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.take(N as u64)?.try_into().expect("that many were taken"))
    }

    #[inline(always)]
    pub(crate) fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(|[byte]| byte)
    }

    #[cold]
    fn slide(&mut self, len: u64) -> Result<(), Fault> {
        if len > self.remaining() {
            return Err(Fault::damaged(self.offset(), "it ends too soon"));
        }
        if len <= (self.window.len() - self.at) as u64 {
            return Ok(());
        }
        if let Some((sum, from)) = &mut self.sum {
            sum.update(&self.window[std::mem::take(from)..self.at]);
        }
        self.base = self.offset();
        self.window.drain(..std::mem::take(&mut self.at));
        let wanted = len.max(WINDOW_BYTES as u64).min(self.remaining()) as usize;
        let missing = wanted - self.window.len();
        let offset = self.offset();
        let fail = |error| Fault::new(offset, error);
        self.window.shrink_to(wanted);
        self.window.try_reserve_exact(missing).map_err(|error| fail(error.into()))?;
        match self.source.take(missing as u64).read_to_end(&mut self.window).map_err(fail)? {
            read if read == missing => Ok(()),
            _ => Err(fail(std::io::ErrorKind::UnexpectedEof.into())),
        }
    }

    pub(crate) fn start_checksum(&mut self) {
        self.sum = Some((crate::format::checksum(), self.at));
    }

    pub(crate) fn finish_checksum(&mut self) -> u64 {
        let (mut sum, from) = self.sum.take().expect("it was started");
        sum.update(&self.window[from..self.at]);
        sum.finalize()
    }
}
