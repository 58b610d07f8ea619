//! Commands on a whole database, which in a cluster concern every primary.
//!
//! ```text
//! scan cursor: | fingerprint of the topology: 12 bits | primary: 10 bits | its own cursor: 42 bits |
//! ```
//! A server's cursor means nothing to its successor, and a moved slot could be missed, so a scan fails
//! if the topology changes. A cursor that does not fit stays in this process, and is known by a number. With
//! one address there is no topology, and the cursor is the server's own.

use std::collections::VecDeque;

use rand::RngExt;
use shardis_commands::{Frame, Request, Spread};
use shardis_keyspace::{RemoteError, Result, Value};

use crate::remote::Inner;

const OWN_BITS: u32 = 42;
const PRIMARY_BITS: u32 = 10;
const STAMP_SHIFT: u32 = OWN_BITS + PRIMARY_BITS;
/// In place of the primary, it says that the rest is the number of a long cursor.
const LONG: u64 = (1 << PRIMARY_BITS) - 1;
const MAX_LONG_CURSORS: usize = 1 << 16;

/// The latest places in scans that were too long for a cursor: a primary and its own cursor.
#[derive(Default)]
pub(crate) struct LongCursors {
    first: u64,
    places: VecDeque<(usize, u64)>,
}

impl Inner {
    fn pack(&self, (at, own): (usize, u64)) -> u64 {
        if own >> OWN_BITS == 0 && (at as u64) < LONG {
            return (at as u64) << OWN_BITS | own;
        }
        let LongCursors { first, places } = &mut *self.long_cursors.lock();
        if places.is_empty() {
            // So that another handle's cursor does not pass for one of these.
            *first = shardis_host::rng().random_range(0..1 << (OWN_BITS - 1));
        } else if places.len() == MAX_LONG_CURSORS {
            places.pop_front();
            *first += 1;
        }
        places.push_back((at, own));
        LONG << OWN_BITS | (*first + places.len() as u64 - 1)
    }

    fn unpack(&self, cursor: u64) -> Option<(usize, u64)> {
        match (cursor >> OWN_BITS & LONG, cursor % (1 << OWN_BITS)) {
            (LONG, number) => {
                let long = self.long_cursors.lock();
                long.places.get(number.checked_sub(long.first)?.try_into().ok()?).copied()
            }
            (at, own) => Some((at as usize, own)),
        }
    }

    pub fn spread(&self, request: &Request) -> Frame {
        if let Spread::Scan(cursor) = request.spread {
            return self.scan(request, cursor).unwrap_or_else(Frame::Failed);
        }
        if request.spread == Spread::Any || !self.topology().is_cluster() {
            return self.deliver(std::slice::from_ref(request), None).remove(0);
        }
        // No redirection would tell of a primary that has joined.
        let mut primaries = self.look_again(&self.topology()).primaries.clone();
        let first = shardis_host::rng().random_range(0..primaries.len());
        primaries.rotate_left(first);
        let mut total = Frame::Nil;
        for node in &primaries {
            total = match (total, self.deliver(std::slice::from_ref(request), Some(node)).remove(0))
            {
                (_, failed @ Frame::Failed(_)) => return failed,
                (_, found @ Frame::Text(_)) if request.spread == Spread::First => return found,
                (Frame::Int(sum), Frame::Int(count)) => Frame::Int(sum + count),
                (Frame::List(mut all), Frame::List(more)) => Frame::List((all.extend(more), all).1),
                (_, reply) => reply,
            };
        }
        total
    }

    fn scan(&self, request: &Request, cursor: u64) -> Result<Frame> {
        if !self.topology().is_cluster() && self.settings.group.is_none() {
            return Ok(self.deliver(&[request.scanning_from(cursor)], None).remove(0));
        }
        let (at, own) = self.unpack(cursor).ok_or(RemoteError::ScanDisturbed)?;
        let stamp = |fingerprint: u32| u64::from(fingerprint) << STAMP_SHIFT;
        let topology =
            if cursor == 0 { self.look_again(&self.topology()) } else { self.topology() };
        let began = if cursor == 0 {
            stamp(topology.fingerprint)
        } else {
            cursor >> STAMP_SHIFT << STAMP_SHIFT
        };
        let node = topology.primaries.get(at).filter(|_| began == stamp(topology.fingerprint));
        let node = node.ok_or(RemoteError::ScanDisturbed)?;
        let reply = self.deliver(&[request.scanning_from(own)], Some(node)).remove(0);
        let (next, keys): (Value, Frame) = reply.read()?;
        let next = match next.as_str().and_then(|it| it.parse::<u64>().ok()) {
            None => return Err(RemoteError::Unexpected.into()),
            Some(next @ 1..) => began | self.pack((at, next)),
            _ if at + 1 < topology.primaries.len() => began | self.pack((at + 1, 0)),
            _ if stamp(self.look_again(&topology).fingerprint) == began => 0,
            _ => return Err(RemoteError::ScanDisturbed.into()),
        };
        Ok(Frame::List(vec![Frame::Text(next.to_string().as_str().into()), keys]))
    }
}
