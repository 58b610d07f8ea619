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

    /// Opens a file to write, creating it if it is missing. An existing file is not truncated.
    fn write(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Renames a file atomically, replacing any file named `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// The names in a folder.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Makes a folder, whose parent exists.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Syncs a folder's entries, so that they survive a loss of power.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Locks a folder exclusively until the result is dropped or the process ends. Fails with
    /// `WouldBlock` if the folder is already locked.
    fn lock(&self, dir: &Path) -> io::Result<Box<dyn Lock>>;
}

/// A folder's lock.
pub trait Lock: Send + Sync {
    /// Fails if the folder's path no longer leads to the folder that was locked.
    fn check(&self) -> io::Result<()>;
}

/// An open file.
pub trait File: Read + Write + Seek + Send + Sync {
    /// Truncates the file to `len` bytes.
    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Syncs the file's contents, so that they survive a loss of power.
    fn sync(&self) -> io::Result<()>;

    /// Fails with `NotFound` if the file has been deleted.
    fn check_linked(&self) -> io::Result<()> {
        Ok(())
    }

    /// Marks the file as being written until this handle closes, so that others do not take it for
    /// an abandoned temporary file.
    fn claim(&self) {}

    /// Whether another handle may have [claimed](Self::claim) the file.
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
        Ok(Box::new(to_write().open(path)?))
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
        match fs::create_dir(dir) {
            // For the root of a drive, Windows reports that access is denied.
            Err(_) if dir.is_dir() => Err(io::ErrorKind::AlreadyExists.into()),
            outcome => outcome,
        }
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        match open_dir(dir).and_then(|folder| folder.sync_all()) {
            // Some file systems cannot sync a folder. Windows then reports invalid function (1),
            // access denied (5), a sharing violation (32) or not supported (50).
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            Err(error)
                if cfg!(windows) && matches!(error.raw_os_error(), Some(1 | 5 | 32 | 50)) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn lock(&self, dir: &Path) -> io::Result<Box<dyn Lock>> {
        let path = dir.join(LOCK_FILE);
        let folder = open_dir(dir)?;
        // Where a folder cannot be locked, as on Windows, the file's lock is enough.
        if let Err(error @ fs::TryLockError::WouldBlock) = folder.try_lock() {
            return Err(error.into());
        }
        let lock =
            DiskLock { file: open_lock_file(&path)?, folder, path, process: Process::current() };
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

#[cfg(not(windows))]
fn open_lock_file(path: &Path) -> io::Result<fs::File> {
    to_write().open(path)
}

/// Windows cannot lock the folder itself, so nobody may delete or rename the lock file while it is open.
#[cfg(windows)]
fn open_lock_file(path: &Path) -> io::Result<fs::File> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_SHARE_READ: u32 = 1;
    const FILE_SHARE_WRITE: u32 = 2;
    to_write().share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE).open(path)
}

fn to_write() -> OpenOptions {
    let mut options = OpenOptions::new();
    // A store holds sessions and tokens, which other users of the machine must not read.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false);
    options
}

/// Locks on both the lock file and its folder. Only a regular file's lock holds across NFS clients,
/// and only the folder's lock still holds if the lock file is deleted.
struct DiskLock {
    file: fs::File,
    folder: fs::File,
    path: PathBuf,
    process: Process,
}

impl Lock for DiskLock {
    fn check(&self) -> io::Result<()> {
        let held = identity(&self.file.metadata()?);
        match fs::metadata(&self.path).map(|found| identity(&found) == held) {
            Ok(true) => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => {
                Err(io::Error::new(io::ErrorKind::NotFound, "it was deleted or moved while in use"))
            }
        }
    }
}

/// A value that distinguishes a file from a later file with the same name.
fn identity(file: &fs::Metadata) -> impl PartialEq + use<> {
    #[cfg(unix)]
    return (std::os::unix::fs::MetadataExt::dev(file), std::os::unix::fs::MetadataExt::ino(file));
    #[cfg(not(unix))]
    return file.created().ok();
}

/// Unlocks explicitly, since closing does not release the locks while a forked child has copies of
/// the handles. A child only closes its copies, so that the parent keeps the locks.
impl Drop for DiskLock {
    fn drop(&mut self) {
        if self.process.is_current() {
            let _ = self.file.unlock();
            let _ = self.folder.unlock();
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

    #[cfg(any(unix, windows))]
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
    // Ask for the link count alone. Once a file's times have been queried, Linux gives the next
    // write a fine-grained timestamp, which triples the cost of that write.
    #[cfg(target_os = "linux")]
    if let Ok(facts) =
        rustix::fs::statx(file, c"", rustix::fs::AtFlags::EMPTY_PATH, rustix::fs::StatxFlags::NLINK)
    {
        return Ok(facts.stx_nlink.into());
    }
    Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?))
}

/// Windows leaves out of this count a name that is deleted while the file is still open.
#[cfg(windows)]
fn link_count(file: &fs::File) -> io::Result<u64> {
    Ok(winapi_util::file::information(file)?.number_of_links())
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

/// Syncs every ancestor of `dir`, so that the path survives a loss of power even if another process
/// created it.
pub(crate) fn sync_ancestors(fs: &dyn FileSystem, dir: &Path) -> Outcome {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
    dir.ancestors().skip(1).try_for_each(|ancestor| match fs.sync_dir(ancestor) {
        // An ancestor that is inaccessible or read-only cannot have gained a new entry.
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => Ok(()),
        outcome => outcome.naming(ancestor),
    })
}
