//! The file system, behind a trait so that tests can make it fail.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use shardis_host::Process;
use shardis_keyspace::FileError;

const LOCK_FILE: &str = "shardis.lock";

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
    fn lock(&self, dir: &Path) -> io::Result<Box<dyn Lock>>;
}

/// A folder's lock.
pub trait Lock: Send + Sync {
    /// Fails if the folder's path no longer leads to the folder that was locked.
    fn check(&self) -> io::Result<()>;
}

/// An open file.
pub trait File: Read + Write + Seek + Send + Sync {
    /// Cuts it to a length.
    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Makes its contents survive a loss of power.
    fn sync(&self) -> io::Result<()>;

    /// Fails with `NotFound` if it has been deleted.
    fn check_linked(&self) -> io::Result<()> {
        Ok(())
    }

    /// Shows other handles that it is being written, until this one closes.
    fn claim(&self) {}

    /// Whether another handle may have [claimed](Self::claim) it.
    fn is_claimed(&self) -> bool {
        true
    }
}

/// The operating system's files.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

impl FileSystem for Disk {
    fn read(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::open(path)?))
    }

    fn write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(open_to_write(path)?))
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
        match open_dir(dir)?.sync_all() {
            // Some file systems have no such operation. Windows then says: invalid function, access denied or not supported.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            Err(error) if cfg!(windows) && matches!(error.raw_os_error(), Some(1 | 5 | 50)) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn lock(&self, dir: &Path) -> io::Result<Box<dyn Lock>> {
        let (path, folder) = (dir.join(LOCK_FILE), open_dir(dir)?);
        // Where a folder cannot be locked, as on Windows, the file's lock is enough.
        if let Err(error @ fs::TryLockError::WouldBlock) = folder.try_lock() {
            return Err(error.into());
        }
        let lock =
            DiskLock { file: open_to_write(&path)?, folder, path, process: Process::current() };
        lock.file.try_lock()?;
        Ok(Box::new(lock))
    }
}

#[cfg(not(windows))]
fn open_dir(dir: &Path) -> io::Result<fs::File> {
    fs::File::open(dir)
}

/// Windows opens a folder only with this flag, and flushes only a handle that may write.
#[cfg(windows)]
fn open_dir(dir: &Path) -> io::Result<fs::File> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    OpenOptions::new().read(true).write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(dir)
}

fn open_to_write(path: &Path) -> io::Result<fs::File> {
    let mut options = OpenOptions::new();
    // A store holds sessions and tokens, which other users of the machine must not read.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

/// Only a regular file's lock holds across NFS clients, and only the folder's outlasts that file's deletion.
struct DiskLock {
    file: fs::File,
    folder: fs::File,
    path: PathBuf,
    process: Process,
}

impl Lock for DiskLock {
    fn check(&self) -> io::Result<()> {
        let (held, found) = (identity(&self.file.metadata()?), fs::metadata(&self.path));
        match found.map(|found| identity(&found) == held) {
            Ok(true) => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => {
                Err(io::Error::new(io::ErrorKind::NotFound, "it was deleted or moved while in use"))
            }
        }
    }
}

/// What tells a file from another that has taken its name.
fn identity(file: &fs::Metadata) -> impl PartialEq + use<> {
    #[cfg(unix)]
    return (std::os::unix::fs::MetadataExt::dev(file), std::os::unix::fs::MetadataExt::ino(file));
    #[cfg(not(unix))]
    return file.created().ok();
}

/// Closing is not enough while a child process has a copy of the handles. A child only closes its own.
impl Drop for DiskLock {
    fn drop(&mut self) {
        if self.process.is_current() {
            let _ = (self.file.unlock(), self.folder.unlock());
        }
    }
}

impl File for fs::File {
    fn set_len(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(unix)]
    fn check_linked(&self) -> io::Result<()> {
        match link_count(self)? {
            0 => Err(io::Error::new(io::ErrorKind::NotFound, "it was deleted while in use")),
            _ => Ok(()),
        }
    }

    fn claim(&self) {
        let _ = self.lock();
    }

    fn is_claimed(&self) -> bool {
        self.try_lock_shared().is_err()
    }
}

#[cfg(unix)]
fn link_count(file: &fs::File) -> io::Result<u64> {
    // Once a file's times have been asked for, Linux stamps the next write exactly, which triples its cost.
    #[cfg(target_os = "linux")]
    if let Ok(facts) =
        rustix::fs::statx(file, c"", rustix::fs::AtFlags::EMPTY_PATH, rustix::fs::StatxFlags::NLINK)
    {
        return Ok(facts.stx_nlink.into());
    }
    Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?))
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
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
    dir.ancestors().skip(1).try_for_each(|ancestor| match fs.sync_dir(ancestor) {
        // Nothing was made in a folder that cannot be read or synced at all.
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => Ok(()),
        outcome => outcome.naming(ancestor),
    })
}
