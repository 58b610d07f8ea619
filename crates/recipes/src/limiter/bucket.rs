//! The state of up to 128 ids, in one string.
//!
//! ```text
//! bucket: | floor | entry | entry | ..       entry, and floor: | fingerprint: 21 bits | time: 59 bits |, little-endian
//! ```
//! An id's time is when its allowance will be full again, in ticks since the Unix epoch. An id with
//! no entry uses the floor's time. A full bucket makes room by evicting the entry with the earliest
//! time, and raising the floor to at least that time. So a bucket may deny an id too soon, but
//! never allows it too much.

use std::any::TypeId;
use std::fmt::{self, Display, Write};
use std::net::{IpAddr, Ipv4Addr};

use smallvec::SmallVec;

pub(super) const TICK_NS: u64 = 16;
pub(super) const TICKS_PER_MS: u64 = 1_000_000 / TICK_NS;
pub(super) const ENTRY_BYTES: usize = 10;
pub(super) const CAPACITY: usize = 128;
const MAX_GROWTH: usize = 32;
const FINGERPRINT_BITS: u32 = 21;
/// The latest time that an entry can hold, which is in the year 2262.
pub(super) const MAX_TIME: u64 = (1 << (8 * ENTRY_BYTES as u32 - FINGERPRINT_BITS)) - 1;

#[derive(Clone, Copy, Default)]
pub(super) struct Entry(pub [u8; ENTRY_BYTES]);

impl Entry {
    #[inline]
    pub fn new(fingerprint: u32, time: u64) -> Self {
        let bits = u128::from(time.min(MAX_TIME)) << FINGERPRINT_BITS | u128::from(fingerprint);
        Self(*bits.to_le_bytes().first_chunk().expect("it is longer"))
    }

    #[inline]
    pub fn fingerprint(self) -> u32 {
        u32::from_le_bytes(*self.0.first_chunk().expect("it is longer")) % (1 << FINGERPRINT_BITS)
    }

    #[inline]
    pub fn time(self) -> u64 {
        u64::from_le_bytes(*self.0.last_chunk().expect("it is longer")) >> (FINGERPRINT_BITS - 16)
    }
}

/// An id's bucket number and its fingerprint, which is never zero. `buckets` must be a power of
/// two.
#[inline]
pub(super) fn locate(id: &impl Display, buckets: u32) -> (u32, u32) {
    let mut hasher = IdHasher(0xCBF2_9CE4_8422_2325);
    // If the id's `Display` fails, the text written so far serves as the id.
    let _ = match as_ipv4(id) {
        Some(address) => hasher.write_address(address),
        None => write!(hasher, "{id}"),
    };
    let hash = xxhash_rust::xxh3::xxh3_64(&hasher.0.to_le_bytes());
    (hash as u32 & (buckets - 1), (hash >> (64 - FINGERPRINT_BITS)).max(1) as u32)
}

/// The id as an IPv4 address, if it is one. Most ids are addresses, and formatting one through
/// `Display` would take a third of a check's time.
#[inline(always)]
#[allow(unsafe_code)]
fn as_ipv4<T>(id: &T) -> Option<Ipv4Addr> {
    let (type_id, id) = (typeid::of::<T>(), std::ptr::from_ref(id));
    // SAFETY: the pointer comes from a live `&T`, and each branch reads it as the type whose id
    // equals `T`'s. Both types are `Copy` and have no lifetimes, so equal ids mean the same type.
    let address = unsafe {
        if type_id == TypeId::of::<Ipv4Addr>() {
            IpAddr::V4(id.cast::<Ipv4Addr>().read())
        } else if type_id == TypeId::of::<IpAddr>() {
            id.cast::<IpAddr>().read()
        } else {
            return None;
        }
    };
    if let IpAddr::V4(address) = address { Some(address) } else { None }
}

/// FNV-1a, which hashes text the same however it is split, and so needs no buffer. The choice of
/// hash is part of the stored format.
struct IdHasher(u64);

