//! Reading a file into a keyspace.

use bstr::BStr;
use shardis_keyspace::{DATABASES, FileProblem, Keyspace, Loader};

use crate::format::{Dialect, MAGIC_BYTES, opcode, types};
use crate::values::Values;
use crate::{Fault, Input};

/// How much of a key an error quotes.
const QUOTED_BYTES: usize = 100;

/// Whether `input` goes on as an RDB file does.
pub fn is_snapshot(input: &mut Input<'_>) -> Result<bool, Fault> {
    Ok(version_text(input.peek(MAGIC_BYTES)?).is_some())
}

fn version_text(magic: &[u8]) -> Option<&[u8]> {
    magic.strip_prefix(b"REDIS").or_else(|| magic.strip_prefix(b"VALKEY"))
}

/// Reads a snapshot into a [staging](Keyspace::staging) keyspace, and leaves `input` just after it.
/// Keys whose deadline is `now_ms` or earlier are left out.
pub fn load(input: &mut Input<'_>, staging: &Keyspace, now_ms: u64) -> Result<(), Fault> {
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
    staging.load(|loader| read_entries(input, (loader, dialect), now_ms))?;
    let (offset, computed) = (input.offset(), input.finish_checksum());
    // Checksums came with version 5.
    match if version < 5 { 0 } else { u64::from_le_bytes(input.array()?) } {
        stored if stored == 0 || stored == computed => Ok(()),
        _ => Err(Fault::damaged(offset, "the bytes before here do not match their checksum")),
    }
}

fn read_entries(
    input: &mut Input<'_>,
    (loader, dialect): (&mut Loader<'_, '_>, Dialect),
    now_ms: u64,
) -> Result<(), Fault> {
    let (mut values, mut key) = (Values::new(dialect, loader.thresholds()), Vec::new());
    let (mut db, mut deadline) = (0, None);
    loop {
        let offset = input.offset();
        let lacks = |what: &str| Err(Fault::new(offset, FileProblem::Unsupported(what.into())));
        match input.byte()? {
            opcode::END => return Ok(()),
            opcode::SELECT => match input.length()? {
                index if index < DATABASES as u64 => db = index as usize,
                index => return lacks(&format!("a database numbered {index}")),
            },
            opcode::DEADLINE_MS => deadline = Some(i64::from_le_bytes(input.array()?)),
            opcode::DEADLINE_SECONDS => {
                deadline = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1000);
            }
            opcode::SIZE_HINT => _ = (input.length()?, input.length()?),
            opcode::SLOT_INFO => _ = (input.length()?, input.length()?, input.length()?),
            opcode::NOTE => (0..2).try_for_each(|_| input.string_into(&mut key))?,
            opcode::IDLE_TIME => _ = input.length()?,
            opcode::FREQUENCY => _ = input.byte()?,
            opcode::FUNCTION | opcode::EARLY_FUNCTION => return lacks("a library of functions"),
            opcode::KEY_METADATA if dialect == Dialect::Valkey => {
                return lacks("a slot that is half imported");
            }
            opcode::KEY_METADATA | opcode::MODULE_DATA => return lacks("a module's data"),
            number => {
                input.string_into(&mut key)?;
                let deadline = deadline.take().map(|at| at.max(0) as u64);
                let is_live = deadline.is_none_or(|at| at > now_ms);
                if number == types::STRING {
                    let bytes = input.string(&mut values.scratch)?;
                    if is_live {
                        loader.add_string((db, &key), bytes, deadline)?;
                    }
                } else {
                    let data = values.read(input, number).map_err(|it| naming(it, &key))?;
                    if is_live {
                        loader.add((db, &key), data, deadline)?;
                    }
                }
            }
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
