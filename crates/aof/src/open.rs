//! Reading a data folder, with no change to any file.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use shardis_keyspace::{Entry, FileError, FileProblem, Keyspace, Result, Value};
use shardis_rdb::Skipped;

use crate::files::{blame, read_file, read_rdb};
use crate::fs::{Outcome, parent};
use crate::manifest::{LOG_DIR, MANIFEST, Manifest};
use crate::replay::{Replayed, replay};
use crate::sources::{self, Form, Source};
use crate::{Apply, FileSystem, TornTail};

/// Given a keyspace, makes the function that runs logged commands on that keyspace.
pub type Replayer<'a> = dyn Fn(Keyspace) -> Box<Apply<'static>> + 'a;

/// What a folder held.
#[derive(Default)]
pub(crate) struct Found {
    /// Absent unless the data came from the usual manifest.
    pub manifest: Option<Manifest>,
    /// For each log file, the byte range at its end that holds whole commands but is not known to
    /// have been synced. The range ends where the last whole command does.
    pub log_ends: Vec<Range<u64>>,
    /// Each log file that is followed by a file with commands, and its length when it was read.
    finished_logs: Vec<(PathBuf, u64)>,
    pub base_bytes: u64,
    pub torn_tail: Option<TornTail>,
    has_data: bool,
    /// Whether shardis has written the manifest or any of the log files.
    is_ours: bool,
    /// The creation time recorded in the snapshot, in seconds since the Unix epoch.
    made_at: Option<i64>,
    skipped: Option<Vec<Skipped>>,
}

/// How a folder is read.
pub(crate) struct Reader<'a> {
    pub fs: &'a dyn FileSystem,
    /// The keyspace that the data is for.
    pub keyspace: &'a Keyspace,
    pub replayer: &'a Replayer<'a>,
    /// Whether unsupported data and commands are skipped and listed, rather than refused.
    pub skips: bool,
}

/// Adds all the keys of a data folder to a keyspace in one step, or none on an error. It changes no
/// file and ignores a torn tail, so another store may have the folder open.
///
/// If `skipped` is given, unsupported data and commands are listed there instead of causing an
/// error.
pub fn load_folder(
    keyspace: &Keyspace,
    (fs, dir): (&dyn FileSystem, &Path),
    replayer: &Replayer<'_>,
    skipped: Option<&mut Vec<Skipped>>,
) -> Result<()> {
    let reader = Reader { fs, keyspace, replayer, skips: skipped.is_some() };
    let listing =
        || Manifest::read(fs, &dir.join(LOG_DIR).join(MANIFEST)).map(|it| it.0.to_string());
    let has_changed = |(path, len): &(PathBuf, u64)| {
        read_file(fs, path, |input| Ok(input.remaining())).ok() != Some(*len)
    };
    loop {
        let before = listing();
        match reader.read_folder(dir) {
            // Retry: the store that owns the folder appended to a log file after that file was
            // read, and then switched to the next file.
            Ok((_, found)) if found.finished_logs.iter().any(has_changed) => {}
            Ok((staging, found)) if found.has_data => {
                if let (Some(all), Some(new)) = (skipped, found.skipped) {
                    all.extend(new);
                }
                return keyspace.absorb(staging).map_err(|error| blame(dir, error));
            }
            Ok(_) => {
                let error = std::io::Error::new(
                    ErrorKind::NotFound,
                    "the folder has no log and no dump.rdb",
                );
                return Err(FileError::new(dir, error).into());
            }
            // Retry: a rewrite replaced the files while they were being read.
            Err(_) if listing() != before => {}
            Err(error) => return Err(error),
        }
    }
}

