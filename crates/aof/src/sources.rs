//! Finds a folder's sources: the files, or sets of files, that could each be its data.
//!
//! A folder from Redis can have several. Redis's settings choose which source it loads and what
//! that source is called, and Redis leaves the others in place.

use std::path::{Path, PathBuf};

use shardis_keyspace::{FileError, FileProblem};

use crate::FileSystem;
use crate::files::read_file;
use crate::fs::{Naming, Outcome};
use crate::manifest::{FIRST_MANIFEST, LOG_DIR, MANIFEST, Manifest};

pub(crate) const DUMP: &str = "dump.rdb";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub form: Form,
    pub path: PathBuf,
}

/// The kinds of source. Among sources with the same data, the earliest kind is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// A manifest with the default name. A store continues to append to this manifest's log.
    UsualManifest,
    OtherManifest,
    /// The log of Redis 6 and earlier.
    SingleLog,
    Snapshot,
}

/// The sources in `dir`, the most preferred first.
pub(crate) fn list(fs: &dyn FileSystem, dir: &Path) -> Outcome<Vec<Source>> {
    let mut sources = Vec::new();
    for name in fs.list(dir).naming(dir)?.iter().filter(|name| !is_temporary(name)) {
        let path = dir.join(name);
        if name == LOG_DIR {
            let names = fs.list(&path).naming(&path)?;
            let manifests = manifests(fs, &path, &names);
            let has_data = names.iter().any(|name| is_data(name));
            if manifests.is_empty() && has_data && !names.iter().any(|it| it == FIRST_MANIFEST) {
                let problem = FileProblem::Damaged("it is missing, and the folder has data".into());
                return Err(FileError::new(&path.join(MANIFEST), problem));
            }
            sources.extend(manifests);
        } else if let Ok(names) = fs.list(&path)
            && !names.is_empty()
        {
            sources.extend(manifests(fs, &path, &names));
        } else if name.ends_with(".aof") {
            sources.push(Source { form: Form::SingleLog, path });
        } else if name == DUMP
            // Other programs use the extension too.
            || name.ends_with(".rdb") && read_file(fs, &path, shardis_rdb::is_snapshot) != Ok(false)
        {
            sources.push(Source { form: Form::Snapshot, path });
        }
    }
    sources.sort();
    Ok(sources)
}

fn manifests(fs: &dyn FileSystem, dir: &Path, names: &[String]) -> Vec<Source> {
    let source = |name: &String| {
        let path = dir.join(name);
        let form = match path.ends_with(Path::new(LOG_DIR).join(MANIFEST)) {
            true => Form::UsualManifest,
            false if name.ends_with(".aof.manifest") || Manifest::read(fs, &path).is_ok() => {
                Form::OtherManifest
            }
            false => return None,
        };
        Some(Source { form, path })
    };
    names
        .iter()
        .filter(|name| name.ends_with(".manifest") && !is_temporary(name))
        .filter_map(source)
        .collect()
}

fn is_temporary(name: &str) -> bool {
    name.starts_with("temp-")
}

fn is_data(name: &str) -> bool {
    [".aof", ".rdb", ".manifest"].iter().any(|end| name.ends_with(end)) && !is_temporary(name)
}
