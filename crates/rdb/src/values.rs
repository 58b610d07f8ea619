//! Reading a value of each type.

use shardis_keyspace::{Data, FileProblem, Kind, Thresholds};
use shardis_resp::parse_f64_lenient;
use shardis_set::Member;

use crate::builder::{Builder, Extra};
use crate::containers::{Container, Elements};
use crate::format::{Dialect, types};
use crate::{Fault, Input, lists, stream};

/// The bytes that a hash index needs for each element. This caps the capacity reserved for a
/// declared length, so that the index is no larger than the rest of the input.
const INDEX_BYTES: u64 = 10;

/// Reads values, reusing its buffers from one value to the next.
pub(crate) struct Values {
    dialect: Dialect,
    builder: Builder,
    pub scratch: Vec<u8>,
}

/// What an element has beside its name, when the elements are not packed.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Member,
    Score,
    TextScore,
    Value,
    /// A deadline, the name and a value. The deadline is stored as one more than its distance from
    /// this base time, or as zero if there is none.
    ValueSince(u64),
    ValueThenDeadline,
}

impl Values {
    pub fn new(dialect: Dialect, limits: Thresholds) -> Self {
        Self { dialect, builder: Builder::new(limits), scratch: Vec::new() }
    }

    pub fn read(&mut self, input: &mut Input<'_>, number: u8) -> Result<Data, Fault> {
        use Container::{Intset, Listpack, Ziplist, Zipmap};
        self.builder.offset = input.offset();
        let is_redis = self.dialect == Dialect::Redis;
        match number {
            types::STRING => Ok(Data::String(input.string(&mut self.scratch)?.into())),
            types::LIST
            | types::LIST_ZIPLIST
            | types::LIST_OF_ZIPLISTS
            | types::LIST_OF_LISTPACKS => lists::read(input, number, &mut self.scratch)?
                .map(Data::from)
                .ok_or_else(|| malformed(&self.builder)),
            types::SET => self.plain(input, Kind::Set, Layout::Member),
            types::SET_INTSET => self.packed(input, (Kind::Set, Intset), false),
            types::SET_LISTPACK => self.packed(input, (Kind::Set, Listpack), false),
            types::ZSET => self.plain(input, Kind::ZSet, Layout::Score),
            types::ZSET_TEXT_SCORES => self.plain(input, Kind::ZSet, Layout::TextScore),
            types::ZSET_ZIPLIST => self.packed(input, (Kind::ZSet, Ziplist), false),
            types::ZSET_LISTPACK => self.packed(input, (Kind::ZSet, Listpack), false),
            types::HASH => self.plain(input, Kind::Hash, Layout::Value),
            types::HASH_ZIPMAP => self.packed(input, (Kind::Hash, Zipmap), false),
            types::HASH_ZIPLIST => self.packed(input, (Kind::Hash, Ziplist), false),
            types::HASH_LISTPACK => self.packed(input, (Kind::Hash, Listpack), false),
            types::HASH_ABSOLUTE_DEADLINES if is_redis => {
                self.plain(input, Kind::Hash, Layout::ValueSince(1))
            }
            types::HASH_ABSOLUTE_DEADLINES => {
                self.plain(input, Kind::Hash, Layout::ValueThenDeadline)
            }
            types::HASH_RELATIVE_DEADLINES if is_redis => {
                let earliest = u64::from_le_bytes(input.array()?);
                self.plain(input, Kind::Hash, Layout::ValueSince(earliest))
            }
            types::HASH_EARLY_TIMED_LISTPACK | types::HASH_TIMED_LISTPACK if is_redis => {
                input.take(if number == types::HASH_TIMED_LISTPACK { 8 } else { 0 })?;
                self.packed(input, (Kind::Hash, Listpack), true)
            }
            // Valkey has only the first three versions of the stream.
            _ if let Some(index) = types::STREAMS.iter().position(|&it| it == number)
                && (is_redis || index < 3) =>
            {
                stream::read(input, index + 1, &mut self.scratch).map(Data::Stream)
            }
            _ => Err(Fault::new(input.offset(), FileProblem::Unsupported(types::describe(number)))),
        }
    }