impl Reader<'_> {
    /// Reads the folder's data into a staging keyspace. Fails if the folder has several sources
    /// that disagree, and the files do not show which is current.
    pub fn read_folder(&self, dir: &Path) -> Result<(Keyspace, Found)> {
        let sources = sources::list(self.fs, dir)?;
        let Some((first, others)) = sources.split_first() else {
            return Ok((self.keyspace.staging(false)?, Found::default()));
        };
        let (staging, found) = self.read(first)?;
        if found.is_ours && first.form == Form::UsualManifest {
            return Ok((staging, found));
        }
        for other in others {
            let (rival, theirs) = self.read(other)?;
            // A log that was started after a snapshot was saved has all that the snapshot has.
            let is_superseded = first.form != Form::Snapshot
                && other.form == Form::Snapshot
                && found.made_at.zip(theirs.made_at).is_some_and(|(base, saved)| base > saved);
            // The single log of Redis 6 and earlier has relative expiry times, so it gives no exact
            // deadlines.
            let has_exact_deadlines = ![first.form, other.form].contains(&Form::SingleLog);
            let covers = |all, part| covers(all, part, self.keyspace.now_ms(), has_exact_deadlines);
            if !(is_superseded || covers(&staging, &rival)? && covers(&rival, &staging)?) {
                let name = |it: &Source| {
                    it.path.strip_prefix(dir).unwrap_or(&it.path).display().to_string()
                };
                return Err(FileError::new(
                    dir,
                    FileProblem::Ambiguous(sources.iter().map(name).collect()),
                )
                .into());
            }
        }
        Ok((staging, found))
    }

    fn read(&self, Source { form, path }: &Source) -> Result<(Keyspace, Found)> {
        let staging = self.keyspace.staging(false)?;
        let mut found =
            Found { has_data: true, skipped: self.skips.then(Vec::new), ..Found::default() };
        let mut files = LogReader {
            fs: self.fs,
            staging: &staging,
            apply: (self.replayer)(staging.clone()),
            found: &mut found,
        };
        match form {
            Form::UsualManifest => found.manifest = Some(files.read_listed(path)?),
            Form::OtherManifest => {
                files.read_listed(path)?;
                found.log_ends.clear();
            }
            Form::SingleLog => found.torn_tail = torn_tail(path, &files.read(path, true)?),
            Form::Snapshot => {
                found.made_at =
                    read_rdb((self.fs, path), &staging, 0, found.skipped.as_mut())?.made_at;
            }
        }
        Ok((staging, found))
    }
}

/// Whether `all` has each key of `part` that lives past `now_ms`, with the same contents.
fn covers(all: &Keyspace, part: &Keyspace, now_ms: u64, has_exact_deadlines: bool) -> Result<bool> {
    for db in 0..shardis_keyspace::DATABASES {
        let (all, part) = (all.db(db)?, part.db(db)?);
        let mut cursor = 0;
        loop {
            // Copied out, since one keyspace cannot be read under the other's lock.
            let mut page = Vec::new();
            cursor = part.access().scan(cursor, 1000, |entry| {
                if entry.deadline().is_none_or(|at| at > now_ms) {
                    page.push((Value::new(entry.key()), entry.to_data(), entry.deadline()));
                }
                Ok(())
            })?;
            for (key, data, deadline) in page {
                let is_same = |other: Entry<'_>| {
                    let has_same_deadline = match has_exact_deadlines {
                        true => other.deadline() == deadline,
                        false => other.deadline().is_some() == deadline.is_some(),
                    };
                    has_same_deadline && other.data().has_same_contents(data.view())
                };
                if !all.access().peek(&key, |other| Ok(other.is_some_and(is_same)))? {
                    return Ok(false);
                }
            }
            if cursor == 0 {
                break;
            }
        }
    }
    Ok(true)
}

/// Reads the files of one log.
struct LogReader<'a> {
    fs: &'a dyn FileSystem,
    staging: &'a Keyspace,
    apply: Box<Apply<'static>>,
    found: &'a mut Found,
}

