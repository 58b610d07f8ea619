//! Reading a file into a keyspace.

use bstr::BStr;
use shardis_keyspace::{DATABASES, FileProblem, Keyspace, Loader};
use shardis_resp::parse_i64;

use crate::format::{Dialect, MAGIC_BYTES, opcode, types};
use crate::unpack::{Entry, Unpacker, with_unpacker};
use crate::values::Values;
use crate::{Fault, Input, Skipped};

/// What [`load`] learned about a snapshot, apart from its keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loaded {
    /// The creation time recorded in the snapshot, in seconds since the Unix epoch.
    pub made_at: Option<i64>,
    /// Whether the snapshot was read to its end. Reading stops early at an unsupported item that
    /// cannot be skipped.
    pub is_whole: bool,
}

/// Whether the next bytes of `input` start an RDB file. No input is consumed.
pub fn is_snapshot(input: &mut Input<'_>) -> Result<bool, Fault> {
    Ok(version_text(input.peek(MAGIC_BYTES)?).is_some())
}

fn version_text(magic: &[u8]) -> Option<&[u8]> {
    magic.strip_prefix(b"REDIS").or_else(|| magic.strip_prefix(b"VALKEY"))
}

/// Reads a snapshot into a [staging](Keyspace::staging) keyspace, and leaves `input` just after it.
/// Keys whose deadline is `now_ms` or earlier are left out.
///
/// If `skipped` is given, unsupported data is listed there instead of causing an error.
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
        with_unpacker((staging, dialect), |unpacker| {
            let values = Values::new(dialect, loader.thresholds());
            let state = State::default();
            Entries { loader, unpacker, values, dialect, now_ms, skipped, state }.read_all(input)
        })
        .map(|it| loaded = it)
    })?;
    let offset = input.offset();
    let computed = input.finish_checksum();
    if !loaded.is_whole {
        return Ok(loaded);
    }
    // Checksums came with version 5.
    let stored = if version < 5 { 0 } else { u64::from_le_bytes(input.array()?) };
    if stored != 0 && stored != computed {
        return Err(Fault::damaged(offset, "the bytes before here do not match their checksum"));
    }
    Ok(loaded)
}

/// Reads what lies between a snapshot's magic and its checksum.
struct Entries<'r, 'l, 'k, 'u, 's> {
    loader: &'r mut Loader<'l, 'k>,
    unpacker: &'r mut Unpacker<'u, 's>,
    values: Values,
    dialect: Dialect,
    now_ms: u64,
    skipped: Option<&'r mut Vec<Skipped>>,
    state: State,
}

/// The state set by the opcodes so far, and the last key read.
#[derive(Default)]
struct State {
    db: u64,
    deadline: Option<i64>,
    made_at: Option<i64>,
    key: Vec<u8>,
}

impl Entries<'_, '_, '_, '_, '_> {
    fn read_all(mut self, input: &mut Input<'_>) -> Result<Loaded, Fault> {
        let is_whole = loop {
            let (offset, number) = (input.offset(), input.byte()?);
            let lacks = |what: &str| Err(Fault::new(offset, FileProblem::Unsupported(what.into())));
            let (outcome, has_key) = match number {
                opcode::END => break true,
                opcode::FUNCTION | opcode::EARLY_FUNCTION => {
                    (lacks("a library of functions"), false)
                }
                opcode::KEY_METADATA if self.dialect == Dialect::Valkey => {
                    (lacks("a slot that is half imported"), false)
                }
                opcode::KEY_METADATA | opcode::MODULE_DATA => (lacks("a module's data"), false),
                opcode::RAM_RECENCY | opcode::SLOT_INFO | opcode::IDLE_TIME.. => {
                    self.read_opcode(input, number)?;
                    match self.state.db {
                        db if db < DATABASES as u64 || self.skipped.is_some() => continue,
                        db => (lacks(&format!("a database numbered {db}")), false),
                    }
                }
                _ => (self.read_key(input, number), true),
            };
            if let Err(fault) = outcome
                && !self.pass_over(input, (number, has_key), fault)?
            {
                break false;
            }
        };
        self.unpacker.flush((self.loader, &mut self.values))?;
        Ok(Loaded { made_at: self.state.made_at, is_whole })
    }

    #[inline]
    fn read_opcode(&mut self, input: &mut Input<'_>, number: u8) -> Result<(), Fault> {
        let State { db, deadline, made_at, key } = &mut self.state;
        match number {
            opcode::SELECT => *db = input.length()?,
            opcode::DEADLINE_MS => *deadline = Some(i64::from_le_bytes(input.array()?)),
            opcode::DEADLINE_SECONDS => {
                *deadline = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1000)
            }
            opcode::SIZE_HINT => _ = (input.length()?, input.length()?),
            opcode::SLOT_INFO => _ = (input.length()?, input.length()?, input.length()?),
            opcode::NOTE => {
                input.string_into(key)?;
                let text = input.string(&mut self.values.scratch)?;
                if made_at.is_none() && key == b"ctime" {
                    *made_at = parse_i64(text);
                }
            }
            opcode::FREQUENCY => _ = input.byte()?,
            // How long ago the next key was used.
            _ => _ = input.length()?,
        }
        Ok(())
    }

    /// Reads a key, and its value of type `number`.
    #[inline]
    fn read_key(&mut self, input: &mut Input<'_>, number: u8) -> Result<(), Fault> {
        let Self { loader, values, state: State { db, deadline, key, .. }, .. } = self;
        input.string_into(key)?;
        let deadline = deadline.take().map(|at| at.max(0) as u64);
        if *db >= DATABASES as u64 || deadline.is_some_and(|at| at <= self.now_ms) {
            values.read(input, number).map_err(|fault| fault.naming(key))?;
            if *db >= DATABASES as u64
                && let Some(skipped) = self.skipped.as_mut()
            {
                skipped.push(Skipped::new(
                    Some((*db, key[..].into())),
                    "a database past the sixteenth",
                ));
            }
            return Ok(());
        }
        let db = *db as usize;
        if number == types::STRING {
            return Ok(loader.add_string(
                (db, key),
                input.string(&mut values.scratch)?,
                deadline,
            )?);
        }
        if let Some(len) = input.packed_len(number)? {
            let entry = Entry { db, deadline, number, key_len: key.len(), offset: input.offset() };
            let stored = input.take(len as u64).map_err(|fault| fault.naming(key))?;
            return self.unpacker.add(entry, [key, stored], (loader, values));
        }
        let data = values.read(input, number).map_err(|fault| fault.naming(key))?;
        Ok(loader.add((db, key), data, deadline)?)
    }

    /// Lists and skips an unsupported item, if `fault` reports one and skipping is allowed.
    /// Otherwise fails with `fault`. Returns whether reading can continue.
    #[cold]
    fn pass_over(
        &mut self,
        input: &mut Input<'_>,
        (number, has_key): (u8, bool),
        mut fault: Fault,
    ) -> Result<bool, Fault> {
        let (FileProblem::Unsupported(what), Some(skipped)) =
            (fault.problem().clone(), &mut self.skipped)
        else {
            return Err(fault);
        };
        let passed = input.skip(number)?;
        let key = has_key.then(|| (self.state.db, self.state.key[..].into()));
        let ends_reading = passed.is_none();
        let what = passed.unwrap_or_else(|| if has_key { types::describe(number) } else { what });
        skipped.push(Skipped { key, what, ends_reading });
        Ok(!ends_reading)
    }
}