    /// Reads a container, and calls `step` until no elements are left. Each call gets the next
    /// element, and the iterator from which to take any that belong with it.
    #[inline(always)]
    fn unpack(
        &mut self,
        input: &mut Input<'_>,
        container: Container,
        mut step: impl FnMut(&mut Builder, Member<'_>, &mut Elements<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let builder = &mut self.builder;
        let bytes = input.string(&mut self.scratch)?;
        let mut elements = container.open(bytes).ok_or_else(|| malformed(builder))?;
        while let Some(first) = elements.next() {
            step(builder, first, &mut elements)?;
        }
        if elements.was_whole() { Ok(()) } else { Err(malformed(builder)) }
    }

    fn plain(&mut self, input: &mut Input<'_>, kind: Kind, layout: Layout) -> Result<Data, Fault> {
        let len = input.length()?;
        let builder = &mut self.builder;
        builder.begin(kind, len.min(input.remaining() / INDEX_BYTES) as usize);
        for _ in 0..len {
            let mut extra = Extra::None;
            if let Layout::ValueSince(base) = layout
                && let Some(distance) = input.length()?.checked_sub(1)
            {
                extra = Extra::Deadline(base.saturating_add(distance));
            }
            let name_end = builder.text(input.string(&mut self.scratch)?);
            match layout {
                Layout::Member => {}
                // Adding zero turns -0 into 0, as Redis does when it packs a set that was plain.
                Layout::Score => extra = Extra::Score(f64::from_le_bytes(input.array()?) + 0.0),
                Layout::TextScore => extra = Extra::Score(text_score(input)? + 0.0),
                _ => _ = builder.text(input.string(&mut self.scratch)?),
            }
            if layout == Layout::ValueThenDeadline {
                let deadline = u64::try_from(i64::from_le_bytes(input.array()?));
                extra = deadline.map_or(Extra::None, Extra::Deadline);
            }
            builder.end_element(name_end, extra)?;
        }
        builder.finish()
    }

    fn packed(
        &mut self,
        input: &mut Input<'_>,
        (kind, container): (Kind, Container),
        has_deadlines: bool,
    ) -> Result<Data, Fault> {
        self.builder.begin(kind, 0);
        self.unpack(input, container, |builder, name, rest| {
            let name_end = name.with_bytes(|name| builder.text(name));
            let mut extra = Extra::None;
            if kind != Kind::Set {
                match (kind, rest.next().ok_or_else(|| malformed(builder))?) {
                    (Kind::Hash, value) => _ = value.with_bytes(|value| builder.text(value)),
                    (_, Member::Integer(score)) => extra = Extra::Score(score as f64),
                    (_, Member::Bytes(text)) => extra = Extra::Score(score(text)),
                }
            }
            if has_deadlines {
                match rest.next().and_then(Member::to_integer) {
                    Some(0) => {}
                    Some(deadline @ 1..) => extra = Extra::Deadline(deadline as u64),
                    _ => return Err(malformed(builder)),
                }
            }
            builder.end_element(name_end, extra)
        })?;
        self.builder.finish()
    }
}

fn malformed(builder: &Builder) -> Fault {
    Fault::damaged(builder.offset, "a packed value is malformed")
}

fn score(text: &[u8]) -> f64 {
    parse_f64_lenient(text).unwrap_or(f64::NAN)
}

fn text_score(input: &mut Input<'_>) -> Result<f64, Fault> {
    Ok(match input.byte()? {
        253 => f64::NAN,
        254 => f64::INFINITY,
        255 => f64::NEG_INFINITY,
        len => score(input.take(len.into())?),
    })
}
