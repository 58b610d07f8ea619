//! A file system in memory, which can fail and lose power.
//!
//! It keeps what was written apart from what was synced. After a loss of power, any mixture of the
//! unsynced blocks and names may be there. After a failed sync, the blocks that it covered never
//! reach the disk, as on Linux.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis_aof::{File, FileSystem, Lock};

const BLOCK_BYTES: usize = 32;

/// A name's file, by its number, or none for a folder.
type Names = BTreeMap<PathBuf, Option<usize>>;
type Observer = Box<dyn FnMut(&mut dyn FnMut() -> SimFs) + Send>;

/// Clones share their files.
#[derive(Clone)]
pub struct SimFs(Arc<Mutex<State>>);

struct State {
    files: Vec<Bytes>,
    names: Names,
    synced_names: Names,
    unsynced: Vec<Naming>,
    rng: SmallRng,
    steps: usize,
    failing: Range<usize>,
    observer: Option<Observer>,
}

#[derive(Clone, Default)]
struct Bytes {
    written: Vec<u8>,
    synced: Vec<u8>,
    dirty: Vec<Range<usize>>,
}

#[derive(Clone)]
struct Naming {
    removed: Option<PathBuf>,
    added: Option<(PathBuf, Option<usize>)>,
}

impl Naming {
    fn apply(&self, names: &mut Names) {
        self.removed.iter().for_each(|path| _ = names.remove(path));
        names.extend(self.added.clone());
    }

    fn is_in(&self, dir: &Path) -> bool {
        let mut paths = self.removed.iter().chain(self.added.iter().map(|(path, _)| path));
        paths.any(|path| path.parent() == Some(dir))
    }
}

impl SimFs {
    /// An empty root folder.
    pub fn new(seed: u64) -> Self {
        Self::holding(Names::from([("/".into(), None)]), Vec::new(), seed)
    }

