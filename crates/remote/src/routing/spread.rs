//! Commands on a whole database, which in a cluster concern every primary.

use rand::RngExt;
use shardis_commands::{Frame, Request, Spread};
use shardis_keyspace::{RemoteError, Result, Value};

use super::cursors::STAMP_SHIFT;
use super::servers::{Patience, Servers};

impl Servers {
    /// Sends a request that has no key to the servers that it concerns, and merges their replies.
    pub fn spread(&self, request: &Request, patience: Patience) -> Frame {
        if let Spread::Scan(cursor) = request.spread {
            return self.scan(request, cursor, patience).unwrap_or_else(Frame::Failed);
        }
        if request.spread == Spread::Any || !self.topology().is_cluster() {
            return self.deliver(std::slice::from_ref(request), None, patience).remove(0);
        }
        // A request with no key is never redirected, so only a refresh reveals a new primary.
        let mut primaries = self.look_again(&self.topology()).primaries.clone();
        let first = shardis_host::rng().random_range(0..primaries.len());
        primaries.rotate_left(first);
        let mut total = Frame::Nil;
        for node in &primaries {
            total = match (
                total,
                self.deliver(std::slice::from_ref(request), Some(node), patience).remove(0),
            ) {
                (_, failed @ Frame::Failed(_)) => return failed,
                (_, found @ Frame::Text(_)) if request.spread == Spread::First => return found,
                (Frame::Int(sum), Frame::Int(count)) => Frame::Int(sum + count),
                (Frame::List(mut all), Frame::List(more)) => {
                    all.extend(more);
                    Frame::List(all)
                }
                (_, reply) => reply,
            };
        }
        total
    }

    fn scan(&self, request: &Request, cursor: u64, patience: Patience) -> Result<Frame> {
        if !self.topology().is_cluster() && self.settings.group.is_none() {
            return Ok(self.deliver(&[request.scanning_from(cursor)], None, patience).remove(0));
        }
        let (at, own) = self.cursors.unpack(cursor).ok_or(RemoteError::ScanDisturbed)?;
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
        let reply = self.deliver(&[request.scanning_from(own)], Some(node), patience).remove(0);
        let (next, keys): (Value, Frame) = reply.read()?;
        let next = match next.as_str().and_then(|it| it.parse::<u64>().ok()) {
            None => return Err(RemoteError::Unexpected.into()),
            Some(next @ 1..) => began | self.cursors.pack((at, next)),
            _ if at + 1 < topology.primaries.len() => began | self.cursors.pack((at + 1, 0)),
            _ if stamp(self.look_again(&topology).fingerprint) == began => 0,
            _ => return Err(RemoteError::ScanDisturbed.into()),
        };
        Ok(Frame::List(vec![Frame::Text(next.to_string().as_str().into()), keys]))
    }
}
