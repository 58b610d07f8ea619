//! Reading a file into a keyspace.

use bstr::BStr;
use shardis_keyspace::{DATABASES, FileProblem, Keyspace, Loader};
use shardis_resp::parse_i64;

use crate::format::{Dialect, MAGIC_BYTES, opcode, types};
use crate::values::Values;
use crate::{Fault, Input, Skipped};

/// How much of a key an error quotes.
const QUOTED_BYTES: usize = 100;

/// What else reading a snapshot has shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loaded {
    /// When it says that it was made, in seconds since the Unix epoch.
    pub made_at: Option<i64>,
    /// Whether it was read to its end.
    pub is_whole: bool,
}

/// Whether `input` goes on as an RDB file does.
pub fn is_snapshot(input: &mut Input<'_>) -> Result<bool, Fault> {
    Ok(version_text(input.peek(MAGIC_BYTES)?).is_some())
}

fn version_text(magic: &[u8]) -> Option<&[u8]> {
    magic.strip_prefix(b"REDIS").or_else(|| magic.strip_prefix(b"VALKEY"))
}

/// Reads a snapshot into a [staging](Keyspace::staging) keyspace, and leaves `input` just after it.
/// Keys whose deadline is `now_ms` or earlier are left out. With a list of the `skipped`, so is what shardis lacks.
pub fn load(
    input: &mut Input<'_>,
    staging: &Keyspace,
    now_ms: u64,
    skipped: Option<&mut Vec<Skipped>>,
) -> Result<Loaded, Fault> {
    if !is_snapshot(input)? {
        return Err(Fault::damaged(input.offset(), "it does not start as an RDB file does"));
    }
    input.start_checksum();
    let magic: [u8; MAGIC_BYTES] = input.array()?;
    let version = version_text(&magic).and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let Some((version, dialect)) = version.zip(version.and_then(Dialect::of)) else {
        let what = format!("the format version {:?}", BStr::new(&magic));
        return Err(Fault::new(0, FileProblem::Unsupported(what)));
    };
    let mut loaded = Loaded::default();
    staging.load(|loader| {
        read_entries(input, (loader, dialect), now_ms, skipped).map(|it| loaded = it)
    })?;
    let (offset, computed) = (input.offset(), input.finish_checksum());
    if !loaded.is_whole {
        return Ok(loaded);
    }
    // Checksums came with version 5.
    match if version < 5 { 0 } else { u64::from_le_bytes(input.array()?) } {
        stored if stored == 0 || stored == computed => Ok(loaded),
        _ => Err(Fault::damaged(offset, "the bytes before here do not match their checksum")),
    }
}

fn read_entries(
    input: &mut Input<'_>,
    (loader, dialect): (&mut Loader<'_, '_>, Dialect),
    now_ms: u64,
    mut skipped: Option<&mut Vec<Skipped>>,
) -> Result<Loaded, Fault> {
    let (mut values, mut key) = (Values::new(dialect, loader.thresholds()), Vec::new());
    let (mut db, mut deadline, mut made_at) = (0, None, None);
    loop {
        let (offset, number) = (input.offset(), input.byte()?);
        let lacks = |what: &str| Fault::new(offset, FileProblem::Unsupported(what.into()));
        // Each arm either goes on to the next entry, or gives what shardis lacks and whether it has a key.
        let (mut fault, has_key) = match number {
            opcode::END => return Ok(Loaded { made_at, is_whole: true }),
            opcode::FUNCTION | opcode::EARLY_FUNCTION => (lacks("a library of functions"), false),
            opcode::KEY_METADATA if dialect == Dialect::Valkey => {
                (lacks("a slot that is half imported"), false)
            }
            opcode::KEY_METADATA | opcode::MODULE_DATA => (lacks("a module's data"), false),
            opcode::RAM_RECENCY | opcode::SLOT_INFO | opcode::IDLE_TIME.. => {
                match number {
                    opcode::SELECT => db = input.length()?,
                    opcode::DEADLINE_MS => deadline = Some(i64::from_le_bytes(input.array()?)),
                    opcode::DEADLINE_SECONDS => {
                        deadline = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1000);
                    }
                    opcode::SIZE_HINT => _ = (input.length()?, input.length()?),
                    opcode::SLOT_INFO => _ = (input.length()?, input.length()?, input.length()?),
                    opcode::NOTE => {
                        input.string_into(&mut key)?;
                        let text = input.string(&mut values.scratch)?;
                        made_at = made_at.or(parse_i64(text).filter(|_| key == b"ctime"));
                    }
                    opcode::FREQUENCY => _ = input.byte()?,
                    _ => _ = input.length()?,
                }
                if db >= DATABASES as u64 && skipped.is_none() {
                    return Err(lacks(&format!("a database numbered {db}")));
                }
                continue;
            }
            _ => {
                input.string_into(&mut key)?;
                let deadline = deadline.take().map(|at| at.max(0) as u64);
                let is_wanted = deadline.is_none_or(|at| at > now_ms) && db < DATABASES as u64;
                let read = if number == types::STRING {
                    let bytes = input.string(&mut values.scratch)?;
                    if is_wanted {
                        loader.add_string((db as usize, &key), bytes, deadline)?;
                    }
                    Ok(())
                } else {
                    values.read(input, number).and_then(|data| match is_wanted {
                        true => Ok(loader.add((db as usize, &key), data, deadline)?),
                        false => Ok(()),
                    })
                };
                if let (Ok(()), Some(skipped), true) = (&read, &mut skipped, db >= DATABASES as u64)
                {
                    skipped.push(Skipped::new(
                        Some((db, key[..].into())),
                        "a database past the sixteenth",
                    ));
                }
                let Err(fault) = read else { continue };
                (fault, true)
            }
        };
        let (FileProblem::Unsupported(what), Some(skipped)) =
            (fault.problem().clone(), &mut skipped)
        else {
            return Err(if has_key { naming(fault, &key) } else { fault });
        };
        let passed = input.skip(number)?;
        let (ends_reading, key) = (passed.is_none(), has_key.then(|| (db, key[..].into())));
        skipped.push(Skipped { key, what: passed.unwrap_or(what), ends_reading });
        if ends_reading {
            return Ok(Loaded { made_at, is_whole: false });
        }
    }
}

#[cold]
fn naming(mut fault: Fault, key: &[u8]) -> Fault {
    if let FileProblem::Damaged(what) | FileProblem::Unsupported(what) = fault.problem() {
        *what += &format!(" (key {:?})", BStr::new(&key[..key.len().min(QUOTED_BYTES)]));
    }
    fault
}