impl IdHasher {
    /// Hashes the same text that the address's `Display` would write.
    #[inline]
    fn write_address(&mut self, address: Ipv4Addr) -> fmt::Result {
        for (separator, octet) in ["", ".", ".", "."].into_iter().zip(address.octets()) {
            self.write_str(separator)?;
            self.write_str(itoa::Buffer::new().format(octet))?;
        }
        Ok(())
    }
}

impl Write for IdHasher {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 = text
            .bytes()
            .fold(self.0, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3));
        Ok(())
    }
}

/// Entries to write, in order, each with its offset in the string.
pub(super) type Writes = SmallVec<(usize, Entry), 2>;

#[derive(Clone, Copy)]
pub(super) struct Bucket<'a>(&'a [[u8; ENTRY_BYTES]]);

impl<'a> Bucket<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let (entries, rest) = bytes.as_chunks();
        rest.is_empty().then_some(Self(entries))
    }

    #[inline]
    pub fn floor(self) -> u64 {
        self.0.first().map_or(0, |&floor| Entry(floor).time())
    }

    /// The entries after the floor, each with its byte offset in the string.
    #[inline]
    pub fn entries(self) -> impl Iterator<Item = (usize, Entry)> {
        self.0.iter().enumerate().skip(1).map(|(at, &entry)| (at * ENTRY_BYTES, Entry(entry)))
    }

    /// An id's time, and the offset of its entry if it has one.
    #[inline]
    pub fn find(self, fingerprint: u32) -> (u64, Option<usize>) {
        let found = self.entries().find(|(_, entry)| entry.fingerprint() == fingerprint);
        found.map_or((self.floor(), None), |(offset, entry)| (entry.time(), Some(offset)))
    }

    /// The writes that store `entry`. `found` is the offset of the id's current entry, if it has
    /// one. An entry with a time before `idle_before` belongs to an idle id, and may be
    /// overwritten.
    #[inline]
    pub fn put(self, entry: Entry, found: Option<usize>, idle_before: u64) -> Writes {
        if let Some(offset) = found {
            return [(offset, entry)].into();
        }
        match self.entries().min_by_key(|(_, entry)| entry.time()) {
            Some((offset, earliest)) if earliest.time() < idle_before => [(offset, entry)].into(),
            Some((offset, earliest)) if self.0.len() > CAPACITY => {
                [(0, Entry::new(0, earliest.time().max(self.floor()))), (offset, entry)].into()
            }
            _ => {
                // The string grows by several entries at a time, since each growth moves it. The
                // spare entries have time zero, so they count as idle and get reused.
                let held = self.0.len().saturating_sub(1);
                let last = (held + held.clamp(1, MAX_GROWTH)).min(CAPACITY);
                [(last * ENTRY_BYTES, Entry::default()), ((held + 1) * ENTRY_BYTES, entry)].into()
            }
        }
    }
}

/// The length that a string needs for `writes`.
#[inline]
pub(super) fn len_for(writes: &Writes) -> usize {
    writes.iter().map(|(offset, _)| offset + ENTRY_BYTES).max().unwrap_or(0)
}

/// Applies `writes` to a copy of a bucket, and grows the copy if needed.
pub(super) fn apply(bytes: &mut Vec<u8>, writes: &Writes) {
    bytes.resize(bytes.len().max(len_for(writes)), 0);
    for (offset, entry) in writes.iter() {
        bytes[*offset..][..ENTRY_BYTES].copy_from_slice(&entry.0);
    }
}

/// The first millisecond in which an entry with this `time` counts as idle, and may be dropped.
#[inline]
pub(super) fn expiry_ms(time: u64) -> u64 {
    time.div_ceil(TICKS_PER_MS) + u64::from(!time.is_multiple_of(TICKS_PER_MS))
}

#[test]
fn an_address_is_the_same_id_as_its_text() {
    for text in ["0.0.0.0", "10.200.3.45", "255.255.255.255"] {
        let address: Ipv4Addr = text.parse().unwrap();
        assert_eq!(locate(&address, 1 << 16), locate(&text, 1 << 16));
        assert_eq!(locate(&IpAddr::V4(address), 1 << 16), locate(&text, 1 << 16));
    }
}
