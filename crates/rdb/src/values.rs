//! Reading a value of each type.

use shardis_hash::{Deadline, Hash, MAX_DEADLINE_MS};
use shardis_keyspace::{Data, Error, FileProblem, Thresholds};
use shardis_list::{End, List};
use shardis_resp::parse_f64_lenient;
use shardis_set::{Member, Set};
use shardis_zset::ZSet;

use crate::containers::{Container, Elements};
use crate::format::{Dialect, types};
use crate::{Fault, Input};

/// Most collections are built in this much without growing.
const START_BYTES: usize = 512;

/// Reads values, with buffers that serve one after another.
pub(crate) struct Values {
    dialect: Dialect,
    builder: Builder,
    name: Vec<u8>,
    pub scratch: Vec<u8>,
}

/// Adds elements to collections, and refuses those that no collection can have.
struct Builder {
    limits: Thresholds,
    /// Where the value starts.
    offset: u64,
}

/// How a hash that is not packed gives its fields' deadlines.
#[derive(Clone, Copy)]
enum Deadlines {
    None,
    /// Before the field, as one more than the distance from this instant.
    Before(u64),
    After,
}

fn buffer() -> Vec<u8> {
    Vec::with_capacity(START_BYTES)
}

impl Values {
    pub fn new(dialect: Dialect, limits: Thresholds) -> Self {
        let builder = Builder { limits, offset: 0 };
        Self { dialect, builder, name: Vec::new(), scratch: Vec::new() }
    }

    pub fn read(&mut self, input: &mut Input<'_>, number: u8) -> Result<Data, Fault> {
        use Container::{Intset, Listpack, Ziplist};
        self.builder.offset = input.offset();
        let is_redis = self.dialect == Dialect::Redis;
        match number {
            types::STRING => Ok(Data::String(input.string(&mut self.scratch)?.into())),
            types::LIST
            | types::LIST_ZIPLIST
            | types::LIST_OF_ZIPLISTS
            | types::LIST_OF_LISTPACKS => self.list(input, number),
            types::SET => self.set(input),
            types::SET_INTSET => self.packed_set(input, Intset),
            types::SET_LISTPACK => self.packed_set(input, Listpack),
            types::ZSET | types::ZSET_TEXT_SCORES => self.zset(input, number),
            types::ZSET_ZIPLIST => self.packed_zset(input, Ziplist),
            types::ZSET_LISTPACK => self.packed_zset(input, Listpack),
            types::HASH => self.hash(input, Deadlines::None),
            types::HASH_ZIPLIST => self.packed_hash(input, Ziplist, false),
            types::HASH_LISTPACK => self.packed_hash(input, Listpack, false),
            types::HASH_ABSOLUTE_DEADLINES => {
                self.hash(input, if is_redis { Deadlines::Before(1) } else { Deadlines::After })
            }
            types::HASH_RELATIVE_DEADLINES if is_redis => {
                let earliest = u64::from_le_bytes(input.array()?);
                self.hash(input, Deadlines::Before(earliest))
            }
            types::HASH_EARLY_TIMED_LISTPACK | types::HASH_TIMED_LISTPACK if is_redis => {
                input.take(if number == types::HASH_TIMED_LISTPACK { 8 } else { 0 })?;
                self.packed_hash(input, Listpack, true)
            }
            _ => Err(Fault::new(input.offset(), FileProblem::Unsupported(types::describe(number)))),
        }
    }

