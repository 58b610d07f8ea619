//! Writing the output of a typed command as a reply.

use shardis_keyspace::Value;
use shardis_resp::Writer;

/// A command's output that has a standard form as a reply.
pub trait Answer {
    /// Writes the reply.
    fn write(&self, out: &mut Writer);
}

macro_rules! answers {
    ($($type:ty => |$value:pat_param, $out:ident| $write:expr;)*) => {$(
        impl Answer for $type {
            #[inline]
            fn write(&self, $out: &mut shardis_resp::Writer) {
                let $value = self;
                $write
            }
        }
    )*};
}
pub(crate) use answers;

answers! {
    () => |_, out| out.ok();
    bool => |&flag, out| out.int(flag.into());
    i64 => |&number, out| out.int(number);
    u64 => |&number, out| out.int(number as i64);
    usize => |&number, out| out.count(number);
    f64 => |&number, out| out.double(number);
    Value => |bytes, out| out.bulk(bytes);
    &[u8] => |bytes, out| out.bulk(bytes);
    &str => |text, out| out.bulk(text.as_bytes());
    String => |text, out| out.bulk(text.as_bytes());
}

impl Answer for &dyn Answer {
    fn write(&self, out: &mut Writer) {
        (**self).write(out);
    }
}

impl<T: Answer> Answer for Option<T> {
    #[inline]
    fn write(&self, out: &mut Writer) {
        match self {
            Some(answer) => answer.write(out),
            None => out.null(),
        }
    }
}

impl<T: Answer> Answer for Vec<T> {
    fn write(&self, out: &mut Writer) {
        out.array(self.len());
        self.iter().for_each(|answer| answer.write(out));
    }
}

impl<A: Answer, B: Answer> Answer for (A, B) {
    fn write(&self, out: &mut Writer) {
        out.array(2);
        self.0.write(out);
        self.1.write(out);
    }
}

/// An optional array. `None` is written as a null array, not as a null string.
pub(crate) struct OrNullArray<T>(pub Option<T>);

impl<T: Answer> Answer for OrNullArray<T> {
    fn write(&self, out: &mut Writer) {
        match &self.0 {
            Some(answer) => answer.write(out),
            None => out.null_array(),
        }
    }
}

/// Writes pairs of a name and a value as a map.
pub fn write_map<I, K: Answer, V: Answer>(out: &mut Writer, pairs: I)
where
    I: IntoIterator<Item = (K, V), IntoIter: ExactSizeIterator>,
{
    let pairs = pairs.into_iter();
    out.map(pairs.len());
    for (name, value) in pairs {
        name.write(out);
        value.write(out);
    }
}

/// Writes a map whose values have different types.
pub fn write_facts(out: &mut Writer, facts: &[(&str, &dyn Answer)]) {
    write_map(out, facts.iter().copied());
}

/// Writes the name of each pair, followed by its score or value if `with_values` is set.
#[inline]
pub(crate) fn write_pairs(
    out: &mut Writer,
    pairs: impl ExactSizeIterator<Item = (impl Answer, impl Answer)>,
    with_values: bool,
) {
    if with_values {
        out.pairs(pairs.len())
    } else {
        out.array(pairs.len())
    }
    pairs.for_each(|(name, value)| {
        if with_values {
            out.pair();
        }
        name.write(out);
        if with_values {
            value.write(out);
        }
    });
}