impl LogReader<'_> {
    fn read_listed(&mut self, path: &Path) -> Outcome<Manifest> {
        let (manifest, is_ours) = Manifest::read(self.fs, path)?;
        let dir = parent(path);
        self.found.is_ours = is_ours;
        if let Some(path) = manifest.base.as_ref().map(|base| dir.join(&base.name)) {
            let base = self.read(&path, true)?;
            if let Some(torn) = torn_tail(&path, &base) {
                return Err(misplaced(torn));
            }
            self.found.base_bytes = base.len;
        }
        let mut read_so_far = Vec::new();
        for path in manifest.logs.iter().map(|log| dir.join(&log.name)) {
            let log = self.read(&path, false)?;
            let found = &mut *self.found;
            // A rewrite lists its new log file before switching to it. So a torn tail is allowed in
            // an earlier file, provided that no later file has commands.
            if log.has_commands
                && let Some(torn) = found.torn_tail.take()
            {
                return Err(misplaced(torn));
            }
            if found.torn_tail.is_none() {
                found.torn_tail = torn_tail(&path, &log);
            }
            found.log_ends.push(log.unproven..log.end);
            if log.has_commands {
                found.finished_logs.append(&mut read_so_far);
            }
            read_so_far.push((path, log.len));
        }
        Ok(manifest)
    }

    fn read(&mut self, path: &Path, is_base: bool) -> Outcome<Replayed> {
        let Found { skipped, made_at, is_ours, .. } = &mut *self.found;
        let replayed = read_file(self.fs, path, |input| {
            let must_be_snapshot = path.extension().is_some_and(|it| it == "rdb");
            if is_base && (must_be_snapshot || shardis_rdb::is_snapshot(input)?) {
                let loaded = shardis_rdb::load(input, self.staging, 0, skipped.as_mut())?;
                *made_at = loaded.made_at;
                while !loaded.is_whole && input.remaining() > 0 {
                    input.take(input.remaining().min(1 << 20))?;
                }
            }
            match skipped {
                Some(skipped) => replay(input, &mut skipping(&mut self.apply, skipped)),
                None => replay(input, &mut self.apply),
            }
        })?;
        *is_ours |= replayed.has_batches;
        Ok(replayed)
    }
}

/// Wraps `apply` so that unsupported commands are listed in `skipped`, once for each key, instead
/// of failing. Once anything has been skipped, commands that fail as damaged are listed too, since
/// they may depend on a skipped key.
fn skipping(
    apply: &mut Apply<'_>,
    skipped: &mut Vec<Skipped>,
) -> impl FnMut(&[&[u8]]) -> Result<(), FileProblem> {
    let mut db = 0;
    let mut listed = HashSet::new();
    move |args| {
        let what = match apply(args) {
            Err(FileProblem::Unsupported(what)) => what,
            Err(FileProblem::Damaged(what)) if !skipped.is_empty() => what,
            outcome => {
                if let [name, index] = args
                    && name.eq_ignore_ascii_case(b"select")
                {
                    db = shardis_resp::parse_i64(index).unwrap_or(0) as u64;
                }
                return outcome;
            }
        };
        // A command of two words, such as `XGROUP CREATE`, has its key after them.
        let key = match &args[0].to_ascii_lowercase()[..] {
            b"function" => None,
            b"xgroup" => args.get(2),
            _ => args.get(1),
        };
        let entry = Skipped::new(key.map(|key| (db, Value::new(key))), what);
        if listed.insert(entry.clone()) {
            skipped.push(entry);
        }
        Ok(())
    }
}

fn torn_tail(path: &Path, &Replayed { end, len, .. }: &Replayed) -> Option<TornTail> {
    (end < len).then(|| TornTail { path: path.into(), offset: end, bytes: len - end })
}

fn misplaced(torn: TornTail) -> FileError {
    let problem = FileProblem::Damaged("it breaks off here, and is not the last of the log".into());
    FileError::new(&torn.path, problem).at(torn.offset)
}

impl Found {
    /// The bytes in the logs before the last.
    pub fn older_log_bytes(&self) -> u64 {
        self.log_ends.iter().rev().skip(1).map(|it| it.end).sum()
    }
}
