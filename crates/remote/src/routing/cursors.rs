//! The cursors of scans over several servers.
//!
//! ```text
//! scan cursor: | fingerprint of the topology: 12 bits | primary: 10 bits | its own cursor: 42 bits |
//! ```
//! A scan fails if the topology changes: one server's cursor means nothing to the server that
//! replaces it, and a moved slot could be missed. A position that does not fit in these bits is a
//! long cursor. It is kept in this process, and the caller gets a number that refers to it. With
//! neither Cluster nor Sentinel, the caller gets the server's own cursor.

use std::collections::VecDeque;

use parking_lot::Mutex;
use rand::RngExt;

const OWN_BITS: u32 = 42;
const PRIMARY_BITS: u32 = 10;
pub(super) const STAMP_SHIFT: u32 = OWN_BITS + PRIMARY_BITS;
/// This value in place of a primary means that the low bits are the number of a long cursor.
const LONG: u64 = (1 << PRIMARY_BITS) - 1;
const MAX_LONG_CURSORS: usize = 1 << 16;

/// The most recent scan positions that did not fit in a cursor. Each is a primary's index and that
/// primary's own cursor.
#[derive(Default)]
struct LongCursors {
    first: u64,
    places: VecDeque<(usize, u64)>,
}

#[derive(Default)]
pub(crate) struct Cursors(Mutex<LongCursors>);

impl Cursors {
    pub fn pack(&self, (at, own): (usize, u64)) -> u64 {
        if own >> OWN_BITS == 0 && (at as u64) < LONG {
            return (at as u64) << OWN_BITS | own;
        }
        let LongCursors { first, places } = &mut *self.0.lock();
        if places.is_empty() {
            // Numbering starts at random, so that a cursor from another handle is not mistaken for
            // one of this handle's.
            *first = shardis_host::rng().random_range(0..1 << (OWN_BITS - 1));
        } else if places.len() == MAX_LONG_CURSORS {
            places.pop_front();
            *first += 1;
        }
        places.push_back((at, own));
        LONG << OWN_BITS | (*first + places.len() as u64 - 1)
    }

    pub fn unpack(&self, cursor: u64) -> Option<(usize, u64)> {
        match (cursor >> OWN_BITS & LONG, cursor % (1 << OWN_BITS)) {
            (LONG, number) => {
                let long = self.0.lock();
                long.places.get(number.checked_sub(long.first)?.try_into().ok()?).copied()
            }
            (at, own) => Some((at as usize, own)),
        }
    }
}
