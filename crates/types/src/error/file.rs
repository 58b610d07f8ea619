//! Errors that name a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::Error;

/// What is wrong with a file or a folder, and where.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FileError {
    /// The file or folder.
    pub path: PathBuf,
    /// The byte offset in the file, if the problem is at a particular place.
    pub offset: Option<u64>,
    /// What is wrong.
    pub problem: FileProblem,
}

/// What can be wrong with a file or a folder.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum FileProblem {
    #[error("{message}")]
    Io { kind: io::ErrorKind, message: String, error: IoError },
    #[error("damaged: {0}")]
    Damaged(String),
    #[error("it has {0}, which shardis does not support")]
    Unsupported(String),
    #[error("its data does not fit: {0}")]
    DoesNotFit(Error),
    #[error("it has different data in {}: keep the one that is current, and move the rest out of the folder", .0.join(" and "))]
    Ambiguous(Vec<String>),
    #[error("another store has it open")]
    InUse,
}

/// An [`io::Error`] that can be cloned. It is the `source` of the [`FileError`] that contains it.
#[derive(Clone, Debug)]
pub struct IoError(pub Arc<io::Error>);

impl PartialEq for IoError {
    fn eq(&self, other: &Self) -> bool {
        self.0.kind() == other.0.kind()
    }
}

impl std::error::Error for FileError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let FileProblem::Io { error, .. } = &self.problem else { return None };
        Some(&*error.0)
    }
}

impl FileError {
    /// A problem with no particular place in the file.
    #[doc(hidden)]
    pub fn new(path: &Path, problem: impl Into<FileProblem>) -> Self {
        Self { path: path.into(), offset: None, problem: problem.into() }
    }

    /// The same problem, at an offset.
    #[doc(hidden)]
    pub fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(offset) = self.offset {
            write!(f, ", at offset {offset}")?;
        }
        write!(f, ": {}", self.problem)
    }
}

impl From<io::Error> for FileProblem {
    fn from(error: io::Error) -> Self {
        Self::Io { kind: error.kind(), message: error.to_string(), error: IoError(error.into()) }
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::File(error.into())
    }
}