    /// Reads a container, and has `step` take from its elements until there are none.
    #[inline(always)]
    fn unpack(
        &mut self,
        input: &mut Input<'_>,
        container: Container,
        mut step: impl FnMut(&Builder, Member<'_>, &mut Elements<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (builder, bytes) = (&self.builder, input.string(&mut self.scratch)?);
        let mut elements = container.open(bytes).ok_or_else(|| builder.malformed())?;
        while let Some(first) = elements.next() {
            step(builder, first, &mut elements)?;
        }
        if elements.was_whole() { Ok(()) } else { Err(builder.malformed()) }
    }

    fn list(&mut self, input: &mut Input<'_>, number: u8) -> Result<Data, Fault> {
        let mut list = List::from_packed(buffer());
        for _ in 0..if number == types::LIST_ZIPLIST { 1 } else { input.length()? } {
            let container = match number {
                types::LIST => None,
                types::LIST_OF_LISTPACKS => match input.length()? {
                    1 => None,
                    2 => Some(Container::Listpack),
                    _ => return Err(self.builder.malformed()),
                },
                _ => Some(Container::Ziplist),
            };
            match container {
                None => list.push(End::Right, input.string(&mut self.scratch)?),
                Some(container) => self.unpack(input, container, |_, element, _| {
                    element.with_bytes(|bytes| list.push(End::Right, bytes));
                    Ok(())
                })?,
            }
        }
        Ok(list.into())
    }

    fn set(&mut self, input: &mut Input<'_>) -> Result<Data, Fault> {
        let (mut set, len) = (Set::from_packed(buffer()), input.length()?);
        for _ in 0..len {
            let member = Member::Bytes(input.string(&mut self.scratch)?);
            self.builder.member(&mut set, member, len as usize)?;
        }
        Ok(set.into())
    }

    fn packed_set(&mut self, input: &mut Input<'_>, container: Container) -> Result<Data, Fault> {
        let mut set = Set::from_packed(buffer());
        self.unpack(input, container, |builder, member, rest| {
            builder.member(&mut set, member, rest.len_hint() + 1)
        })?;
        Ok(set.into())
    }

    fn zset(&mut self, input: &mut Input<'_>, number: u8) -> Result<Data, Fault> {
        let mut zset = ZSet::from_packed(buffer());
        for _ in 0..input.length()? {
            input.string_into(&mut self.name)?;
            let score = match number {
                types::ZSET => f64::from_le_bytes(input.array()?),
                _ => match input.byte()? {
                    253 => f64::NAN,
                    254 => f64::INFINITY,
                    255 => f64::NEG_INFINITY,
                    len => parse_f64_lenient(input.take(len.into())?).unwrap_or(f64::NAN),
                },
            };
            self.builder.scored(&mut zset, &self.name, score)?;
        }
        Ok(zset.into())
    }

    fn packed_zset(&mut self, input: &mut Input<'_>, container: Container) -> Result<Data, Fault> {
        let mut zset = ZSet::from_packed(buffer());
        self.unpack(input, container, |builder, member, rest| {
            let score = match rest.next().ok_or_else(|| builder.malformed())? {
                Member::Integer(score) => score as f64,
                Member::Bytes(text) => parse_f64_lenient(text).unwrap_or(f64::NAN),
            };
            member.with_bytes(|member| builder.scored(&mut zset, member, score))
        })?;
        Ok(zset.into())
    }

    fn hash(&mut self, input: &mut Input<'_>, deadlines: Deadlines) -> Result<Data, Fault> {
        let (mut hash, len) = (Hash::from_packed(buffer()), input.length()?);
        hash.prepare(len as usize, 0, &self.builder.limits.hash).map_err(Error::from)?;
        for _ in 0..len {
            let deadline = match deadlines {
                Deadlines::Before(base) => {
                    input.length()?.checked_sub(1).map(|it| it.saturating_add(base))
                }
                _ => None,
            };
            input.string_into(&mut self.name)?;
            self.builder.field(
                &mut hash,
                &self.name,
                input.string(&mut self.scratch)?,
                deadline,
            )?;
            if let Deadlines::After = deadlines
                && let Ok(deadline) = u64::try_from(i64::from_le_bytes(input.array()?))
            {
                hash.set_deadline(&self.name, Some(deadline.min(MAX_DEADLINE_MS)))
                    .map_err(Error::from)?;
            }
        }
        Ok(hash.into())
    }

    fn packed_hash(
        &mut self,
        input: &mut Input<'_>,
        container: Container,
        has_deadlines: bool,
    ) -> Result<Data, Fault> {
        let mut hash = Hash::from_packed(buffer());
        self.unpack(input, container, |builder, field, rest| {
            let value = rest.next().ok_or_else(|| builder.malformed())?;
            let deadline = match has_deadlines.then(|| rest.next().and_then(Member::to_integer)) {
                None | Some(Some(0)) => None,
                Some(Some(deadline @ 1..)) => Some(deadline as u64),
                _ => return Err(builder.malformed()),
            };
            field.with_bytes(|field| {
                value.with_bytes(|value| builder.field(&mut hash, field, value, deadline))
            })
        })?;
        Ok(hash.into())
    }
}

impl Builder {
    fn malformed(&self) -> Fault {
        Fault::damaged(self.offset, "a packed value is malformed")
    }

    #[inline(always)]
    fn check_new(&self, is_new: Result<bool, impl Into<Error>>) -> Result<(), Fault> {
        match is_new.map_err(Into::into) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Fault::damaged(self.offset, "a value has an element twice")),
            Err(Error::ScoreIsNan) => Err(Fault::damaged(self.offset, "a score is not a number")),
            Err(error) => Err(error.into()),
        }
    }

    #[inline]
    fn member(&self, set: &mut Set, member: Member<'_>, batch: usize) -> Result<(), Fault> {
        self.check_new(set.insert_one_of(batch, member, &self.limits.set))
    }

    #[inline]
    fn scored(&self, zset: &mut ZSet, member: &[u8], score: f64) -> Result<(), Fault> {
        self.check_new(zset.insert(member, score, self.limits.zset).map(|old| old.is_none()))
    }

    #[inline]
    fn field(
        &self,
        hash: &mut Hash,
        field: &[u8],
        value: &[u8],
        deadline: Option<u64>,
    ) -> Result<(), Fault> {
        let deadline = deadline.map_or(Deadline::Clear, |at| Deadline::At(at.min(MAX_DEADLINE_MS)));
        self.check_new(hash.update(field, deadline, &self.limits.hash, |_| Some(value)))
    }
}
