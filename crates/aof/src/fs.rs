//! The file system, behind a trait so that tests can make it fail.

use std::any::Any;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use shardis_keyspace::FileError;

pub(crate) type Outcome<T = ()> = Result<T, FileError>;

/// The operations that persistence needs.
pub trait FileSystem: Send + Sync + 'static {
    /// Opens a file to read.
    fn read(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Opens a file to write, and makes it if it is missing. Its contents stay.
    fn write(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Gives a file another name, in one step, in place of any that has it.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// The names in a folder.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Makes a folder, whose parent exists.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Makes a folder's names survive a loss of power.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Keeps others from locking a folder until the result is dropped or the process ends. Fails
    /// with `WouldBlock` if another has.
    fn lock(&self, dir: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
}

/// An open file.
pub trait File: Read + Write + Seek + Send + Sync {
    /// Cuts it to a length.
    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Makes its contents survive a loss of power.
    fn sync(&self) -> io::Result<()>;
}

/// The operating system's files.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

impl FileSystem for Disk {
    fn read(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::open(path)?))
    }

    fn write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        // A store holds sessions and tokens, which other users of the machine must not read.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Box::new(options.write(true).create(true).truncate(false).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn lock(&self, dir: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let dir = fs::File::open(dir)?;
        dir.try_lock()?;
        Ok(Box::new(Lock(dir)))
    }
}

struct Lock(fs::File);

/// Closing is not enough while a child process that is being started has a copy of the handle.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl File for fs::File {
    fn set_len(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Names the file in an I/O error.
pub(crate) trait Naming<T> {
    fn naming(self, path: &Path) -> Outcome<T>;
}

impl<T> Naming<T> for io::Result<T> {
    fn naming(self, path: &Path) -> Outcome<T> {
        self.map_err(|error| FileError::new(path, error))
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a folder and its parents.
pub(crate) fn create_dirs(fs: &dyn FileSystem, dir: &Path) -> Outcome {
    let mut outcome = fs.create_dir(dir);
    if outcome.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound) && parent(dir) != dir
    {
        create_dirs(fs, parent(dir))?;
        outcome = fs.create_dir(dir);
    }
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome.naming(dir),
    }
}

/// Makes the way to a folder survive a loss of power, whoever made it.
pub(crate) fn sync_ancestors(fs: &dyn FileSystem, dir: &Path) -> Outcome {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    dir.ancestors().skip(1).try_for_each(|ancestor| match fs.sync_dir(ancestor) {
        // Nothing was made in a folder that cannot be read or synced at all.
        Err(error)
            if matches!(error.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem) =>
        {
            Ok(())
        }
        outcome => outcome.naming(ancestor),
    })
}
