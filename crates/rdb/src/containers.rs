//! Redis's packed containers, each of which a file holds as one string.
//!
//! ```text
//! listpack: | bytes: u32 | count: u16 | encoding, data, own length | ... | 0xFF |
//! ziplist:  | bytes: u32 | last entry: u32 | count: u16 | previous length, encoding, data | ... | 0xFF |
//! intset:   | width: u32 | count: u32 | integers of that width |
//! zipmap:   | pairs: u8 | length, field, length, spare length: u8, value, spare | ... | 0xFF |
//! ```
//! The header fields are little-endian. A count of 65,535, or of 254 in a zipmap, means that there
//! may be more.

use shardis_set::Member;

const END: u8 = 0xFF;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Container {
    Listpack,
    Ziplist,
    Intset,
    Zipmap,
}

/// An iterator over a container's elements. It also stops at malformed data, so check
/// [`Self::was_whole`] after the last element.
pub(crate) struct Elements<'a> {
    container: Container,
    rest: &'a [u8],
    /// How many elements are left, if the header gives a count.
    count: Option<usize>,
    width: usize,
    /// Whether the last element of a zipmap was a field.
    is_value_next: bool,
    is_malformed: bool,
}

impl Container {
    pub fn open(self, bytes: &[u8]) -> Option<Elements<'_>> {
        let mut rest = bytes;
        let first = match self {
            Self::Zipmap => usize::from(*rest.split_off_first()?),
            _ => u32::from_le_bytes(array(&mut rest)?) as usize,
        };
        let count = if self == Self::Zipmap {
            if rest.split_off_last() != Some(&END) {
                return None;
            }
            (first < 254).then_some(first * 2)
        } else if self == Self::Intset {
            if !matches!(first, 2 | 4 | 8) {
                return None;
            }
            Some(u32::from_le_bytes(array(&mut rest)?) as usize)
        } else {
            if first != bytes.len() || rest.split_off_last() != Some(&END) {
                return None;
            }
            rest.split_off(..if self == Self::Ziplist { 4 } else { 0 })?;
            let count = u16::from_le_bytes(array(&mut rest)?);
            (count < u16::MAX).then_some(usize::from(count))
        };
        Some(Elements {
            container: self,
            rest,
            count,
            width: first,
            is_value_next: false,
            is_malformed: false,
        })
    }
}

impl Elements<'_> {
    pub fn was_whole(&self) -> bool {
        !self.is_malformed && self.rest.is_empty() && self.count.is_none_or(|left| left == 0)
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Member<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Member<'a>> {
        if self.rest.is_empty() || self.count == Some(0) || self.is_malformed {
            return None;
        }
        self.count = self.count.map(|left| left - 1);
        let element = match self.container {
            Container::Listpack => listpack_entry(&mut self.rest),
            Container::Ziplist => ziplist_entry(&mut self.rest),
            Container::Intset => integer(&mut self.rest, self.width),
            Container::Zipmap => {
                self.is_value_next = !self.is_value_next;
                zipmap_entry(&mut self.rest, !self.is_value_next)
            }
        };
        self.is_malformed = element.is_none();
        element
    }
}

#[inline(always)]
fn array<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

#[inline(always)]
fn bytes<'a>(rest: &mut &'a [u8], len: impl TryInto<usize>) -> Option<Member<'a>> {
    rest.split_off(..len.try_into().ok()?).map(Member::Bytes)
}

/// Takes a signed little-endian integer of `width` bytes.
#[inline(always)]
fn integer<'a>(rest: &mut &[u8], width: usize) -> Option<Member<'a>> {
    let mut word = [0; 8];
    word[8 - width..].copy_from_slice(rest.split_off(..width)?);
    Some(Member::Integer(i64::from_le_bytes(word) >> (64 - 8 * width)))
}

#[inline(always)]
fn listpack_entry<'a>(rest: &mut &'a [u8]) -> Option<Member<'a>> {
    let before = rest.len();
    let [first] = array(rest)?;
    let with_next = |rest: &mut &[u8]| array(rest).map(|[low]| u16::from_be_bytes([first, low]));
    let element = match first {
        0x00..0x80 => Member::Integer(first.into()),
        0x80..0xC0 => bytes(rest, first & 0x3F)?,
        0xC0..0xE0 => Member::Integer(((with_next(rest)? << 3) as i16 >> 3).into()),
        0xE0..0xF0 => with_next(rest).and_then(|len| bytes(rest, len & 0xFFF))?,
        0xF0 => array(rest).and_then(|len| bytes(rest, u32::from_le_bytes(len)))?,
        0xF1..=0xF4 => integer(rest, [2, 3, 4, 8][usize::from(first - 0xF1)])?,
        _ => return None,
    };
    // The entry's own length follows, seven bits to a byte. Writers disagree on its width when it is
    // one under a power of 128, where the wider form starts with a zero.
    let len = before - rest.len();
    let width = (len.ilog2() / 7 + 1) as usize + usize::from(rest.first() == Some(&0));
    rest.split_off(..width).map(|_| element)
}

fn zipmap_entry<'a>(rest: &mut &'a [u8], is_value: bool) -> Option<Member<'a>> {
    let len = match array(rest)? {
        [END] => return None,
        [0xFE] => u32::from_le_bytes(array(rest)?),
        [len] => len.into(),
    };
    let [spare] = if is_value { array(rest)? } else { [0] };
    let element = bytes(rest, len)?;
    bytes(rest, spare).map(|_| element)
}

fn ziplist_entry<'a>(rest: &mut &'a [u8]) -> Option<Member<'a>> {
    match array(rest)? {
        [END] => return None,
        [0xFE] => _ = array::<4>(rest)?,
        _ => {}
    }
    let [first] = array(rest)?;
    match first {
        0x00..0x40 => bytes(rest, first),
        0x40..0x80 => {
            array(rest).and_then(|[low]| bytes(rest, u16::from_be_bytes([first & 0x3F, low])))
        }
        0x80..0xC0 => array(rest).and_then(|len| bytes(rest, u32::from_be_bytes(len))),
        0xFE => integer(rest, 1),
        0xC0 => integer(rest, 2),
        0xF0 => integer(rest, 3),
        0xD0 => integer(rest, 4),
        0xE0 => integer(rest, 8),
        0xF1..=0xFD => Some(Member::Integer((first - 0xF1).into())),
        _ => None,
    }
}
