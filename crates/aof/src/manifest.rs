//! The list of the files that make up the data, in the order that they are read.
//!
//! ```text
//! file appendonly.aof.2.base.rdb seq 2 type b
//! file appendonly.aof.2.incr.aof seq 2 type i
//! # shardis 1170398211
//! ```
//! The last line has the CRC-32 of the others, since one flipped bit could drop a log from the list.
//! Redis leaves it out when it writes a manifest of its own.

use std::fmt;
use std::path::Path;

use shardis_rdb::{Fault, Input};
use shardis_resp::{Parsed, Parser};

use crate::FileSystem;
use crate::files::{TEMPORARY_PREFIX, read_file, replace_file};
use crate::fs::Outcome;

pub(crate) const LOG_DIR: &str = "appendonlydir";
pub(crate) const STEM: &str = "appendonly.aof";
pub(crate) const MANIFEST: &str = "appendonly.aof.manifest";
/// The first manifest has this name until the files that it lists are whole.
pub(crate) const FIRST_MANIFEST: &str = "temp-shardis-first.manifest";
const CHECKSUM_PREFIX: &str = "# shardis ";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub name: String,
    pub seq: u64,
}

impl Listed {
    pub fn base(seq: u64) -> Self {
        Self { name: format!("{STEM}.{seq}.base.rdb"), seq }
    }

    pub fn log(seq: u64) -> Self {
        Self { name: format!("{STEM}.{seq}.incr.aof"), seq }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    pub base: Option<Listed>,
    pub logs: Vec<Listed>,
}

impl Manifest {
    /// Returns the manifest at `path`, and whether shardis wrote it.
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Outcome<(Self, bool)> {
        read_file(fs, path, Self::parse)
    }

    fn parse(input: &mut Input<'_>) -> Result<(Self, bool), Fault> {
        if input.remaining() > MAX_BYTES {
            return Err(Fault::damaged(MAX_BYTES, "it is longer than 1 MiB"));
        }
        let mut manifest = Self::default();
        let mut offset = 0;
        let mut is_ours = false;
        for line in input.take(input.remaining())?.split(|&byte| byte == b'\n') {
            let text = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line).trim_ascii();
            let stored = text.strip_prefix(CHECKSUM_PREFIX.as_bytes());
            is_ours |= stored.is_some();
            if stored.is_some_and(|stored| stored != manifest.checksum().to_string().as_bytes()) {
                return Err(Fault::damaged(offset, "the lines before do not match this checksum"));
            }
            if !text.is_empty() && !text.starts_with(b"#") && manifest.add(text).is_none() {
                return Err(Fault::damaged(offset, "the line does not describe a file"));
            }
            offset += line.len() as u64 + 1;
        }
        match manifest.files().count() {
            0 => Err(Fault::damaged(0, "it lists no file")),
            _ => Ok((manifest, is_ours)),
        }
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        // A manifest line is quoted like an inline command, so the RESP parser can split it.
        let line = [line, b"\n"].concat();
        let mut plain = Vec::new();
        let words = match Parser::default().parse(&line, &mut plain).ok()? {
            Parsed::Owned { args, .. } => args,
            _ => plain.iter().map(|word| word.to_vec()).collect(),
        };
        let (pairs, []) = words.as_chunks() else { return None };
        let value = |name: &str| {
            let [_, value] =
                pairs.iter().find(|[it, _]| it.eq_ignore_ascii_case(name.as_bytes()))?;
            str::from_utf8(value).ok()
        };
        let is_plain = |name: &&str| {
            name.bytes().all(|it| it.is_ascii_graphic() && !br#"/\"'"#.contains(&it))
                // On Windows, a colon would name another drive or a stream within a file.
                && !(cfg!(windows) && name.contains(':'))
                && self.files().all(|listed| listed.name != *name)
        };
        let seq = value("seq")?.parse::<i64>().ok()?.try_into().ok()?;
        let listed = Listed { name: value("file").filter(is_plain)?.into(), seq };
        match value("type")? {
            "b" if self.base.is_none() => self.base = Some(listed),
            "i" if self.logs.last().is_none_or(|last| last.seq < seq) => self.logs.push(listed),
            // A history file, which Redis was about to delete.
            "h" => {}
            _ => return None,
        }
        Some(())
    }

    fn lines(&self) -> String {
        let kinds =
            self.base.iter().map(|it| (it, 'b')).chain(self.logs.iter().map(|it| (it, 'i')));
        kinds
            .map(|(Listed { name, seq }, kind)| format!("file {name} seq {seq} type {kind}\n"))
            .collect()
    }

    fn checksum(&self) -> u32 {
        crc32fast::hash(self.lines().as_bytes())
    }

    pub fn files(&self) -> impl Iterator<Item = &Listed> {
        self.base.iter().chain(&self.logs)
    }

    pub fn next_seq(&self) -> u64 {
        self.files().map(|listed| listed.seq).max().unwrap_or(0) + 1
    }

    pub fn write(&self, fs: &dyn FileSystem, dir: &Path) -> Outcome {
        replace_file(fs, &dir.join(MANIFEST), |file| file.write_all(self.to_string().as_bytes()))
    }

    /// Removes the data and temporary files that this manifest does not list, such as those left by
    /// earlier rewrites. The manifest must already have been synced.
    pub fn remove_unlisted(&self, fs: &dyn FileSystem, dir: &Path) {
        for name in fs.list(dir).unwrap_or_default() {
            if is_data_file(&name) && self.files().all(|listed| listed.name != name) {
                let _ = fs.remove(&dir.join(name));
            }
        }
    }
}

fn is_data_file(name: &str) -> bool {
    let numbered = name.strip_prefix(STEM).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
    name.starts_with(TEMPORARY_PREFIX)
        || numbered.is_some_and(|(seq, kind)| {
            seq.parse::<u64>().is_ok() && ["base.rdb", "base.aof", "incr.aof"].contains(&kind)
        })
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{CHECKSUM_PREFIX}{}", self.lines(), self.checksum())
    }
}
