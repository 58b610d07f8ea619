//! The longest common subsequence of two strings.

use std::ops::RangeInclusive;

use shardis_keyspace::{Access, Entry, Error, Kind, Result, Value};

use crate::Key;

/// What `LCS` finds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lcs {
    /// The subsequence.
    pub bytes: Vec<u8>,
    /// The unbroken runs of the subsequence, from the last to the first.
    pub matches: Vec<LcsMatch>,
}

/// A run of bytes that both strings have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LcsMatch {
    /// The run's position in the first string.
    pub first: RangeInclusive<usize>,
    /// The run's position in the second string.
    pub second: RangeInclusive<usize>,
}

commands! {
    /// Commands that compare strings.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.mset(&[("old", "ohmytext"), ("new", "mynewtext")])?;
    /// assert_eq!(store.lcs("old", "new")?.bytes, b"mytext");
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// `lcs` returns `WrongType` if a key is not a string, and `TooLong` if its working table would
    /// be larger than 512 MiB or the memory limit.
    pub trait LcsCommands {}

    /// `LCS`: returns the longest common subsequence of two strings, which is computed with no lock
    /// held. The working table takes four bytes times the product of the strings' lengths, and may
    /// not be larger than the memory limit or 512 MiB.
    #[doc(alias = "LCS")]
    LcsOf: fn lcs<K: Key, L: Key>(first: K, second: L) -> Lcs,
        uses |f| { f.reads(first, Kind::String); f.reads(second, Kind::String) },
        sends |r| r.on("LCS", &first).key(&second).on("LCS", &first).key(&second).arg("IDX").try_then(read_lcs),
        runs |a| lcs(a, [first.as_ref(), second.as_ref()]);
}

fn lcs(access: &Access<'_>, keys: [&[u8]; 2]) -> Result<Lcs> {
    let mut strings = Vec::new();
    access.read_many(&keys, |reader| {
        reader.try_for_each(|entry| {
            strings.push(entry.map_or(Ok(Value::default()), Entry::value)?);
            Ok(())
        })
    })?;
    let (first, second) = (&*strings[0], &*strings[1]);
    let width = second.len() + 1;
    let cells = width.saturating_mul(first.len() + 1);
    let bytes = cells.saturating_mul(size_of::<u32>());
    let max_bytes = access.max_result_bytes()?;
    if bytes > max_bytes {
        return Err(Error::TooLong { bytes, max_bytes });
    }
    // `lengths[i * width + j]` is the answer's length for the first `i` and `j` bytes.
    let mut lengths = vec![0u32; cells];
    for (i, byte) in first.iter().enumerate() {
        let (above, row) = lengths[i * width..][..2 * width].split_at_mut(width);
        for (j, other) in second.iter().enumerate() {
            row[j + 1] = if byte == other { above[j] + 1 } else { above[j + 1].max(row[j]) };
        }
    }
    let mut found = Lcs::default();
    let (mut i, mut j) = (first.len(), second.len());
    while i > 0 && j > 0 {
        let run = first[..i].iter().rev().zip(second[..j].iter().rev());
        match run.take_while(|(byte, other)| byte == other).count() {
            0 if lengths[(i - 1) * width + j] > lengths[i * width + j - 1] => i -= 1,
            0 => j -= 1,
            len => {
                found.matches.push(LcsMatch { first: i - len..=i - 1, second: j - len..=j - 1 });
                found.bytes.extend(first[i - len..i].iter().rev());
                (i, j) = (i - len, j - len);
            }
        }
    }
    found.bytes.reverse();
    Ok(found)
}