    fn holding(names: Names, files: Vec<Bytes>, seed: u64) -> Self {
        let (synced_names, rng) = (names.clone(), SmallRng::seed_from_u64(seed));
        let (unsynced, steps, failing, observer) = Default::default();
        let state = State { files, names, synced_names, unsynced, rng, steps, failing, observer };
        Self(Arc::new(state.into()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// How many operations that change something there have been.
    pub fn steps(&self) -> usize {
        self.state().steps
    }

    /// Makes the steps with these numbers fail as on a full disk, after doing some of their work.
    pub fn fail(&self, steps: Range<usize>) {
        self.state().failing = steps;
    }

    /// Calls `observer` before each step, with a function that gives what a loss of power then leaves.
    pub fn observe(&self, observer: impl FnMut(&mut dyn FnMut() -> Self) + Send + 'static) {
        self.state().observer = Some(Box::new(observer));
    }

    /// What a loss of power now might leave.
    pub fn after_power_loss(&self) -> Self {
        self.state().after_power_loss()
    }

    /// What the death of the process now leaves.
    pub fn after_kill(&self) -> Self {
        let state = self.state();
        let copy = Self::holding(state.names.clone(), state.files.clone(), state.steps as u64);
        copy.state().synced_names = state.synced_names.clone();
        copy.state().unsynced = state.unsynced.clone();
        copy
    }

    /// Every file's path and bytes.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let state = self.state();
        let files = state.names.iter().filter_map(|(path, file)| Some((path, (*file)?)));
        files.map(|(path, file)| (path.clone(), state.files[file].written.clone())).collect()
    }

    /// Gives a file these bytes, and makes its folders.
    pub fn put(&self, path: impl AsRef<Path>, bytes: &[u8]) {
        let (mut state, path) = (self.state(), path.as_ref());
        state.files.push(Bytes { written: bytes.into(), synced: bytes.into(), dirty: Vec::new() });
        let file = Some(state.files.len() - 1);
        state.names.extend(path.ancestors().map(|it| (it.into(), file.filter(|_| it == path))));
        state.synced_names = state.names.clone();
    }

    fn name(&self, naming: Naming) -> io::Result<()> {
        let mut state = self.state();
        let outcome = state.step();
        if outcome.is_ok() || state.rng.random() {
            naming.apply(&mut state.names);
            state.unsynced.push(naming);
        }
        outcome
    }

    fn find(&self, path: &Path) -> io::Result<Option<usize>> {
        self.state().names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        if let Some(mut observer) = self.observer.take() {
            observer(&mut || self.after_power_loss());
            self.observer = Some(observer);
        }
        self.steps += 1;
        if self.failing.contains(&(self.steps - 1)) {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    fn after_power_loss(&mut self) -> SimFs {
        let (rng, mut names) = (&mut self.rng, self.synced_names.clone());
        self.unsynced.iter().filter(|_| rng.random()).for_each(|naming| naming.apply(&mut names));
        let folders = names.clone();
        names.retain(|path, _| path.ancestors().all(|it| folders.contains_key(it)));
        let files = self.files.iter().map(|Bytes { written, synced, dirty }| {
            let (mut bytes, lens) = (synced.clone(), [synced.len(), written.len()]);
            let between = rng.random_range(lens[0].min(lens[1])..=lens[0].max(lens[1]));
            bytes.resize([lens[0], lens[1], between][rng.random_range(0..3)], 0);
            let share = [0.0, 0.7, 1.0][rng.random_range(0..3)];
            for (block, new) in
                written.chunks(BLOCK_BYTES).enumerate().filter(|_| rng.random_bool(share))
            {
                for (at, &byte) in (block * BLOCK_BYTES..bytes.len()).zip(new) {
                    if dirty.iter().any(|range| range.contains(&at)) {
                        bytes[at] = byte;
                    }
                }
            }
            Bytes { written: bytes.clone(), synced: bytes, dirty: Vec::new() }
        });
        SimFs::holding(names, files.collect(), self.steps as u64)
    }
}

impl FileSystem for SimFs {
    fn read(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = self.find(path)?.ok_or(ErrorKind::IsADirectory)?;
        Ok(Box::new(Handle { fs: self.clone(), file, at: 0 }))
    }

    fn write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        if self.find(path).is_err() {
            self.find(path.parent().unwrap())?;
            let mut state = self.state();
            let added = Some((path.into(), Some(state.files.len())));
            state.files.push(Bytes::default());
            drop(state);
            self.name(Naming { removed: None, added })?;
        }
        self.read(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.name(Naming { removed: Some(from.into()), added: Some((to.into(), self.find(from)?)) })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.find(path).and_then(|_| self.name(Naming { removed: Some(path.into()), added: None }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.find(dir)?;
        let state = self.state();
        let inside = state.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        if self.find(dir).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.find(dir.parent().unwrap())?;
        self.name(Naming { removed: None, added: Some((dir.into(), None)) })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.state();
        state.step()?;
        state
            .unsynced
            .extract_if(.., |it| it.is_in(dir))
            .for_each(|it| it.apply(&mut state.synced_names));
        Ok(())
    }

    /// Locking is tested on the real file system.
    fn lock(&self, dir: &Path) -> io::Result<Box<dyn Lock>> {
        self.find(dir).map(|_| Box::new(self.clone()) as _)
    }
}

impl Lock for SimFs {
    fn check(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Handle {
    fs: SimFs,
    file: usize,
    at: usize,
}

impl Read for Handle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (&self.fs.state().files[self.file].written[self.at..]).read(buffer)?;
        self.at += len;
        Ok(len)
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.fs.state();
        let outcome = state.step();
        let len =
            if outcome.is_ok() { bytes.len() } else { state.rng.random_range(0..=bytes.len()) };
        let (file, range) = (&mut state.files[self.file], self.at..self.at + len);
        file.written.resize(file.written.len().max(range.end), 0);
        file.written[range.clone()].copy_from_slice(&bytes[..len]);
        self.at = range.end;
        file.dirty.push(range);
        outcome.map(|()| len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Handle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(offset) => offset as i64,
            SeekFrom::End(offset) => self.fs.state().files[self.file].written.len() as i64 + offset,
            SeekFrom::Current(offset) => self.at as i64 + offset,
        } as usize;
        Ok(self.at as u64)
    }
}

impl File for Handle {
    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut state = self.fs.state();
        state.step().map(|()| state.files[self.file].written.resize(len as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.fs.state();
        let outcome = state.step();
        let Bytes { written, synced, dirty } = &mut state.files[self.file];
        let dirty = std::mem::take(dirty);
        outcome?;
        synced.resize(written.len(), 0);
        for at in dirty.into_iter().flatten().filter(|&at| at < written.len()) {
            synced[at] = written[at];
        }
        Ok(())
    }
}
